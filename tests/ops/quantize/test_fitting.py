"""Quantizing to codebooks, offsets, quantized scales, signed scales, tiles and permutations."""

import subprocess
import sys

import numpy as np
import pytest
from block_oracle import normal, reference
from oracle import FLOATS, assert_same, round_to, values_of
from plane_oracle import UNNAMED, plane_values

import tensorcore as tc
from tensorcore._ops.quantize import tiles

SCHEMES = {s.name: s for s in tc.schemes() if s.name[:2] not in ("mx", "nv")} | UNNAMED
del SCHEMES["flat"]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
each_rule = pytest.mark.parametrize("rule", ["floor", "search"])


def heavy(shape, seed=0):
    return np.random.default_rng(seed).standard_t(3, shape).astype(np.float32)


def restored(x, scheme, axis=-1, **options):
    return plane_values(tc.quantize(x, scheme, axis, **options))


def squared_error(x, scheme):
    return ((restored(x, scheme) - x) ** 2).sum()


def assert_same_planes(a, b):
    for role, plane in a.planes().items():
        assert plane.tobytes() == b.planes()[role].tobytes(), role


NARROW = {name: scheme for name, scheme in SCHEMES.items() if scheme.element.bits <= 6}
NARROW["float sub-scales"] = UNNAMED["odd nested"].replace(element="int4")


@pytest.mark.parametrize(
    ("rule", "importance"), [("floor", None), ("search", None), ("search", np.exp(3 * normal(300)))]
)
@pytest.mark.parametrize("name", NARROW)
def test_each_code_is_the_nearest_under_its_scale(name, rule, importance):
    x, scheme = heavy((7, 300)), NARROW[name].replace(scale_rule=rule)
    q, info = tc.quantize(x, scheme, importance=importance), tc.iinfo(scheme.element)
    errors = np.abs(plane_values(q) - x)
    for code in range(len(scheme.codebook)) if scheme.codebook else range(info.min, info.max + 1):
        planes = q.planes() | {"codes": tc.full(x.shape, code, dtype=scheme.element)}
        other = plane_values(tc.QuantizedTensor(**planes, scheme=scheme))
        assert (errors <= np.abs(other - x) + 1e-5).all()


@pytest.mark.parametrize("sample", [normal, heavy])
@pytest.mark.parametrize(
    ("name", "levels"),
    [("q4_0", range(-8, 8)), ("q5_0", range(-16, 16)), ("iq4_nl", tc.scheme("iq4_nl").codebook)],
)
def test_a_search_comes_near_to_trying_every_scale(name, levels, sample):
    x, levels = sample((150, 32)).astype(np.float64), np.float64(levels)
    least, usual = np.inf, np.abs(x).max(1, keepdims=True) / levels[0]
    for factor in np.outer([1, -1], np.geomspace(0.6, 2, 150)).flat:
        q = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, x / (usual * factor))]
        least = np.minimum(least, (x * x).sum(1) - (q * x).sum(1) ** 2 / (q * q).sum(1))
    assert squared_error(x, name) < 1.01 * least.sum()


@pytest.mark.parametrize("scheme", ["q4_0", "int3:row:search", "int4:8:e4m3fn:search"])
def test_a_search_uses_the_lowest_code_for_either_sign(scheme):
    info = tc.iinfo(tc.scheme(scheme).element)
    codes = np.resize(np.arange(info.min, info.max + 1, 2 if info.max > 3 else 1), 1200)
    x = np.float32([[0.25], [-0.25]]) * (codes + (codes > 0) * (info.max > 3))
    q = tc.quantize(x, scheme)
    assert_same(plane_values(q) + 0, np.float64(x) + 0)
    assert (values_of(q.scales) == [[0.25], [-0.25]]).all()


@each_scheme
def test_a_search_beats_the_extremes(scheme):
    x = normal((15, 512))
    plain, found = (squared_error(x, scheme.replace(scale_rule=r)) for r in ("floor", "search"))
    assert found < plain


@pytest.mark.parametrize("offset", [False, True])
@pytest.mark.parametrize("scales", [None, "uint1", "int2"])
@pytest.mark.parametrize("element", ["int4", "int8", "float8_e5m2"])
def test_a_search_is_nowhere_worse_than_the_extremes(element, scales, offset):
    x = heavy((60, 64))
    scale = tc.Scheme(scales, block=4, scale="float16") if scales else "float16"
    scheme = tc.Scheme(element, block=16, scale=scale, offset=offset)
    plain, found = (
        ((restored(x, scheme.replace(scale_rule=rule)) - x) ** 2).sum(1)
        for rule in ("floor", "search")
    )
    assert (found <= 1.001 * plain).all()


def test_sign_keeps_the_mean_magnitude():
    x = normal((5, 128))
    expected = np.sign(x) * round_to(np.abs(x).mean(1, keepdims=True, dtype="f8"), "float16")
    assert_same(restored(x, "sign"), expected)


