"""Reductions in 64-bit lanes over short lines and few rows, which skip the row of states."""

import math
from fractions import Fraction

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reduction_samples import exact, sample, tensor_of

import tensorcore as tc

FORMATS = ["float64", "float32", "bfloat16", "float8_e4m3fn", "int64", "int32", "uint32", "int8"]
LINES = [((70, length), 1) for length in (31, 32, 33, 39, 40, 64, 399, 400)]
ROW_BLOCKS = [((rows, columns), 0) for rows in (2, 3, 5, 8, 9, 13) for columns in (33, 2049)]


def small_numbers(rng, shape, dtype):
    """Mostly ones, so that every sum and product is exact."""
    sign = 1 if str(dtype).startswith("u") else rng.choice([-1, 1], shape)
    return sign * rng.choice([0, 1, 2], shape, p=[0.002, 0.968, 0.03])


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("view", ["contiguous", "inset"])
@pytest.mark.large
def test_each_value_counts_once(dtype, view):
    for shape, axis in [*LINES, *ROW_BLOCKS, ((3, 5, 70), 1), ((3, 5, 70), 2)]:
        tensor = sample(shape, dtype, view, make=small_numbers)
        values = exact(tensor).astype("float64")
        for name in ("sum", "prod", "count_nonzero"):
            found = exact(getattr(tc, name)(tensor, axis=axis))
            assert_array_equal(found, getattr(numpy, name)(values, axis=axis), f"{name} {shape}")
        for name in ("mean", "var", "std"):
            found = getattr(tc, name)(tensor, axis=axis, dtype="float64").numpy()
            assert_allclose(found, getattr(numpy, name)(values, axis=axis), 1e-12, 0, err_msg=name)
        for order in (1, 2):
            found = tc.linalg.vector_norm(tensor, axis=axis, ord=order, dtype="float64").numpy()
            assert_allclose(found, numpy.linalg.norm(values, order, axis), 1e-12)


def both_ways(column, dtype):
    """The same values as each of 37 lines, and as each of 37 columns."""
    lines = numpy.tile(numpy.array(column), (37, 1))
    return (tensor_of(lines, dtype), 1), (tensor_of(lines.T.copy(), dtype), 0)


@pytest.mark.parametrize("length", [4, 8, 20, 64])
def test_float64_products_come_back_from_beyond_the_range(length):
    half = length // 2
    for first in (2.0**-900, 2.0**900, 2.0**-530):
        for tensor, axis in both_ways([first * 1.5] * half + [1 / first] * half, "float64"):
            assert_array_equal(tc.prod(tensor, axis=axis).numpy(), 1.5**half)
    for tensor, axis in both_ways([2.0**900] * (length - 1) + [-0.0], "float64"):
        found = tc.prod(tensor, axis=axis).numpy()
        assert (found == 0).all() and numpy.signbit(found).all()


@pytest.mark.parametrize("length", [3, 8, 12, 33, 64])
def test_float64_sums_keep_what_cancellation_leaves(length):
    ones = [1.0] * (length - 2)
    for tensor, axis in both_ways([2.0**80, *ones, -(2.0**80)], "float64"):
        assert_array_equal(tc.sum(tensor, axis=axis).numpy(), length - 2)
    for tensor, axis in both_ways([1e308, 1e308, -1e308] + [0.0] * (length - 3), "float64"):
        assert_array_equal(tc.sum(tensor, axis=axis).numpy(), 1e308)
    for tensor, axis in both_ways([math.inf, *ones, 1.0], "float64"):
        assert_array_equal(tc.sum(tensor, axis=axis).numpy(), math.inf)


@pytest.mark.parametrize("length", [3, 8, 12, 64])
def test_int32_extremes_do_not_wrap(length):
    column = [-(2**31), 2**31 - 1] + [-(2**31)] * (length - 2)
    mean = Fraction(sum(column), length)
    variance = sum((value - mean) ** 2 for value in column) / length
    for tensor, axis in both_ways(column, "int32"):
        assert tc.sum(tensor, axis=axis).tolist() == [sum(column)] * 37
        assert_allclose(tc.mean(tensor, axis=axis).numpy(), float(mean), 1e-15)
        assert_allclose(tc.var(tensor, axis=axis).numpy(), float(variance), 1e-13)
        norms = tc.linalg.vector_norm(tensor, axis=axis, ord=1)
        assert norms.tolist() == [sum(map(abs, column))] * 37
