"""The values that elementwise operations give, format by format."""

import operator
from fractions import Fraction

import numpy as np
import oracle
import pytest

import tensorcore as tc

REGISTERED = [
    tc.register_float("ar_e3m3", exponent_bits=3, mantissa_bits=3, specials="finite"),
    tc.register_float("ar_far", exponent_bits=5, mantissa_bits=2, bias=200),
    tc.register_float("ar_huge", exponent_bits=4, mantissa_bits=3, bias=-120, specials="fn"),
]
SMALL_FLOATS = [d for d in oracle.FLOATS if d.bits <= 8] + REGISTERED
SMALL_INTEGERS = [d for d in oracle.INTEGERS if d.bits <= 8]
WIDER_FLOATS = [
    tc.bfloat16,
    tc.float16,
    tc.register_float("ar_e2m13", exponent_bits=2, mantissa_bits=13),
    tc.register_float("ar_e8m8", exponent_bits=8, mantissa_bits=8, signed=False),
]
FOUR = [operator.add, operator.sub, operator.mul, operator.truediv]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def every_code(dtype):
    return oracle.from_codes(np.arange(1 << dtype.bits), dtype)


def every_pair(dtype):
    t = every_code(dtype)
    values = oracle.values_of(t)
    return t[:, None], t, values[:, None], values


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
@pytest.mark.large(keep_one_in=4)
def test_every_pair_of_floats_is_rounded_once(dtype):
    a, b, x, y = every_pair(dtype)
    for op in FOUR:
        result = op(a, b)
        assert result.dtype is dtype
        oracle.assert_same(result, oracle.round_to(op(x, y), dtype), note=op.__name__)
    oracle.assert_same(tc.sqrt(b), oracle.round_to(np.sqrt(y), dtype))
    for op in COMPARISONS:
        assert np.array_equal(op(a, b).numpy(), op(x, y))


@pytest.mark.parametrize("dtype", [tc.float4_e2m1fn, tc.float6_e3m2fn], ids=str)
def test_every_pair_against_fractions(dtype):
    a, b, _, values = every_pair(dtype)
    exact = [Fraction(value) for value in values]
    for op in FOUR:
        result = op(a, b).tolist()
        for i, x in enumerate(exact):
            for j, y in enumerate(exact):
                assert not y or result[i][j] == oracle.round_exact(op(x, y), dtype)


@pytest.mark.parametrize("dtype", WIDER_FLOATS, ids=str)
def test_16_bit_floats_are_rounded_once(dtype):
    a = every_code(dtype)
    b = oracle.from_codes(np.random.default_rng(0).permutation(1 << 16), dtype)
    x, y = oracle.values_of(a), oracle.values_of(b)
    for op in FOUR:
        oracle.assert_same(op(a, b), oracle.round_to(op(x, y), dtype), note=op.__name__)


@pytest.mark.parametrize("dtype", [d for d in oracle.FLOATS if d.bits <= 8], ids=str)
@pytest.mark.parametrize("overflow", ["native", "saturate"])
@pytest.mark.large(keep_one_in=7)
def test_other_modes_round_the_computed_value(dtype, overflow):
    a, b, x, y = every_pair(dtype)
    wide = np.float64 if dtype is tc.float8_e8m0fnu else np.float32
    for op in FOUR:
        computed = op(x.astype(wide), y.astype(wide)).astype(np.float64)
        for rounding in oracle.ROUNDINGS:
            with tc.policy(rounding=rounding, overflow=overflow):
                result = op(a, b)
            oracle.assert_same(result, oracle.round_to(computed, dtype, rounding, overflow))


def wrapped(values, dtype):
    lowest = tc.iinfo(dtype).min
    return (values - lowest) % (1 << dtype.bits) + lowest


def power(x, y):
    return pow(x, y, 1 << 64) if y >= 0 else x ** (y % 2) * (abs(x) == 1)