def test_nf4_scales_by_the_largest_magnitude():
    x = heavy((40, 64))
    assert_same(tc.quantize(x, "nf4").scales, np.float64(np.abs(x).max(1, keepdims=True)))


@pytest.mark.parametrize(("block", "length"), [(50, 50), ("row", 3001)])
def test_an_offset_maps_the_range_to_the_elements(block, length):
    x = normal((9, length)) + np.float32(np.arange(-20, 25, 5))[:, None]
    q = tc.quantize(x, f"uint4:{block}:offset")
    assert_same(q.offsets, np.float64(x.min(1, keepdims=True)))
    np.testing.assert_allclose(values_of(q.scales), np.ptp(x, 1, keepdims=True) / 15, rtol=1e-6)


def test_a_codebook_in_any_order_and_with_repeats():
    scheme = tc.Scheme("uint3", block=5, codebook=[2, -4, 0.5, 2, 4, 0])
    assert tc.quantize([8, -8, 0.9, 3, -1], scheme).codes.tolist() == [4, 1, 2, 0, 5]


@pytest.mark.parametrize("shape", [(8, 32), (3, 5), (2, 11, 37), (21,)])
@pytest.mark.parametrize("chunk", [100, 1 << 20])
def test_each_tile_is_one_block(shape, chunk, monkeypatch):
    monkeypatch.setattr(tiles, "CHUNK_VALUES", chunk)
    x = round_to(heavy(shape), "bfloat16").astype(np.float32)
    q = tc.quantize(x, "int3:4x16:bf16")
    arrays = x, values_of(q.codes), values_of(q.scales)
    x, codes, scales = (np.reshape(a, (1,) * (3 - a.ndim) + a.shape) for a in arrays)
    for lead, row, column in np.ndindex(scales.shape):
        tile = lead, slice(4 * row, 4 * row + 4), slice(16 * column, 16 * column + 16)
        wanted, scale = reference(x[tile], tc.scheme("int3:tensor:bf16"))
        assert (codes[tile] == wanted).all() and scales[lead, row, column] == scale


def test_a_permuted_scheme_starts_in_order():
    x = normal((3, 256))
    q = tc.quantize(x, "q4_k:permuted")
    assert q.permutation.tolist() == list(range(256))
    assert_same_planes(tc.quantize(x, "q4_k"), q)
    assert tc.quantize(x, "int4:tensor:permuted", 0).permutation.tolist() == [0, 1, 2]


@each_scheme
def test_the_same_bits_in_any_layout_and_format(scheme):
    x = round_to(heavy((2, 19, 277)), "bfloat16").astype(np.float32)
    expected = tc.quantize(x, scheme)
    assert_same_planes(tc.quantize(tc.asarray(x).astype("bfloat16"), scheme), expected)
    if scheme.block != "tensor":
        assert_same_planes(tc.quantize(x[..., ::-1].copy()[..., ::-1], scheme), expected)
        assert_same_planes(tc.quantize(x.swapaxes(1, 2).copy(), scheme, 1).mT, expected)
    assert squared_error(np.float64(x), scheme) == pytest.approx(squared_error(x, scheme), 0.01)


@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q3_k", "q4_k", "iq4_xs"])
@pytest.mark.parametrize("length", [512, 300, 20])
def test_a_row_does_not_depend_on_the_others(name, length):
    x = heavy((33, length))
    whole = tc.quantize(x, name)
    for row in 0, 17, 32:
        assert_same_planes(tc.quantize(x[row : row + 1], name), whole[row : row + 1])


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["q5_0:33", "q3_k", "q5_k", "nf4:row:search", "int3:5x33:search"])
def test_the_same_bits_at_any_thread_count(name):
    x = normal((101, 1101))
    with tc.policy(threads=1):
        alone = tc.quantize(x, name)
    with tc.policy(threads=3):
        assert_same_planes(tc.quantize(x, name), alone)


@each_scheme
@pytest.mark.parametrize("shape", [(0,), (0, 40), (3, 0)])
def test_empty(scheme, shape):
    q = tc.quantize(np.zeros(shape, np.float32), scheme, importance=np.ones(shape[-1]))
    assert q.dequantize().shape == shape


@each_rule
@each_scheme
def test_zeros_and_constants(scheme, rule):
    scheme = scheme.replace(scale_rule=rule)
    assert not restored(np.zeros((2, 300), np.float32), scheme).any()
    for value in 0.37, -5, 1e-3:
        x = np.full((2, 300), value, np.float32)
        np.testing.assert_allclose(restored(x, scheme), x, rtol=0.02)


@each_rule
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q2_k", "q3_k", "q4_k", "q6_k", "iq4_xs", "nf4"])
def test_a_block_of_zeros_among_others(name, rule):
    x = normal((3, 256))
    x[:, 64:128] = 0
    assert not restored(x, f"{name}:{rule}")[:, 64:128].any()


