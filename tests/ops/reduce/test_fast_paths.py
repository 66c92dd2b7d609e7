"""The fast paths that skip 64-bit states: extremes found on codes, and sums of one row block."""

import itertools
import math
from fractions import Fraction

import numpy
import pytest
from array_samples import emulating
from numpy.testing import assert_array_equal
from reduction_samples import REAL_FORMATS, exact, is_float, sample, tensor_of

import tensorcore as tc

ODD_FLOATS = [
    tc.register_float(
        f"ordered_e{exponent}m{mantissa}{specials}{'' if signed else 'u'}",
        exponent_bits=exponent,
        mantissa_bits=mantissa,
        specials=specials,
        signed=signed,
    )
    for exponent, mantissa, specials, signed in [
        (1, 0, "fnuz", True),
        (2, 1, "ieee", True),
        (2, 2, "fnuz", True),
        (3, 0, "fn", False),
        (4, 3, "finite", True),
        (4, 4, "ieee", False),
        (4, 4, "fn", True),
        (6, 9, "fnuz", True),
        (7, 9, "finite", False),
    ]
]
FORMATS = emulating([*REAL_FORMATS, *ODD_FLOATS], "float8_e5m2", "int3")


def landmarks(dtype):
    """A tensor of the codes about each place where their order turns; all of them, if few."""
    if not is_float(dtype) and dtype.bits == 1:
        return tensor_of([0, 1, -1], dtype)
    sign = 1 << dtype.bits - 1
    turns = [0, sign // 2, sign, sign + sign // 2]
    if is_float(dtype):
        turns += [turn - (1 << tc.finfo(dtype).mantissa_bits) for turn in (0, sign)]
    codes = sorted({(turn + step) % (2 * sign) for turn in turns for step in range(-2, 3)})
    packed = sum(code << at * dtype.bits for at, code in enumerate(codes))
    stored = packed.to_bytes(math.ceil(len(codes) * dtype.bits / 8), "little")
    found = tc.frombuffer(stored, dtype=dtype, shape=(len(codes),))
    return found.to_device(tc.current_policy().device)


def whole_numbers(rng, shape, dtype):
    return rng.integers(-3, 4, shape)


def check_extremes(tensor, axis):
    with numpy.errstate(invalid="ignore"):
        values = exact(tensor)
        for name in ("min", "max", "argmin", "argmax", "any", "all"):
            wanted = getattr(numpy, name)(values, axis)
            assert_array_equal(exact(getattr(tc, name)(tensor, axis=axis)), wanted, name)
        if not is_float(tensor.dtype):
            return
        for order, wanted in (
            (math.inf, abs(values).max(axis)),
            (-math.inf, abs(values).min(axis)),
        ):
            norm = tc.linalg.vector_norm(tensor, axis=axis, ord=order, dtype="float64")
            assert_array_equal(norm.numpy(), wanted)
    least, greatest = exact(tc.min(tensor, axis=axis)), exact(tc.max(tensor, axis=axis))
    assert_array_equal(
        numpy.signbit(least[least == 0]), numpy.signbit(values).any(axis)[least == 0]
    )
    signs = numpy.signbit(values).all(axis)
    assert_array_equal(numpy.signbit(greatest[greatest == 0]), signs[greatest == 0])


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_extremes_of_each_pair_of_landmarks(dtype):
    """One value of a row is the second of the pair, and the rest are the first."""
    marks = landmarks(dtype)
    pairs = numpy.array(list(itertools.product(range(marks.size), repeat=2)))
    for length in (2, 97):
        indices = numpy.repeat(pairs[:, :1], length, 1)
        indices[numpy.arange(len(pairs)), numpy.arange(len(pairs)) % length] = pairs[:, 1]
        check_extremes(marks[indices], 1)
        check_extremes(marks[numpy.ascontiguousarray(indices.T)], 0)


@pytest.mark.parametrize("dtype", ["float64", "float16", "float8_e5m2", "int4", "uint32", "int64"])
@pytest.mark.parametrize("length", [81, 127, 128, 129, 287, 545, 1055, 1057, 2081])
@pytest.mark.large
def test_the_first_extreme_is_found_at_every_place(dtype, length):
    for special in (0, 2, math.nan) if is_float(dtype) else (0, 2):
        values = numpy.ones((length, length), "float32")
        numpy.fill_diagonal(values, special)
        values[::2, -1] = special
        tensor = tensor_of(values, dtype)
        find, extreme = (tc.argmax, tc.max) if special else (tc.argmin, tc.min)
        assert find(tensor, axis=1).tolist() == list(range(length))
        assert_array_equal(exact(extreme(tensor, axis=1)), numpy.full(length, special))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float6_e3m2fn"])
@pytest.mark.large
def test_zeros_tie_across_blocks_and_parts(dtype):
    for length, first in [(5000, 3), (5000, 2500), (300_001, 40_000)]:
        values = numpy.ones(length)
        values[[first, -2]] = 0.0, -0.0
        assert tc.argmin(tensor_of(values, dtype)).item() == first
        assert tc.argmax(tensor_of(-values, dtype)).item() == first


@pytest.mark.cpu_only
def test_true_bytes_are_alike_in_a_line():
    flags = tc.frombuffer(bytes([7] * 90 + [2] * 5 + [255] * 6), dtype="bool", shape=(101,))
    assert tc.argmin(flags).item() == tc.argmax(flags).item() == 0
    for function in (tc.min, tc.max, tc.any, tc.all):
        assert function(flags).tobytes() == b"\x01"


@pytest.mark.parametrize(
    "dtype", ["float32", "bfloat16", "float16", "float6_e2m3fn", "int3", "int16"]
)
@pytest.mark.parametrize("rows", range(2, 10))
@pytest.mark.large
def test_sums_of_few_rows(dtype, rows):
    for shape, view in [
        ((rows, 33), "contiguous"),
        ((3, rows, 64), "contiguous"),
        ((rows, 2049), "inset"),
    ]:
        tensor = sample(shape, dtype, view, make=whole_numbers)
        assert_array_equal(exact(tc.sum(tensor, axis=-2)), exact(tensor).sum(-2))


@pytest.mark.parametrize("rows", [3, 8])
def test_sums_of_few_rows_keep_their_bound(rows):
    tensor = sample((rows, 101), "float32")
    for total, column in zip(tc.sum(tensor, axis=0).tolist(), tensor.T.tolist(), strict=True):
        error = abs(Fraction(total) - sum(map(Fraction, column)))
        assert error <= 2.0**-24 * (3.001 * sum(map(abs, column)) + abs(total))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_special_sums_of_few_rows(dtype):
    large, inf = 2.0**127, math.inf
    columns = [(-0.0,) * 3, (-0.0, 0.0, -0.0), (large, large, -large), (inf, 1, 1), (inf, 1, -inf)]
    columns += [(1, math.nan, 1)] + [(1, 2, 3)] * 31
    wanted = [-0.0, 0.0, large, inf, math.nan, math.nan] + [6] * 31
    for more, total in (([], []), ([(large, large, large)], [inf])):
        tensor = tensor_of(numpy.array(columns + more).T.copy(), dtype)
        found = exact(tc.sum(tensor, axis=0))
        assert_array_equal(found, wanted + total)
        assert numpy.signbit(found[:2]).tolist() == [True, False]


def test_the_policy_sees_the_true_sum_of_few_rows():
    with tc.policy(rounding="toward_zero"):
        totals = tc.sum(tc.full((3, 40), 2.0**127, dtype="bfloat16"), axis=0)
    assert totals.tolist() == [tc.finfo("bfloat16").max] * 40
    halves = tc.full((3, 40), 30_000, dtype="float16")
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match="90000"):
        tc.sum(halves, axis=0)
    large = tc.full(40, 2.0**20, dtype="bfloat16")
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match="1048576"):
        tc.linalg.vector_norm(large, ord=math.inf, dtype="float16")


