"""Products with block-scaled operands, against values worked out from their fields."""

import subprocess
import sys

import numpy as np
import oracle
import pytest
from product_checks import assert_within_bound, large_but

import tensorcore as tc

NAMED = ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8", "nvfp4")
SCHEMES = {
    **{name: tc.scheme(name) for name in NAMED},
    "int4": tc.Scheme(element="int4", block=32, scale="float16"),
    "uint4 from zero": tc.Scheme(element="uint4", block=128, scale="float16", zero_point=True),
    "uint8 from zero": tc.Scheme(element="uint8", block=64, scale="float32", zero_point=True),
    "int4 by 24": tc.Scheme(element="int4", block=24, scale="bfloat16"),
    "uint8 by 16": tc.Scheme(element="uint8", block=16, scale="float16", zero_point=True),
    "fp6 by 16": tc.Scheme(element="float6_e3m2fn", block=16, scale="float32"),
    "int3 by 4": tc.Scheme(element="int3", block=4, scale="float32"),
    "int8 rows": tc.Scheme(element="int8", block="row", scale="float32"),
    "int4 rows": tc.Scheme(element="int4", block="row", scale="float32"),
    "fp8 tensor": tc.Scheme(element="float8_e4m3fn", block="tensor", scale="float32"),
}
every_scheme = pytest.mark.parametrize(
    "scheme",
    large_but(SCHEMES.values(), str(SCHEMES["nvfp4"]), str(SCHEMES["uint4 from zero"])),
    ids=list(SCHEMES),
)


def exact_values(q):
    def per_value(part):
        values = oracle.values_of(part).astype(np.float64)
        if isinstance(q.scheme.block, str):
            return values
        return values.take(np.arange(q.shape[q.axis]) // q.scheme.block, q.axis)

    zeros = 0 if q.zero_points is None else per_value(q.zero_points)
    tensor_scale = 1 if q.tensor_scale is None else q.tensor_scale.item()
    return (oracle.values_of(q.codes) - zeros) * per_value(q.scales) * tensor_scale


def quantized(rng, shape, scheme, axis=-1):
    """Magnitudes vary widely, so that a neighbour's scale would show."""
    values = rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))
    return tc.quantize(values.astype(np.float32), scheme, axis=axis)


@every_scheme
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.large
def test_quantized_weights_either_way_round(scheme, axis):
    rng = np.random.default_rng(0)
    for shape in [(3, 5), (50, 256), (37, 1101), (1101, 37), (1, 300), (5, 8300)]:
        q = quantized(rng, shape, scheme, axis)
        for weights, values in [(q, exact_values(q)), (q.T, exact_values(q).T)]:
            for rows in (1, 2, 7, 27):
                x = rng.standard_normal((rows, weights.shape[0]), np.float32)
                note = f"{rows} rows by {weights}"
                assert_within_bound(tc.asarray(x) @ weights, x, values, note)
                assert_within_bound(weights.T @ tc.asarray(x).T, values.T, x.T, note)


def in_rows(q):
    """The same values with every field in row-major order, whichever way the blocks run."""
    codes, scales, zeros = (
        None if part is None else tc.reshape(part, (-1,), copy=True).reshape(part.shape)
        for part in (q.codes, q.scales, q.zero_points)
    )
    return tc.QuantizedTensor(codes, scales, q.scheme, q.axis, zeros, q.tensor_scale)


@every_scheme
def test_blocks_that_run_across_the_memory(scheme):
    rng = np.random.default_rng(4)
    for shape in [(70, 1101), (1101, 70)]:
        q = in_rows(quantized(rng, shape, scheme, 0))
        for weights, values in [(q, exact_values(q)), (q.T, exact_values(q).T)]:
            for rows in (1, 3, 7, 30):
                x = rng.standard_normal((rows, weights.shape[0]), np.float32)
                assert_within_bound(tc.asarray(x) @ weights, x, values, f"{rows} rows")


@pytest.mark.parametrize("block", [1, 2, 3, 5, 7, 8, 9, 15, 17, 48, 100, 1023, 1030])
@pytest.mark.parametrize("zero_point", [False, True])
def test_each_value_meets_its_own_blocks_scale(block, zero_point):
    scheme = tc.Scheme("int8", block=block, zero_point=zero_point)
    q = quantized(np.random.default_rng(5), (14, 2100), scheme)
    values = exact_values(q).astype(np.float32)
    np.testing.assert_array_equal(tc.eye(14)[:5] @ q, values[:5])
    np.testing.assert_array_equal(tc.eye(40, 14) @ q, np.eye(40, 14) @ values)
    x = np.random.default_rng(6).standard_normal((5, 2100), np.float32)
    assert_within_bound(x @ q.T, x, exact_values(q).T)


def test_codes_near_the_largest_float_are_scaled_before_they_are_summed():
    codes, scales = tc.full((64, 64), 2.0**127, dtype="bfloat16"), tc.full((1, 64), 2.0**-126)
    for y in (codes, codes.T):
        q = tc.QuantizedTensor(y, scales, tc.Scheme("bfloat16", block="row"), axis=0)
        assert (tc.ones(64) @ q).tolist() == [128] * 64
    codes, scales = tc.full((8, 256), 2.0**127, dtype="bfloat16"), tc.full((8, 1), 2.0**-126)
    q = tc.QuantizedTensor(codes, scales, tc.Scheme("bfloat16", block="row"))
    assert (tc.ones(256) @ q.T).tolist() == [512] * 8