@each_rule
@pytest.mark.parametrize("power", [-120, -100, 70, 120])
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q3_k", "q4_k", "nf4", "sign"])
def test_error_does_not_depend_on_size_where_the_scales_reach(name, power, rule):
    x, scheme = normal((4, 256)), tc.scheme(f"{name}:{rule}")
    scale = scheme.scale.replace(scale="float32") if scheme.super_block else "float32"
    scheme = scheme.replace(scale=scale)
    error = ((np.ldexp(restored(np.ldexp(x, power), scheme), -power) - x) ** 2).sum()
    assert error == pytest.approx(squared_error(x, scheme), rel=0.01)


@each_rule
@each_scheme
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_under_the_scales_reach_come_back_small(scheme, rule, dtype):
    for size in 1e-7, 1e-12, np.finfo(dtype).smallest_subnormal * 9:
        x = normal((4, 300), dtype=dtype) * dtype(size)
        error = np.abs(restored(x, scheme.replace(scale_rule=rule)) - x).max()
        # Where no code stands for zero, a scale that rounds up adds a step of float16.
        assert error <= np.abs(x).max() + 2**-24 * bool(scheme.codebook)


@each_rule
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q8_0", "q2_k", "q4_k", "q6_k", "iq4_xs", "sign"])
@pytest.mark.parametrize("value", [np.float32(-1e12), np.float32(3e38), np.float64(1e300)])
def test_a_value_too_large_for_the_scales_overflows(name, value, rule):
    x = normal((20, 256), dtype=value.dtype)
    clean = restored(x, f"{name}:{rule}")
    x[17, 200] = value
    with pytest.raises(OverflowError, match=r"too large.*float16 scales"):
        tc.quantize(x, f"{name}:{rule}")
    result = restored(x, f"{name}:{rule}", overflow="saturate")
    assert np.isfinite(result).all() and result[17, 200] * np.sign(value) >= 65504
    assert_same(np.delete(result, 17, 0), np.delete(clean, 17, 0))


@pytest.mark.parametrize("source", ["float16", "e5m2", "e4m3fn"])
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q8_0", "q2_k", "q3_k", "q4_k", "iq4_xs", "nf4"])
def test_staying_finite_costs_little(name, source):
    top = tc.finfo(source).max
    x = round_to(np.random.default_rng(0).uniform(-1, 1, (16, 256)) * top, source)
    q = tc.quantize(tc.asarray(x).astype(source), name)
    assert np.isfinite(values_of(q.dequantize(source))).all()
    assert ((plane_values(q) - x) ** 2).sum() < 2 * squared_error(x, name)


@each_rule
@pytest.mark.parametrize(
    ("name", "spoiled"), [("q4_0", 32), ("q5_1", 32), ("nf4", 64), ("q3_k", 256), ("q4_k", 256)]
)
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_block_that_is_not_finite_is_nan_and_spares_the_rest(name, spoiled, bad, rule):
    x = normal((3, 300))
    expected = restored(x, f"{name}:{rule}")
    x[1, 20], expected[1, :spoiled] = bad, np.nan
    assert_same(restored(x, f"{name}:{rule}"), expected)


@pytest.mark.parametrize("scale", [d for d in FLOATS if d.bits < 64], ids=str)
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "iq4_nl"])
def test_any_format_of_scales(name, scale):
    x = normal((8, 64)) * np.float32(100 if name == "iq4_nl" else 2)
    x = np.abs(x) + 1 if name == "q4_1" else x
    assert squared_error(x, f"{name}:{scale}") < 0.04 * (x * x).sum()


@pytest.mark.parametrize(
    ("x", "scheme", "message"),
    [
        ([1, np.nan], "q4_1:e3m2fn", "float6_e3m2fn has no NaN"),
        ([1, -1], tc.Scheme("uint1", codebook=[0, 1]), "some values are negative"),
        ([1, -1], tc.Scheme("uint1", codebook=[-2, -1]), "some values are positive"),
        ([1, -1], tc.scheme("q4_k").replace(offset=False), "add offset"),
        ([-1, -2], "uint4:e5m3fnu:offset", "some values are negative"),
        ([1], UNNAMED["flat"], "flat_scales"),
    ],
)
def test_what_a_scheme_cannot_hold_is_refused(x, scheme, message):
    with pytest.raises(ValueError, match=message):
        tc.quantize(x, scheme)


@pytest.mark.cpu_only
def test_a_narrow_input_is_not_widened_whole():
    # The peak is the process's, so only a fresh one can tell.
    script = """
import tensorcore as tc
x = tc.ones((4096, 4096), dtype="float8_e4m3fn")
for name, axis in ("q3_k", 0), ("nf4", 1), ("e4m3fn:128x128", 1):
    tc.quantize(x, name, axis, importance=[1] * 4096 if name == "q3_k" else None)
print(tc.memory_stats()["peak_bytes"] - 2 * x.nbytes)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 20 << 20
