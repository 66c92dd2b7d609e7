"""tc.quantize against the written rules, on every kind of scheme, layout and block."""

import subprocess
import sys

import numpy as np
import pytest
from block_oracle import exact_values, limits, normal, per_block, reference, spread
from oracle import FLOATS, INTEGERS, REAL, assert_same, round_to, values_of

import tensorcore as tc

E8M0 = tc.float8_e8m0fnu
INT4 = tc.Scheme("int4", block=32, scale="float16")
SHIFTED = tc.Scheme("uint4", block=32, scale="float16", zero_point=True)
NVFP4 = tc.scheme("nvfp4")
REGISTERED = [
    tc.register_float("block_e3m3", exponent_bits=3, mantissa_bits=3, specials="finite"),
    tc.register_float("block_e3m0", exponent_bits=3, mantissa_bits=0, specials="finite"),
    tc.register_float("block_e1m2", exponent_bits=1, mantissa_bits=2),
    tc.register_float("block_e5m6", exponent_bits=5, mantissa_bits=6),
    tc.register_float("block_far", exponent_bits=4, mantissa_bits=3, bias=200),
]
ELEMENTS = [d for d in INTEGERS + FLOATS if d.bits <= 16 and d not in (tc.int1, E8M0)] + REGISTERED
VARIED = [
    *(scheme for scheme in tc.schemes() if not scheme.is_affine),
    INT4,
    SHIFTED,
    tc.Scheme("int8", block="row"),
    tc.Scheme("int3", block=7, scale="bfloat16", zero_point=True, tensor_scale=True),
    tc.Scheme("float8_e4m3fn", block="tensor"),
    tc.Scheme("float6_e2m3fn", block=24, zero_point=True),
    tc.Scheme("int5", block=16, scale=E8M0, zero_point=True),
]
each_scheme = pytest.mark.parametrize("scheme", VARIED, ids=str)


def graded(shape, seed=0):
    """Rows of very different sizes, in few enough bits that some values are ties."""
    values = round_to(normal(shape, seed), "bfloat16")
    return (values * 2.0 ** np.linspace(-20, 20, shape[0]).round()[:, None]).astype(np.float32)


def check(x, scheme, axis=-1, source=None):
    q = tc.quantize(x if source is None else source, scheme, axis=axis, overflow="saturate")
    codes, scales = reference(x, q.scheme, axis)
    assert_same(q.scales, scales, note=f"scales of {scheme}")
    assert_same(values_of(q.codes) + 0.0, codes + 0.0, x, note=f"codes of {scheme}")
    return q


def assert_equal_fields(a, b):
    for name in ("codes", "scales", "zero_points", "tensor_scale"):
        if getattr(a, name) is not None:
            assert getattr(a, name).tobytes() == getattr(b, name).tobytes(), name


def block_errors(x, scheme):
    q = tc.quantize(x, scheme, overflow="saturate")
    return per_block(np.add, (values_of(q.dequantize()) - x) ** 2, scheme)


def test_zeros_as_nvfp4():
    q = tc.quantize(np.zeros(16, np.float32), "nvfp4")
    assert q.dequantize().tolist() == [0] * 16
    assert np.isfinite([*q.scales.tolist(), q.tensor_scale.item()]).all()


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [([6, 0.75, 3.5], "floor", [6, 1, 4]), ([7.5, 1], "floor", [6, 1]), ([7.5, 1], "ceil", [8, 1])],
)
def test_mxfp4_blocks(start, rule, expected):
    zeros = [0.0] * (32 - len(start))
    q = tc.quantize(start + zeros, tc.scheme("mxfp4").replace(scale_rule=rule))
    assert q.dequantize().tolist() == expected + zeros


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("floor", [127, 127, 127]), ("ceil", [127, 128, 128]), ("even", [127, 127, 128])],
)
def test_scale_bytes(rule, expected):
    q = tc.quantize([[6.0], [6.5], [7.0]], tc.scheme("mxfp4").replace(scale_rule=rule))
    assert list(q.scales.tobytes()) == expected


def test_33_values():
    q = tc.quantize([1.0] * 32 + [1024.0], "mxfp4")
    assert q.dequantize().tolist() == [1] * 32 + [1024]
    assert (q.scales.shape, q.nbytes) == ((2,), 17 + 2)


