"""Values at and beyond the ends of a scheme's range, and tensors with no values."""

import pickle

import numpy as np
import pytest
from block_oracle import exact_values, limits, normal, per_block, spread
from oracle import FLOATS, assert_same, round_to, values_of

import tensorcore as tc

RULES = ["floor", "ceil", "even", "search"]
# Blocks that fill vectors, that end inside one, that outgrow a group, and that are strided.
LAYOUTS = [(32, 1), (7, 1), ("row", 1), ("tensor", 1), (16, 0)]
UNSIGNED = ["uint1", "uint4", "uint16", "float8_e5m3fnu"]


def weights(shape=(24, 2100), dtype=np.float32):
    return normal(shape, dtype=dtype) * dtype(0.02)


def relative_error(q, x):
    return np.linalg.norm(exact_values(q) - x) / np.linalg.norm(x.astype(np.float64))


@pytest.mark.parametrize("overflow", ["native", None, True])
def test_overflow_takes_two_modes(overflow):
    with pytest.raises(ValueError, match='"raise" or "saturate"'):
        tc.quantize([1.0], "mxfp4", overflow=overflow)


@pytest.mark.parametrize("element", UNSIGNED)
@pytest.mark.parametrize("source", ["float64", "float32", "float16", "int4"])
def test_negative_values_need_a_zero_point(element, source):
    x = tc.asarray([-1, 2], dtype=source)
    with pytest.raises(ValueError, match="zero_point"):
        tc.quantize(x, f"{element}:32")
    clamped = tc.quantize(x, f"{element}:32", overflow="saturate")
    assert clamped.dequantize().tolist() == pytest.approx([0, 2])
    if element != "uint1":
        shifted = tc.quantize(x, f"{element}:32:zero_point")
        assert shifted.dequantize().tolist() == pytest.approx([-1, 2], rel=0.1)


@pytest.mark.parametrize(("block", "axis"), LAYOUTS)
@pytest.mark.parametrize("negative", [-1e-42, -0.01, -1e30])
def test_one_negative_value_is_found_anywhere(block, axis, negative):
    x, scheme = np.abs(weights()), f"uint4:{block}"
    for place in (0, 0), (11, 1030), (-1, -1):
        x[place] = -0.0
        zeroed = tc.quantize(x, scheme, axis)
        x[place] = negative
        with pytest.raises(ValueError, match="zero_point"):
            tc.quantize(x, scheme, axis)
        clamped = tc.quantize(x, scheme, axis, overflow="saturate")
        assert_same(clamped.scales, values_of(zeroed.scales))
        assert values_of(clamped.codes)[place] == 0
        x[place] = 0


@pytest.mark.large
@pytest.mark.parametrize(("scheme", "axis"), [("uint4:tensor:f16", 1), ("uint4:32:f16", 0)])
@pytest.mark.parametrize(("value", "error"), [(-1, ValueError), (1e30, OverflowError)])
def test_errors_are_found_in_any_thread_or_slab(scheme, axis, value, error):
    for column in 0, -1:
        x = np.ones((1024, 1100), np.float32)
        x[700, column] = value
        with pytest.raises(error):
            tc.quantize(x, scheme, axis)


@pytest.mark.parametrize("overflow", ["raise", "saturate"])
@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("scheme", ["uint4:2", "int4:2:f16", "uint4:2:f16:zero_point"])
def test_no_mode_makes_an_ordinary_value_of_nan_or_infinity(scheme, bad, overflow):
    q = tc.quantize(np.float32([1, bad, 0, 0]), scheme, overflow=overflow)
    assert_same(q.dequantize(), np.array([np.nan, np.nan, 0, 0]))
    with pytest.raises(ValueError, match="no NaN"):
        tc.quantize([1, bad], q.scheme.replace(scale="float6_e3m2fn"), overflow=overflow)


@pytest.mark.parametrize(("block", "axis"), LAYOUTS)
@pytest.mark.parametrize("rule", ["floor", "search"])
def test_a_value_too_large_for_the_scales_overflows(block, axis, rule):
    x, scheme = weights(), f"int4:{block}:f16:{rule}"
    x[17, 2099] = -1e9
    with pytest.raises(OverflowError, match=r"1e\+09.*float16 scales.*saturate"):
        tc.quantize(x, scheme, axis)
    assert exact_values(tc.quantize(x, scheme, axis, overflow="saturate"))[17, 2099] == -8 * 65504
    assert relative_error(tc.quantize(x, scheme + ":tensor_scale", axis), x) < 1e-3