@pytest.mark.parametrize(
    "name", large_but(SCHEMES, "mxfp8_e5m2", "nvfp4", "int8 rows", "fp8 tensor")
)
@pytest.mark.parametrize(("size", "spread"), [(5e37, 1e-3), (1e-40, 1e4)])
def test_operands_at_either_end_of_float32_meet_scaled_weights(name, size, spread):
    """The terms are within range, though the products with unscaled codes are not."""
    rng = np.random.default_rng(7)
    spread = spread if size > 1 or SCHEMES[name].scale is tc.float16 else 1e20
    q = tc.quantize((spread * rng.standard_normal((70, 261))).astype(np.float32), SCHEMES[name])
    for weights, values in [(q, exact_values(q)), (q.T, exact_values(q).T)]:
        for rows, dtype in [(1, "float32"), (3, "float32"), (20, "bfloat16")]:
            x = tc.asarray(size * rng.standard_normal((rows, len(values)))).astype(dtype)
            result = tc.matmul(x, weights, dtype="float32")
            assert_within_bound(result, oracle.values_of(x), values, f"{rows} rows by {weights}")


@pytest.mark.parametrize("element", ["e2m3fn", "e4m3fn", "e2m1fn"])
@pytest.mark.parametrize("block", ["row", 32])
def test_a_huge_scale_meets_small_rows(element, block):
    q = tc.quantize(tc.full((64, 64), 2.0**125), f"{element}:{block}:e8m0fnu")
    for weights in q.T, q, in_rows(q).T, in_rows(tc.quantize(q.dequantize(), q.scheme, 0)):
        for rows in (1, 3):
            assert (tc.full((rows, 64), 2.0**-10) @ weights).tolist() == [[2.0**121] * 64] * rows


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e3m4", "float6_e2m3fn"])
@pytest.mark.parametrize("position", [0, 150, 260])
def test_one_tiny_value_keeps_its_digits_against_narrow_floats(dtype, position):
    x = np.zeros((2, 261), np.float32)
    x[1, position] = np.nextafter(np.float32(2.0**-125), np.float32(1))
    for weights in tc.ones((261, 70), dtype=dtype), tc.ones((70, 261), dtype=dtype).T:
        assert (tc.asarray(x) @ weights).tolist() == [[0] * 70, [x[1, position]] * 70]


@every_scheme
def test_quantized_on_both_sides_and_in_batches(scheme):
    rng = np.random.default_rng(1)
    for axis in range(3):
        a, b = quantized(rng, (35, 3, 70), scheme, axis), quantized(rng, (20, 70), "nvfp4")
        assert_within_bound(a @ b.T, exact_values(a), exact_values(b).T)
        assert_within_bound(b @ a.mT, exact_values(b), exact_values(a).mT)
        x = rng.standard_normal(70)
        assert_within_bound(a @ x, exact_values(a), x, roundoff=2.0**-52)
        expected = np.vecdot(exact_values(a), exact_values(a))
        np.testing.assert_allclose(tc.vecdot(a, a), expected, rtol=1e-5)


@every_scheme
def test_views_of_quantized_weights(scheme):
    rng = np.random.default_rng(2)
    q = quantized(rng, (60, 999), scheme)
    x = rng.standard_normal((1, 500), np.float32)
    assert_within_bound(x @ q[3::2, 384:884].T, x, exact_values(q)[3::2, 384:884].T)


@every_scheme
def test_tensordot(scheme):
    rng = np.random.default_rng(3)
    for shape in [(4, 5, 128), (4, 5, 33)]:
        x = rng.standard_normal(shape)
        for axis in (0, 2):
            q = quantized(rng, shape, scheme, axis)
            for axes in [([2], [2]), ([1, 2], [1, 2]), ([2, 0], [2, 0]), ([1], [1])]:
                expected = np.tensordot(x, exact_values(q), axes)
                np.testing.assert_allclose(tc.tensordot(x, q, axes=axes), expected, atol=1e-10)


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4", "mxfp8_e4m3"])
@pytest.mark.parametrize("rows", [1, 5, 20])
def test_a_nan_block_spoils_only_its_own_sums(scheme, rows):
    w = np.ones((40, 70), np.float32)
    w[7, 0] = np.nan
    q = tc.quantize(w, scheme)
    assert (np.isnan(tc.ones((rows, 70)) @ q.T) == (np.arange(40) == 7)).all()
    spoiled = np.arange(70) < q.scheme.block
    assert (np.isnan(tc.ones((rows, 40)) @ q) == spoiled).all()


def test_the_other_operand_sets_the_format():
    q = tc.quantize(np.ones((3, 32), np.float32), "mxfp4")
    for dtype, result in [("bfloat16", "bfloat16"), ("int8", "float32"), ("float64", "float64")]:
        assert (tc.ones(32, dtype=dtype) @ q.T).dtype is tc.dtype(result)


MEASURE_PEAK = """
import tensorcore as tc
codes = tc.zeros((4096, 8192), dtype="float4_e2m1fn")
q = tc.QuantizedTensor(codes, tc.ones((4096, 256), dtype="float8_e8m0fnu"), "mxfp4")
x = tc.ones((20, 8192))
before = tc.memory_stats()["allocated_bytes"]
for threads in (2, 200):
    with tc.policy(threads=threads):
        x[:1] @ q.T, x @ q.T, x[:16, :4096] @ q, codes[:20] @ codes.T
print(tc.memory_stats()["peak_bytes"] - before)
"""


@pytest.mark.cpu_only
def test_no_wide_copy_is_made():
    """The weights would take 128 MiB as float32. A new process has no earlier peak."""
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE_PEAK])) < 64 << 20