@pytest.mark.parametrize(
    ("name", "nbytes"),
    [("mxfp4", 544), ("mxfp6_e2m3", 800), ("mxfp8_e5m2", 1056), ("mxint8", 1056), ("nvfp4", 580)],
)
def test_codes_are_packed(name, nbytes):
    assert tc.quantize(normal((8, 128)), name).nbytes == nbytes


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
def test_every_element(element):
    for rule in ("floor", "ceil", "even"):
        check(graded((9, 100)), tc.Scheme(element, scale=E8M0, scale_rule=rule))
    check(graded((9, 100)), tc.Scheme(element, block=16, scale="bfloat16"))


@pytest.mark.parametrize("scale", FLOATS + REGISTERED, ids=str)
def test_every_scale_format_clamps_to_its_range(scale):
    for rule in ("floor", "ceil"):
        x = graded((41, 70)).astype(np.float64 if scale.bits >= 32 else np.float32)
        check(x, tc.Scheme("int4", scale=scale, scale_rule=rule))


@pytest.mark.parametrize("source", REAL + REGISTERED, ids=str)
def test_every_source_format(source):
    x = tc.asarray(np.abs(normal((5, 300))) * 20 + 0.1).astype(source, overflow="saturate")
    check(values_of(x), "mxfp6_e2m3", source=x)


@pytest.mark.parametrize("block", [1, 2, 3, 8, 16, 17, 48, 128, 2047, 2049, 9999, "row", "tensor"])
@pytest.mark.parametrize("shape", [(1, 1), (700, 5), (37, 96), (7, 4100), (3, 4096)])
@pytest.mark.large
def test_block_lengths(block, shape):
    for dtype in (np.float32, np.float64):
        q = check(graded(shape).astype(dtype), tc.Scheme("int3", block=block, scale="bfloat16"))
        assert_same(q.dequantize(dtype), exact_values(q))


@pytest.mark.parametrize("block", [40_001, 270_000, "tensor"])
@pytest.mark.large
def test_blocks_that_threads_share(block):
    x = round_to(normal((2, 300_001)), "bfloat16").astype(np.float32)
    x[1, -1] = 9
    q = check(x, INT4.replace(block=block))
    assert_same(q.dequantize(), exact_values(q))
    x[0, 35_000] = -np.nan
    for scheme in (INT4, SHIFTED):
        scales = values_of(tc.quantize(x, scheme.replace(block=block)).scales).ravel()
        assert np.isnan(scales).tolist() == [True] + [False] * (len(scales) - 1)


@pytest.mark.parametrize("axis", [0, 1, 2, -2])
@pytest.mark.parametrize("block", [16, "row", "tensor"])
@pytest.mark.large
def test_any_axis_and_strides(axis, block):
    x = round_to(normal((19, 35, 21)), "bfloat16").astype(np.float32)
    repeated = np.broadcast_to(x[:, :1], x.shape)
    for view in (x, x.T, x[::-1, 1::2, ::-1], x.transpose(1, 0, 2), repeated):
        q = check(view, INT4.replace(block=block), axis)
        assert q.axis == axis % 3
        assert_same(q.dequantize(), exact_values(q))


@pytest.mark.large
def test_transposed_input_of_several_slabs():
    x = normal((2, 600, 1900))
    for scheme in (NVFP4, SHIFTED):
        along_rows = tc.quantize(np.ascontiguousarray(x.swapaxes(1, 2)), scheme)
        assert_equal_fields(tc.quantize(x, scheme, axis=1).mT, along_rows)


def test_packed_source_that_starts_inside_a_byte():
    x = tc.asarray(normal((9, 71)) * 2).astype("int3")[1:, 1:]
    check(values_of(x), INT4, source=x)


@each_scheme
@pytest.mark.parametrize("shape", [(0,), (0, 40), (3, 0)])
def test_empty(scheme, shape):
    assert tc.quantize(np.zeros(shape, np.float32), scheme).dequantize().shape == shape


@each_scheme
@pytest.mark.parametrize("rule", ["floor", "search"])
def test_zeros_stay_zeros(scheme, rule):
    x = normal((6, 96))
    x[1], x[2], x[3], x[4] = 0, np.abs(x[2]), -np.abs(x[3]), x[4] + 5
    x[:, ::5] = 0
    for values in (x, x * 0):
        q = tc.quantize(values, scheme.replace(scale_rule=rule))
        assert not values_of(q.dequantize())[values == 0].any()
        assert np.isfinite(values_of(q.scales)).all()


