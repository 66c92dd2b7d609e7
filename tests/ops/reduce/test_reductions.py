"""Every reduction against float64 NumPy or exact integers, over formats, shapes and strides."""

import math

import numpy
import pytest
from array_samples import emulating
from numpy.testing import assert_allclose, assert_array_equal
from reduction_samples import (
    COMMON_FORMATS,
    LAYOUTS,
    REAL_FORMATS,
    VIEWS,
    exact,
    is_float,
    sample,
    tensor_of,
)

import tensorcore as tc
from tensorcore._backend.cpu.reduce.driver import set_fusing
from tensorcore._ops.reduce.functions import vector_norm

ORDERS = [0, 1, 2, 3, 0.5, 2.5, 20, -1, -7.5, math.inf, -math.inf]
FEW = ["bool", "int3", "uint64", "float8_e5m2", "float16", "reduced_huge"]
# Extended precision where the platform has it, so that the oracle is better than float64.
LONG = numpy.longdouble


def assert_rounded(result, expected, slack):
    """Within `slack` of the expected value, and then one rounding to the result's format."""
    info = tc.finfo(result.dtype)
    assert result.shape == numpy.shape(expected)
    allowed = slack + (abs(expected) + slack) * info.eps / 2 + info.smallest_subnormal
    overflows = abs(expected) + slack > info.max
    assert numpy.all((abs(exact(result) - expected) <= allowed) | overflows)


def check_totals(tensor, axis):
    values = exact(tensor)
    wide = values.astype(LONG)
    total, mean = tc.sum(tensor, axis=axis), tc.mean(tensor, axis=axis)
    count = values.size // mean.size
    # The bounds of docs/reductions.md, with room for the oracle's own error.
    unit = 3 * 2.0**-24 if is_float(tensor.dtype) and tensor.dtype.bits <= 32 else 2.0**-52
    slack = (unit + count * numpy.finfo(LONG).eps) * abs(wide).sum(axis)
    if is_float(tensor.dtype):
        assert_rounded(total, wide.sum(axis), slack)
    else:
        assert_array_equal(total.numpy(), values.sum(axis), strict=True)
        assert_array_equal(tc.prod(tensor, axis=axis).numpy(), values.prod(axis), strict=True)
    assert_rounded(mean, wide.mean(axis), slack / count)
    variance, error = wide.var(axis), (abs(wide).max(axis) * count * numpy.finfo(LONG).eps) ** 2
    relative = (count + 8) * 2.0**-50
    assert_rounded(tc.var(tensor, axis=axis), variance, relative * variance + error)
    deviation = numpy.sqrt(variance)
    assert_rounded(tc.std(tensor, axis=axis), deviation, relative * deviation + numpy.sqrt(error))


def check_choices(tensor, axis):
    values = exact(tensor)
    for name in ("min", "max"):
        result = getattr(tc, name)(tensor, axis=axis)
        assert result.dtype is tensor.dtype
        assert_array_equal(exact(result), getattr(numpy, name)(values, axis), strict=True)
    arguments = () if isinstance(axis, tuple) else ("argmin", "argmax")
    for name in ("any", "all", "count_nonzero", *arguments):
        result = getattr(tc, name)(tensor, axis=axis).numpy()
        assert_array_equal(result, getattr(numpy, name)(values, axis=axis), name, strict=True)


def check_norms(tensor, axis, orders):
    magnitudes = abs(exact(tensor).astype(LONG))
    for order in orders:
        result = vector_norm(tensor, axis=axis, ord=order)
        if math.isinf(order):
            expected = magnitudes.max(axis) if order > 0 else magnitudes.min(axis)
        elif order == 0:
            expected = numpy.count_nonzero(magnitudes, axis)
        else:
            with numpy.errstate(divide="ignore"):
                expected = ((magnitudes / 2.0**20) ** order).sum(axis) ** (1 / order) * 2.0**20
        count = magnitudes.size // result.size
        relative = (count + 1000) * 2.0**-53 / min(1, abs(order or 1))
        if order == 2:
            relative = (count + 8) * 2.0**-50
        elif order == 1 and tensor.dtype.bits <= 32:
            relative += 3 * 2.0**-24
        assert_rounded(result, expected, relative * expected)