@pytest.mark.parametrize("value", [2**31 - 1, -(2**31), -1, 65_535])
def test_int32_sums_do_not_wrap(value):
    tensor = tc.full((19, 45), value, dtype="int32")
    assert tc.sum(tensor, axis=0).tolist() == [19 * value] * 45
    assert tc.sum(tensor).item() == 19 * 45 * value


def test_plain_calls_still_check_their_arguments():
    tensor = tc.ones((2, 3))
    with pytest.raises(TypeError, match=r"sum\(\) takes 1 positional"):
        tc.sum(tensor, 0)
    with pytest.raises(TypeError, match=r"max\(\) got an unexpected keyword argument 'dtype'"):
        tc.max(tensor, dtype="float32")
    with pytest.raises(TypeError, match="unexpected keyword argument 'keepdims'"):
        tc.cumulative_sum(tensor, axis=0, keepdims=True)
    with pytest.raises(TypeError, match="1 positional argument but 2 were given"):
        tc.cumulative_sum(tensor, 0)
    with pytest.raises(ValueError, match="needs an axis"):
        tc.cumulative_sum(tensor)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int4", "bool", "bfloat16", "float6_e2m3fn"])
@pytest.mark.large
def test_each_value_of_a_short_line_is_added_once(dtype):
    for length in (31, 32, 33, 39, 47, 399, 400):
        tensor = sample((135, length), dtype, "inset", make=whole_numbers)
        assert_array_equal(exact(tc.sum(tensor, axis=1)), exact(tensor).sum(1))
    if dtype == "uint16":
        assert tc.sum(tc.full(65_535, 65_535, dtype=dtype)).item() == 65_535**2


@pytest.mark.parametrize("factor", [2.0**-149, 2.0**127, -0.0, math.nan])
@pytest.mark.parametrize("rows", [5, 6, 7, 13])
def test_products_of_the_most_extreme_factors(factor, rows):
    column = [factor] * rows + ([2.0**127, 2.0**22] if factor < 1 else [2.0**-127]) * rows
    tensor = tensor_of(numpy.repeat(numpy.array(column)[:, None], 37, 1), "float32")
    found = tc.prod(tensor, axis=0).numpy()
    assert_array_equal(found, 1 if factor > 0 else factor)
    assert factor != 0 or numpy.signbit(found).all() == rows % 2