@each_scheme
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_block_that_is_not_finite_is_nan_and_spares_the_rest(scheme, bad):
    for rule, dtype in (("floor", np.float32), ("search", np.float64)):
        x, scheme = normal((3, 100), dtype=dtype), scheme.replace(scale_rule=rule)
        clean = values_of(tc.quantize(x, scheme).dequantize())
        x[1, 40] = bad
        spoiled = spread(per_block(np.logical_or, ~np.isfinite(x), scheme), x.shape, scheme)
        assert_same(tc.quantize(x, scheme).dequantize(), np.where(spoiled, np.nan, clean))


def test_nan_needs_a_scale_that_can_mark_it():
    with pytest.raises(ValueError, match="float6_e3m2fn has no NaN"):
        tc.quantize([1.0, np.inf], INT4.replace(scale="float6_e3m2fn"))


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "search"])
@each_scheme
def test_the_largest_float32_comes_back_finite(scheme, rule):
    top = np.finfo(np.float32).max
    x = np.random.default_rng(0).uniform(-0.9, 1, (8, 64)).astype(np.float32) * top
    x[:, 0], x[0] = top, np.abs(x[0])
    scheme = scheme.replace(scale_rule=rule)
    overflow = "saturate" if scheme.scale is tc.float16 else "raise"
    result = values_of(tc.quantize(x, scheme, overflow=overflow).dequantize())
    assert np.isfinite(result).all()
    if overflow == "raise":
        assert np.linalg.norm(result - x) < 0.3 * np.linalg.norm(x.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "power"),
    [(np.float32, p) for p in (-135, -100, -60, 70, 120)]
    + [(np.float64, p) for p in (-1000, -200, 200, 1020)],
)
@pytest.mark.parametrize("rule", ["floor", "search"])
def test_error_does_not_depend_on_size_where_the_scales_reach(dtype, power, rule):
    x = round_to(normal((4, 64)), "float8_e4m3fn").astype(dtype)
    wide = INT4.replace(scale="float64")
    for scheme in (NVFP4, wide, wide.replace(zero_point=True), SHIFTED.replace(tensor_scale=True)):
        scheme = scheme.replace(scale_rule=rule)
        usual = values_of(tc.quantize(x, scheme).dequantize("float64"))
        result = values_of(tc.quantize(np.ldexp(x, power), scheme).dequantize("float64"))
        error = np.linalg.norm(np.ldexp(result, -power) - x)
        assert error == pytest.approx(np.linalg.norm(usual - x), rel=1e-3), scheme


@pytest.mark.large
def test_one_extreme_block_leaves_the_others_as_they_were():
    x = graded((300, 512))
    x[200, :32], x[201, :32] = 1e-42, 3e38
    for name in ("mxfp4", "mxint8"):
        check(x, name)


@pytest.mark.parametrize("factor", [0.125, 3.0, 0.1, 1e-30])
def test_fixed_tensor_scale(factor):
    x = normal((4, 64), dtype=np.float64) * factor
    q = check(x, INT4.replace(tensor_scale=factor))
    assert q.tensor_scale.item() == factor


@pytest.mark.parametrize("scale", ["float8_e8m0fnu", "bfloat16", "float32", "float64", "float16"])
def test_derived_tensor_scale_with_any_scale(scale):
    x = normal((4, 64)) * 1e-9
    q = tc.quantize(x, tc.Scheme("int8", scale=scale, tensor_scale=True))
    assert q.tensor_scale.dtype is tc.float32
    assert np.linalg.norm(values_of(q.dequantize()) - x) < 0.01 * np.linalg.norm(x)


@pytest.mark.parametrize("element", ["int1", "uint1", "int2", "uint4", "int4", "uint8", "int16"])
@pytest.mark.parametrize("offset", [0, 3, -40])
def test_zero_point_maps_the_range_to_the_elements(element, offset):
    x, scheme = normal((16, 100)) + offset, tc.Scheme(element, block=50, zero_point=True)
    q, info = tc.quantize(x, scheme), limits(element)
    x = x.astype(np.float64)
    step = (per_block(np.maximum, x, scheme) - per_block(np.minimum, x, scheme)) / (
        info.max - info.min
    )
    np.testing.assert_allclose(values_of(q.scales), step, rtol=1e-6)
    assert (np.abs(exact_values(q) - x) <= 0.505 * spread(step, x.shape, scheme)).all()