def check_softmax(tensor, axis):
    values = exact(tensor).astype(numpy.float64)
    distances = values.max(axis, keepdims=True) - values
    expected = numpy.exp(-distances) / numpy.exp(-distances).sum(axis, keepdims=True)
    result = tc.softmax(tensor, axis=axis)
    unit = 2.0**-24 if result.dtype.bits <= 32 else 2.0**-53
    count = 0 if result.dtype.bits <= 32 else values.size // values.max(axis).size
    assert_rounded(result, expected, unit * (distances + count + 20) * expected)


def check_scans(tensor, axis):
    values = exact(tensor)
    if is_float(tensor.dtype):
        wide = values.astype(LONG)
        slack = values.shape[axis] * 2.0**-53 * abs(wide).cumsum(axis)
        assert_rounded(tc.cumulative_sum(tensor, axis=axis), wide.cumsum(axis), slack)
    else:
        assert_array_equal(tc.cumulative_sum(tensor, axis=axis).numpy(), values.cumsum(axis))
        assert_array_equal(tc.cumulative_prod(tensor, axis=axis).numpy(), values.cumprod(axis))


def check_all(tensor, axis, orders):
    check_totals(tensor, axis)
    check_choices(tensor, axis)
    check_norms(tensor, axis, orders)
    check_softmax(tensor, axis)
    if isinstance(axis, int):
        check_scans(tensor, axis)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", COMMON_FORMATS)
@pytest.mark.large
def test_every_layout(dtype, view):
    for shape, axis in LAYOUTS:
        if view == "contiguous" or dtype == "float32" or math.prod(shape) < 30_000:
            check_all(sample(shape, dtype, view), axis, (2, -7.5))


@pytest.mark.parametrize("dtype", emulating(REAL_FORMATS, *FEW), ids=str)
def test_every_format(dtype):
    for shape, axis in [((3, 777), 1), ((21, 70), 0), ((50, 3), 1)]:
        check_all(sample(shape, dtype), axis, ORDERS)


@pytest.mark.parametrize("shape", [(4_200_011,), (1_400_003, 3)])
@pytest.mark.large
def test_groups_larger_than_the_cache(shape):
    tensor = sample(shape, "float32")
    check_choices(tensor, 0)
    check_softmax(tensor, 0)
    values = exact(tensor)
    assert_rounded(tc.sum(tensor, axis=0), values.sum(0), 3 * 2.0**-24 * abs(values).sum(0))


@pytest.mark.large
def test_random_shapes_and_axes():
    rng = numpy.random.default_rng(4)
    for seed in range(150):
        shape = tuple(int(n) for n in rng.choice([1, 2, 3, 5, 8, 17, 33], rng.integers(1, 5)))
        axes = tuple(int(axis) for axis in rng.permutation(len(shape))[: rng.integers(5)])
        dtype, view = REAL_FORMATS[rng.integers(len(REAL_FORMATS))], rng.choice(VIEWS)
        if math.prod(shape) < 30_000:
            tensor = sample(shape, dtype, str(view), seed)
            check_all(tensor, axes[0] if len(axes) == 1 else axes, (1,))


def near_one(rng, shape, dtype):
    return numpy.exp(rng.uniform(-0.05, 0.05, shape)) * rng.choice([-1, 1], shape)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.large
def test_float_products(dtype):
    for shape, axis in LAYOUTS:
        tensor = sample(shape, dtype, make=near_one)
        wide = exact(tensor).astype(LONG)
        relative = wide.size // wide.prod(axis).size * (2.0**-53 + numpy.finfo(LONG).eps)
        expected = wide.prod(axis)
        assert_rounded(tc.prod(tensor, axis=axis), expected, relative * abs(expected))
        if isinstance(axis, int):
            expected = wide.cumprod(axis)
            assert_rounded(
                tc.cumulative_prod(tensor, axis=axis), expected, relative * abs(expected)
            )


def with_specials(rng, shape, dtype):
    specials = rng.choice([numpy.nan, numpy.inf, -numpy.inf, 0.0, -0.0], shape)
    return numpy.where(rng.random(shape) < 0.004, specials, rng.integers(-3, 4, shape))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16", "float8_e5m2"])