INTEGER_OPS = {
    tc.add: operator.add,
    tc.subtract: operator.sub,
    tc.multiply: operator.mul,
    tc.floor_divide: lambda x, y: x // y if y else 0,
    tc.remainder: lambda x, y: x % y if y else 0,
    tc.pow: power,
    tc.maximum: max,
    tc.minimum: min,
    tc.bitwise_and: operator.and_,
    tc.bitwise_or: operator.or_,
    tc.bitwise_xor: operator.xor,
    tc.bitwise_left_shift: lambda x, y: x << y if 0 <= y < 64 else 0,
    tc.bitwise_right_shift: lambda x, y: x >> (y if 0 <= y < 64 else 64),
}
UNARY_INTEGER_OPS = {
    tc.negative: operator.neg,
    tc.abs: abs,
    tc.bitwise_invert: operator.invert,
    tc.square: lambda x: x * x,
    tc.sign: lambda x: (x > 0) - (x < 0),
    tc.floor: int,
    tc.round: int,
}


@pytest.mark.parametrize("dtype", oracle.INTEGERS, ids=str)
@pytest.mark.large(keep_one_in=11)
def test_integers_wrap_as_python_integers_would(dtype):
    info = tc.iinfo(dtype)
    values = list(range(max(info.min, -128), min(info.max, 255 if info.bits <= 8 else 70) + 1))
    if info.bits > 8:
        values = [*values[-80:], info.min, info.min + 1, info.max, info.max - 1, info.max // 3]
    t, exact = tc.asarray(values, dtype=dtype), np.array(values, object)
    # The policy narrows float results only.
    with tc.policy(overflow="raise"):
        for ours, theirs in INTEGER_OPS.items():
            result = ours(t[:, None], t)
            expected = wrapped(np.frompyfunc(theirs, 2, 1)(exact[:, None], exact), dtype)
            assert result.dtype is dtype and result.tolist() == expected.tolist(), ours
        for ours, theirs in UNARY_INTEGER_OPS.items():
            assert ours(t).tolist() == [wrapped(theirs(value), dtype) for value in values], ours
    for op in COMPARISONS:
        assert op(t[:, None], t).tolist() == op(exact[:, None], exact).tolist()
    wide = np.array(values, np.float64 if info.bits >= 32 else np.float32)
    quotient = t[:, None] / t
    assert quotient.dtype.name == wide.dtype.name
    assert np.array_equal(quotient.numpy(), wide[:, None] / wide, equal_nan=True)


@pytest.mark.parametrize("dtype", [tc.bfloat16, tc.float16], ids=str)
@pytest.mark.cpu_only
def test_fused_kernels_match_the_tiles(dtype):
    a = every_code(dtype)
    b = oracle.from_codes(np.random.default_rng(1).permutation(1 << 16), dtype)
    for op in (tc.add, tc.subtract, tc.multiply, tc.divide, tc.maximum, tc.minimum):
        # An operand of another format keeps the call off the fused kernel.
        tiled = op(a, b.astype("float32"), out=tc.empty(a.shape, dtype=dtype))
        oracle.assert_same(op(a, b), oracle.values_of(tiled))
    for op in (tc.negative, tc.abs, tc.square):
        tiled = op(a.astype("float32")).astype(dtype)
        oracle.assert_same(op(a), oracle.values_of(tiled))


@pytest.mark.parametrize("dtype", SMALL_FLOATS + SMALL_INTEGERS, ids=str)
@pytest.mark.cpu_only
def test_tables_match_the_tiles(dtype):
    codes = np.random.default_rng(2).integers(0, 1 << dtype.bits, 9001)
    small, large = every_code(dtype), oracle.from_codes(codes, dtype)
    for op in (tc.exp, tc.negative, tc.isnan, lambda x: x * 0, lambda x: 0.3 < x):  # noqa: SIM300
        assert np.array_equal(oracle.codes_of(op(large)), oracle.codes_of(op(small))[codes])


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, tc.bfloat16, tc.float16], ids=str)
@pytest.mark.large(keep_one_in=3)
def test_nextafter_steps_through_the_format(dtype):
    values = np.unique(oracle.values_of(every_code(dtype)))
    values = values[~np.isnan(values)]
    t = tc.asarray(values).astype(dtype)
    assert tc.nextafter(t[:-1], t[-1]).tolist() == values[1:].tolist()
    assert tc.nextafter(t[1:], t[0]).tolist() == values[:-1].tolist()
    assert tc.nextafter(t, t).tolist() == values.tolist()