@pytest.mark.parametrize(
    ("scheme", "fits", "overflows"),
    [
        ("int4:32:f16", [7 * 65519.0], [7 * 65521.0]),
        ("int4:32:f16:ceil", [7 * 65519.0], [7 * 65521.0]),
        ("int8:32:e4m3fn", [-127 * 463.0], [-127 * 465.0]),
        ("int8:32:e2m3fn", [127 * 7.7], [127 * 7.8]),
        ("int8:row", [4.3e40], [4.4e40]),
        ("mxfp4", [7.99 * 2.0**127], [8 * 2.0**127]),
        ("mxfp4:ceil", [7.99 * 2.0**127], [8 * 2.0**127]),
        ("mxint8:search", [1.999 * 2.0**127], [2 * 2.0**127]),
        ("uint4:32:f16:zero_point", [-4.9e5, 4.9e5], [-5e5, 5e5]),
        ("uint4:32:f16:zero_point", [2e9, 2e9], [3e9, 3e9]),
        ("uint4:32:f16:zero_point", [-2e9, -2e9], [-3e9, -3e9]),
        ("uint4:32:zero_point", [1e42, 1e42], [1e44, 1e44]),
        ("e2m1fn:32:f16:zero_point", [7.8e5, 7.8e5], [7.9e5, 7.9e5]),
        (tc.Scheme("int8", scale="float16", tensor_scale=1e-6), [8.3], [8.4]),
        (tc.Scheme("int8", scale="float64", tensor_scale=1e-30), [1e280], [1e281]),
    ],
    ids=str,
)
def test_where_overflow_begins(scheme, fits, overflows):
    tolerance = 0.25 if str(scheme).startswith("mxfp4") else 0.07
    result = values_of(tc.quantize(fits, scheme).dequantize("float64"))
    np.testing.assert_allclose(result, fits, rtol=tolerance)
    with pytest.raises(OverflowError):
        tc.quantize(overflows, scheme)


@pytest.mark.parametrize("source", ["int32", "uint64", "bfloat16", "float32"])
def test_overflow_from_any_source_and_beside_extreme_blocks(source):
    x = tc.asarray([[1e9], [1e-42], [3]], dtype="float64").astype(source)
    with pytest.raises(OverflowError):
        tc.quantize(x, "int4:32:f16")
    with tc.policy(overflow="saturate"), pytest.raises(OverflowError):
        tc.quantize(x, "int4:32:f16")


def test_the_lowest_float16_comes_back_finite():
    q = tc.quantize(np.float16([-65504, 1]), "int8:32:f16")
    assert q.dequantize("float16").tolist() == [-65472, 0]


NEAR_THE_TOP = [
    *(scheme.name for scheme in tc.schemes()),
    "int8:32:f16",
    "int4:32:bf16",
    "int2:32:e8m0fnu",
    "int16:32",
    "int8:32:e4m3fn:tensor_scale",
    "e4m3fn:row",
    "e5m2:32:f64",
    "uint4:32:f16:zero_point",
    "uint1:32:bf16:zero_point",
    "int8:32:zero_point:tensor_scale",
    "int5:32:e8m0fnu:zero_point",
    "e2m3fn:32:zero_point",
    "e5m2:32:bf16:zero_point",
]