@pytest.mark.large
def test_nan_infinity_and_ties(dtype):
    for shape, axis in LAYOUTS:
        tensor = sample(shape, dtype, make=with_specials)
        values = exact(tensor)
        check_choices(tensor, axis)
        with numpy.errstate(invalid="ignore"):
            assert_array_equal(exact(tc.sum(tensor, axis=axis, dtype="float32")), values.sum(axis))
            assert_allclose(exact(tc.var(tensor, axis=axis)), values.var(axis), rtol=0.01)
            norm = numpy.sqrt((values**2).sum(axis))
        assert_allclose(exact(vector_norm(tensor, axis=axis)), norm, rtol=0.01)


@pytest.mark.parametrize("dtype", [d for d in REAL_FORMATS if d.bits in (8, 16)], ids=str)
@pytest.mark.cpu_only
def test_fused_kernels_agree_with_tiles(dtype):
    def results():
        functions = (tc.sum, tc.max, tc.min, tc.count_nonzero, tc.argmax)
        return [exact(f(tensor, axis=axis)) for f in functions for tensor, axis in inputs]

    codes = numpy.random.default_rng(1).integers(0, 256, 2 * 70_000, numpy.uint8)
    every_code = tc.frombuffer(codes.tobytes(), dtype=dtype, shape=(70_000 * 16 // dtype.bits,))
    inputs = [(every_code, 0), (every_code.reshape((14, -1)), 0), (every_code.reshape((7, -1)), 0)]
    inputs += [(sample(shape, dtype), axis) for shape, axis in LAYOUTS[3:16]]
    fused = results()
    set_fusing(False)
    try:
        tiled = results()
    finally:
        set_fusing(True)
    for a, b in zip(fused, tiled, strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float8_e4m3fn"])
@pytest.mark.cpu_only
def test_same_bits_at_any_thread_count(dtype):
    functions = (tc.sum, tc.var, tc.prod, tc.argmin, vector_norm, tc.softmax, tc.cumulative_sum)
    for shape, axis in [((300_001,), 0), ((150, 1500), 0), ((150, 1500), 1), ((70_000, 3), 0)]:
        tensor, found = sample(shape, dtype, make=near_one), set()
        for threads in (1, 2, 7):
            with tc.policy(threads=threads):
                found.add(b"".join(f(tensor, axis=axis).tobytes() for f in functions))
        assert len(found) == 1


@pytest.mark.parametrize(
    "dtype", emulating(["float32x4", "int4x32", "float4_e2m1fnx2", "bfloat16x3"], "float4_e2m1fnx2")
)
def test_lanes_reduce_one_by_one(dtype):
    dtype = tc.dtype(dtype)
    scalars = sample((30, 5, dtype.lanes), dtype.scalar)
    laned = tc.asarray(scalars, dtype=dtype)
    functions = [tc.sum, tc.prod, tc.mean, tc.std, tc.max, tc.argmin, tc.all, tc.count_nonzero]
    for function in [*functions, vector_norm, tc.softmax, tc.cumulative_sum]:
        for axis in (0, 1):
            result, expected = function(laned, axis=axis), function(scalars, axis=axis)
            assert result.dtype is expected.dtype.with_lanes(dtype.lanes)
            assert_array_equal(exact(result), exact(expected), strict=True)
    assert_array_equal(exact(tc.max(laned)), exact(scalars).max((0, 1)))
    assert_array_equal(exact(tc.argmax(laned)), exact(scalars).reshape(150, -1).argmax(0))


def test_any_byte_but_zero_is_true():
    flags = tc.frombuffer(bytes([0, 2, 255, 1] * 200), dtype="bool", shape=(800,))
    flags = flags.to_device(tc.current_policy().device)
    assert int(tc.sum(flags).numpy()) == int(tc.count_nonzero(flags).numpy()) == 600
    assert int(tc.argmax(flags).numpy()) == 1


def test_integers_keep_all_64_bits():
    for dtype, values in [("int64", [2**63 - 2, 2**63 - 1, -(2**63)]), ("uint64", [2**64 - 1, 5])]:
        check_choices(tensor_of(numpy.array(values * 30, dtype), dtype), 0)