def test_zero_point_of_a_float_element():
    x, scheme = np.abs(normal((16, 64))), tc.Scheme("float6_e2m3fn", zero_point=True)
    q = tc.quantize(x, scheme)
    assert set(values_of(q.zero_points).ravel()) == {-7.5}
    assert (values_of(q.codes).reshape(-1, 32).max(1) == 7.5).all()


@pytest.mark.parametrize("scale", ["float16", "bfloat16", "float32", "float8_e8m0fnu"])
def test_constant_blocks_with_a_zero_point(scale):
    x = np.repeat(np.float32([3, -1000.5, 0.015625, 0.1, 1e6]), 32).reshape(5, 32)
    result = values_of(tc.quantize(x, SHIFTED.replace(scale=scale)).dequantize())
    assert_same(result[:3], x[:3])
    np.testing.assert_allclose(result, x, rtol=1e-4)


@each_scheme
@pytest.mark.large
def test_search_is_never_worse_in_any_block(scheme):
    heavy = np.random.default_rng(1).standard_t(3, (40, 200)).astype(np.float32)
    for x in (heavy, graded((40, 200)), heavy + 30, heavy.astype(np.float64)):
        found = block_errors(x, scheme.replace(scale_rule="search"))
        for rule in ("floor", "ceil", "even"):
            assert (found <= block_errors(x, scheme.replace(scale_rule=rule)) * (1 + 1e-5)).all()


@pytest.mark.parametrize("scheme", [tc.scheme("mxfp4"), NVFP4, INT4, SHIFTED], ids=str)
def test_search_beats_every_other_rule(scheme):
    x = normal((40, 256))
    found = block_errors(x, scheme.replace(scale_rule="search")).sum()
    for rule in ("floor", "ceil", "even"):
        assert found < block_errors(x, scheme.replace(scale_rule=rule)).sum()


@pytest.mark.parametrize("block", [33, "tensor"])
@pytest.mark.cpu_only
def test_the_same_bits_at_any_thread_count(block):
    x, scheme = normal((301, 1001)), SHIFTED.replace(element="uint3", block=block)
    for rule in ("floor", "search"):
        with tc.policy(threads=1):
            alone = tc.quantize(x, scheme.replace(scale_rule=rule))
        with tc.policy(threads=3):
            assert_equal_fields(tc.quantize(x, alone.scheme), alone)


@each_scheme
def test_the_policy_does_not_apply(scheme):
    x = normal((4, 64))
    plain = tc.quantize(x, scheme)
    with tc.policy(rounding="stochastic", overflow="raise", float_dtype="bfloat16"):
        q = tc.quantize(x, scheme)
        values, narrow = q.dequantize(), q.dequantize("float8_e5m2")
    assert_equal_fields(q, plain)
    assert values.dtype is tc.float32
    assert narrow.tobytes() == plain.dequantize("float8_e5m2").tobytes()


def test_python_numbers_are_not_rounded_by_the_policy():
    with tc.policy(rounding="up", overflow="raise"):
        assert tc.quantize([6, 2.5 + 1e-12, 2.5], "mxfp4").dequantize().tolist() == [6, 3, 2]
    with tc.policy(float_dtype="float8_e4m3fn", int_dtype="int4"):
        for values in ([1.0, 301.0], [1, 301]):
            q = tc.quantize(values, tc.Scheme("int16"))
            assert q.dequantize().tolist()[1] == pytest.approx(301)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.cpu_only
def test_a_narrow_input_is_not_widened_whole(axis):
    # The peak is the process's, so only a fresh one can tell.
    script = f"""
import tensorcore as tc
x = tc.ones((4096, 4096), dtype="float8_e4m3fn")
q = tc.quantize(x, "nvfp4", axis={axis})
print(tc.memory_stats()["peak_bytes"] - x.nbytes - q.nbytes)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 8 << 20


@pytest.mark.parametrize(
    ("x", "axis", "error", "message"),
    [
        (1.0, -1, ValueError, "0-d"),
        ([1j], -1, TypeError, "real values"),
        ([1.0], 1, np.exceptions.AxisError, "axis 1"),
    ],
)
def test_bad_input(x, axis, error, message):
    with pytest.raises(error, match=message):
        tc.quantize(x, "mxfp4", axis=axis)