@pytest.mark.parametrize("dtype", [tc.float8_e5m2, tc.float16], ids=str)
@pytest.mark.parametrize("computed", ["same", "float64"])
def test_squares_and_roots_as_powers(dtype, computed):
    x = every_code(dtype)[:: 1 if dtype.bits == 8 else 64]
    x = x if computed == "same" else x.astype(computed)
    values = oracle.values_of(x)
    for power in (2, 2.0, 0.5):
        expected = np.float_power(values, np.full(values.shape, power))
        oracle.assert_same(x**power, oracle.round_to(expected, x.dtype))
    assert (tc.asarray([100], "int8") ** 2.0).tolist() == [10_000]


def test_python_scalars_keep_the_compute_precision():
    assert (tc.asarray([1024], dtype="f16") / 131072.0).tolist() == [0.0078125]
    assert (tc.asarray([-60000], dtype="f16") + 70000.0).tolist() == [10000]
    assert (tc.asarray([1], dtype="e4m3fn") < 1000).tolist() == [True]
    assert (tc.asarray([0.1], dtype="bf16") == 0.1).tolist() == [False]
    assert (tc.asarray([0.1], dtype="f32") == 0.1).tolist() == [True]
    assert (tc.asarray([2**24 + 1], dtype="int32") > 2.0**24).tolist() == [True]
    assert (tc.asarray([7, -8], dtype="int4") < 100).tolist() == [True, True]
    assert (tc.asarray([2**64 - 1], dtype="uint64") == 2**64).tolist() == [False]
    assert (tc.asarray([0], dtype="uint8") > -1).tolist() == [True]
    with pytest.raises(OverflowError, match="100 does not fit int4"):
        tc.asarray([1], dtype="int4") + 100


@pytest.mark.large
def test_stochastic_rounding_makes_progress():
    weights, stuck = (tc.asarray(np.ones(20000), dtype="bf16") for _ in range(2))
    for _ in range(100):
        stuck += 0.001
        with tc.policy(rounding="stochastic"):
            weights += 0.001
    assert set(stuck.tolist()) == {1}
    assert abs(np.mean(weights.tolist()) - 1.1) < 0.002


def test_raise_names_the_result_and_writes_nothing():
    t = tc.asarray([[1, 2], [300, 400]], dtype="e4m3fn")
    before = t.tobytes()
    with (
        tc.policy(overflow="raise"),
        pytest.raises(OverflowError, match=r"576.0 at index \(1, 0\)"),
    ):
        t += t
    assert t.tobytes() == before


def test_nan_to_num():
    t = tc.asarray([3, np.nan, 1, 2, -1], dtype="e4m3fn")
    assert tc.nan_to_num(t).tolist() == [3, 0, 1, 2, -1]
    t = tc.asarray([np.inf, np.nan, -np.inf], dtype="e5m2")
    assert tc.nan_to_num(t).tolist() == [57344, 0, -57344]
    assert tc.nan_to_num(t, nan=1, posinf=2, neginf=3).tolist() == [2, 1, 3]
    assert tc.nan_to_num(tc.asarray([complex(np.nan, 2)])).tolist() == [2j]


@pytest.mark.parametrize("dtype", ["bfloat16", "float4_e2m1fn", "float32"])
@pytest.mark.cpu_only
def test_the_same_bits_at_any_thread_count(dtype):
    t = tc.asarray(np.random.default_rng(3).normal(size=(701, 333))).astype(dtype)
    results = set()
    for threads in (1, 2, 7):
        with tc.policy(threads=threads):
            results.add((tc.tanh(t) * t[::-1] + t[0]).T.tobytes())
    assert len(results) == 1