@pytest.mark.parametrize("source", [d for d in FLOATS if d is not tc.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("name", NEAR_THE_TOP)
def test_what_was_finite_in_a_format_comes_back_finite_in_it(name, source):
    info, rng = tc.finfo(source), np.random.default_rng(0)
    unit = rng.uniform(-1, 1, (40, 32))
    unit[:, 0] = np.resize([1, -1], 40)
    unit[:6], unit[6:12], unit[12], unit[13] = np.abs(unit[:6]), -np.abs(unit[6:12]), 1, -1
    unit[14:20, 1], unit[20:] = -unit[14:20, 0], unit[20:] * rng.uniform(0.5, 1, (20, 1))
    x = tc.asarray(unit * info.max).astype(source, overflow="saturate")
    for rule, importance in [*((r, None) for r in RULES), ("floor", rng.lognormal(0, 3, 32))]:
        q = tc.quantize(x, f"{name}:{rule}", overflow="saturate", importance=importance)
        finite = np.isfinite(values_of(q.dequantize(source)))
        # With no code for zero a small value may change sign, which an unsigned format lacks.
        if q.scheme.is_affine and info.min == 0:
            finite |= values_of(q.dequantize()) < 0
        assert finite.all(), rule


@pytest.mark.parametrize("source", ["float32", "bfloat16", "float16", "e5m2", "e4m3fn", "e3m4"])
@pytest.mark.parametrize(
    "name", [name for name in NEAR_THE_TOP if name.startswith(("mx", "nv")) or ":" in name]
)
def test_staying_finite_costs_at_most_a_step(name, source):
    top, scheme = tc.finfo(source).max, tc.scheme(name)
    if scheme.scale is tc.float16 and top > 65504:
        scheme = scheme.replace(tensor_scale=True)
    x = round_to(np.linspace([-1, 0, -1], [1, 1, 0], 32).T * top, source)
    q = tc.quantize(tc.asarray(x).astype(source), scheme, overflow="saturate")
    wide = tc.quantize(x, scheme, overflow="saturate")
    info = limits(scheme.element)
    step = 1 if isinstance(info.max, int) else 2.0 ** np.floor(np.log2(info.max)) * info.eps
    unit = spread(values_of(wide.scales), x.shape, scheme) * float(wide.tensor_scale or 1)
    assert (np.abs(exact_values(q) - exact_values(wide)) <= 1.01 * step * unit).all()


@pytest.mark.parametrize("source", ["float16", "bfloat16", "e5m2", "e4m3fn"])
@pytest.mark.parametrize("scheme", [s for s in tc.schemes() if s.name.startswith("mx")], ids=str)
@pytest.mark.parametrize("rule", RULES[:3])
def test_mx_changes_only_the_values_that_would_overflow(source, scheme, rule):
    rng, scheme = np.random.default_rng(0), scheme.replace(scale_rule=rule)
    unit = rng.uniform(-1, 1, (60, 32)) * rng.uniform(0.5, 1.1, (60, 1))
    x = round_to(unit * tc.finfo(source).max, source, overflow="saturate")
    q, published = tc.quantize(tc.asarray(x).astype(source), scheme), tc.quantize(x, scheme)
    assert q.scales.tobytes() == published.scales.tobytes()
    finite = np.isfinite(round_to(exact_values(published), source))
    assert_same(values_of(q.codes)[finite], values_of(published.codes)[finite])


def test_weights_with_subnormal_scales():
    x = normal((64, 1024)) * np.float32(4e-6)
    assert relative_error(tc.quantize(x, "int8:32:f16"), x) < 0.01


@pytest.mark.parametrize("scale", [d for d in FLOATS if d is not tc.float8_e8m0fnu], ids=str)
@pytest.mark.parametrize("options", ["", ":even", ":zero_point"])
def test_a_subnormal_scale_never_clips(scale, options):
    info, scheme = tc.finfo(scale), tc.scheme(f"int8:32:{scale}{options}")
    steps = np.linspace(0.3, min(info.smallest_normal / info.smallest_subnormal, 9), 50)[:, None]
    x = np.linspace(-127, 127, 32) * steps * info.smallest_subnormal
    for values in [x, x.astype(np.float32)] if info.bits < 64 else [x]:
        q = tc.quantize(values, scheme)
        errors = per_block(np.maximum, np.abs(exact_values(q) - values), scheme)
        assert (errors / values_of(q.scales) <= (1 if scheme.zero_point else 0.5001)).all()


def test_small_blocks_of_nvfp4_do_not_clip():
    x = np.float32([[6 * 448], [6 * 1.4 * 2**-9]])
    assert tc.quantize(x, "nvfp4").dequantize().tolist() == [[6 * 448], [4 * 2 * 2**-9]]


def test_a_derived_tensor_scale_reaches_scales_that_are_all_huge():
    huge = tc.register_float("block_huge", exponent_bits=4, mantissa_bits=3, bias=-200)
    x = weights((4, 64))
    assert (
        relative_error(tc.quantize(x, tc.Scheme("int4", scale=huge, tensor_scale=True)), x) < 0.11
    )


def test_a_subnormal_tensor_scale_does_not_clip():
    x = np.array([1.4 * 6 * 448]) * 2.0**-1074
    assert exact_values(tc.quantize(x, "nvfp4")) / x == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("scheme", ["int8:row", "uint4:row:zero_point", "int8:32", "int8:tensor"])
@pytest.mark.parametrize(("shape", "axis"), [((1 << 28, 0), 1), ((0, 1 << 28), 0)])
def test_empty_rows_take_no_room(scheme, shape, axis, tmp_path):
    q = tc.quantize(tc.zeros(shape), scheme, axis)
    tc.save(tmp_path / "q.safetensors", {"q": q})
    assert max(q.nbytes, len(pickle.dumps(q)), (tmp_path / "q.safetensors").stat().st_size) < 2000
    for copy in tc.load(tmp_path / "q.safetensors")["q"], pickle.loads(pickle.dumps(q)):
        assert (copy.dequantize().shape, copy.axis) == (shape, axis)


@pytest.mark.parametrize("scales", [(3, 1), (3,), (3, 0)])
def test_empty_rows_may_come_with_scales(scales):
    codes, scheme = tc.zeros((3, 0), dtype="int8"), "int8:row:zero_point"
    q = tc.QuantizedTensor(codes, tc.ones(scales), scheme, zero_points=tc.ones(scales))
    assert q.scales.shape == q.zero_points.shape == (3, 0)


def test_empty_rows_compute_like_their_values():
    whole = tc.quantize(normal((3, 8)), "int8:row")
    for q in whole[:, :0], tc.quantize(tc.zeros((3, 0)), "int8:row"):
        assert q.scales.shape == (3, 0)
        assert (q @ q.T).tolist() == tc.tensordot(q, q, axes=(1, 1)).tolist() == [[0] * 3] * 3
        assert (tc.ones((1, 0)) @ q.T).tolist() == [tc.sum(q, axis=1).tolist()] == [[0] * 3]
        assert (q.T @ tc.ones((3, 2))).shape == (0, 2)
        assert q[[2, 0]].shape == q[1:].shape == (q * 2)[1:].shape == (2, 0)
