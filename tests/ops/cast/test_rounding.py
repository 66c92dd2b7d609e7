"""Casts round once and correctly, in every mode."""

import itertools

import ml_dtypes
import numpy as np
import oracle
import pytest
from cast_samples import REGISTERED, random_formats, resolve, rounding_points, with_neighbours
from oracle import ROUNDINGS, assert_same, from_codes, round_exact, round_to

import tensorcore as tc

SMALL = [d for d in oracle.FLOATS + oracle.INTEGERS if d.bits <= 16] + REGISTERED
MODES = list(itertools.product(ROUNDINGS, ["native", "saturate"]))


def check_all_modes(x, dtype):
    source = tc.asarray(x)
    for rounding, overflow in MODES:
        result = source.astype(dtype, rounding=rounding, overflow=overflow)
        assert_same(result, round_to(x, dtype, rounding, overflow), x, f"{rounding}, {overflow}")


def check_refusals(x, dtype):
    for rounding in ROUNDINGS:
        bad = oracle.misfits(x, dtype, rounding)
        source = tc.asarray(x[~bad])
        result = source.astype(dtype, rounding=rounding, overflow="raise")
        assert result.tobytes() == source.astype(dtype, rounding=rounding).tobytes()
        # Those next to a value that fits are the ones at risk.
        for side in (x[bad & (x > 0)], x[bad & (x <= 0)], x[bad & np.isnan(x)]):
            side = side[np.argsort(np.abs(side))]
            for value in (*side[:2], *side[-1:]):
                with pytest.raises(OverflowError):
                    tc.asarray(value).astype(dtype, rounding=rounding, overflow="raise")


@pytest.mark.parametrize("dtype", SMALL + random_formats(100), ids=str)
@pytest.mark.large(keep_one_in=7)
def test_every_code_and_midpoint(dtype):
    dtype = resolve(dtype)
    codes = np.arange(1 << dtype.bits)
    values = oracle.decode(codes, dtype).astype(np.float64)
    assert_same(from_codes(codes, dtype).astype("float64"), values, codes)
    assert_same(from_codes(codes, dtype).astype("float32"), round_to(values, "float32"), codes)
    for source_type in (np.float32, np.float64):
        x = with_neighbours(rounding_points(dtype), source_type)
        check_all_modes(x, dtype)
        check_refusals(x, dtype)


def test_float64_to_float32():
    codes = np.random.default_rng(0).integers(0, 0x7F7FFFFF, 3000)
    codes = np.concatenate([codes, [0, 1, 2, 0x7FFFFF, 0x800000, 0x3F7FFFFF, 0x7F7FFFFE]])
    low, high = oracle.decode(codes, "float32"), oracle.decode(codes + 1, "float32")
    points = [low, (low + high) / 2, [2.0**128 - 2.0**103, 2.0**128]]
    x = with_neighbours(np.concatenate(points), np.float64)
    check_all_modes(x, tc.float32)
    check_refusals(x, tc.float32)


@pytest.mark.parametrize("source_type", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [tc.float32, tc.float64, tc.int32, tc.uint32], ids=str)
def test_wide_targets_at_their_edges(source_type, dtype):
    points = np.add.outer(
        2.0 ** np.array([0, 22, 23, 24, 31, 32, 52, 53]), [-1.5, -1, -0.5, 0, 0.5]
    )
    x = with_neighbours(points.ravel(), source_type)
    check_all_modes(x, dtype)
    check_refusals(x, dtype)


@pytest.mark.parametrize("source_type", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [tc.int64, tc.uint64], ids=str)
def test_floats_to_64_bit_integers(source_type, dtype):
    points = np.add.outer(2.0 ** np.array([0, 1, 31, 32, 51, 52, 53, 63, 64]), [-0.5, 0, 0.5])
    x = with_neighbours(points.ravel(), source_type)
    for rounding in ROUNDINGS:
        expected = [round_exact(value, dtype, rounding) for value in x.tolist()]
        assert tc.asarray(x).astype(dtype, rounding=rounding).tolist() == expected
    check_refusals(x, dtype)


@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize(
    "dtype", [tc.float64, tc.float32, tc.bfloat16, tc.float8_e8m0fnu, REGISTERED[10]], ids=str
)
@pytest.mark.large(keep_one_in=3)
def test_wide_integers_round_once(source, dtype):
    dtype = resolve(dtype)
    info, mantissa = tc.iinfo(source), tc.finfo(dtype).mantissa_bits
    values = {0, info.min, info.max}
    for power, halves, nudge in itertools.product(
        (24, 30, 31, 53, 54, 62, 63), (-1, 1, 2, 3), (-1, 0, 1)
    ):
        value = 2**power + halves * 2 ** max(power - mantissa - 1, 0) + nudge
        values |= {value, -value}
    values = [value for value in values if info.min <= value <= info.max]
    for rounding in ROUNDINGS:
        expected = [round_exact(value, dtype, rounding) for value in values]
        result = tc.asarray(np.array(values, source)).astype(dtype, rounding=rounding)
        assert_same(result, expected, values, rounding)
        with tc.policy(rounding=rounding):
            assert_same(tc.asarray(values, dtype), expected, values, rounding)


@pytest.mark.parametrize("dtype", [d for d in oracle.FLOATS if d.bits <= 16], ids=str)
def test_defaults_agree_with_ml_dtypes(dtype):
    twin = getattr(ml_dtypes, dtype.name, np.float16)
    codes = np.arange(1 << dtype.bits, dtype="u1" if dtype.bits <= 8 else "u2")
    with np.errstate(all="ignore"):
        assert_same(from_codes(codes, dtype), codes.view(twin).astype(np.float64), codes)
        for source_type in (np.float32, np.float64):
            x = with_neighbours(rounding_points(dtype), source_type)
            x = x if tc.finfo(dtype).has_nan else x[~np.isnan(x)]
            assert_same(tc.asarray(x).astype(dtype), x.astype(twin).astype(np.float64), x)


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("bfloat16", 1, 1 + 2**-7),
        ("float16", -(2.0**-24), -(2.0**-23)),
        ("float8_e4m3fn", 416, 448),
        ("float4_e2m1fn", 0, 0.5),
        ("float8_e8m0fnu", 4, 8),
        ("int4", -2, -3),
        ("int64", 7, 8),
        (REGISTERED[10], 2, 2 + 2**-5),
    ],
    ids=str,
)
@pytest.mark.large(keep_one_in=3)
def test_stochastic_rounding_is_unbiased(source, dtype, low, high):
    dtype, count = resolve(dtype), 1 << 16
    for share in (0, 2**-9, 0.25, 0.875):
        x = tc.asarray(np.full(count, low + share * (high - low), source))
        result = oracle.values_of(x.astype(dtype, rounding="stochastic"))
        assert np.isin(result, [low, high]).all()
        deviation = (count * share * (1 - share)) ** 0.5
        assert abs((result == high).sum() - share * count) <= 7 * deviation


@pytest.mark.parametrize(
    ("source", "dtype", "low", "step"),
    [
        ("int64", "float64", 2**60, 256),
        ("int32", "float32", 2**30, 128),
        ("int8", "float4_e2m1fn", 4, 2),
    ],
)
def test_stochastic_rounding_of_integers(source, dtype, low, step):
    x = tc.asarray(np.full(1 << 14, low + step // 2, source))
    result = oracle.values_of(x.astype(dtype, rounding="stochastic"))
    assert set(result.tolist()) == {low, low + step}
    assert abs((result == low).mean() - 0.5) < 0.03


def test_one_value_is_rounded_at_random_for_each_element():
    out = tc.zeros(1 << 14, "e2m1")
    with tc.policy(rounding="stochastic"):
        out[...] = 1.125
    assert abs(oracle.values_of(out).mean() - 1.125) < 0.012


def test_float64_is_not_rounded_through_float32():
    assert tc.asarray([1 + 2**-8 + 2**-40], "float64").astype("bfloat16").item() == 1.0078125
    assert tc.asarray([1 + 2**-4 + 2**-40], "float64").astype("e4m3fn").item() == 1.125
    assert tc.asarray(1 + 2**-8 + 2**-40, "bfloat16").item() == 1.0078125


def test_e4m3fn_overflow():
    x = tc.asarray([460, 464, 470, np.inf, np.nan])
    assert_same(x.astype("e4m3fn"), [448, 448, np.nan, np.nan, np.nan])
    assert_same(x.astype("e4m3fn", overflow="saturate"), [448, 448, 448, 448, np.nan])


@pytest.mark.parametrize("dtype", [d for d in oracle.FLOATS if tc.finfo(d).has_nan], ids=str)
def test_nan_with_a_low_payload_stays_nan(dtype):
    singles = from_codes([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], "float32")
    doubles = from_codes([0x7FF0000000000001, 0xFFF0000000000001, 2**64 - 1], "float64")
    for source, (rounding, overflow) in itertools.product((singles, doubles), MODES):
        result = source.astype(dtype, rounding=rounding, overflow=overflow)
        assert np.isnan(oracle.values_of(result)).all()


def test_floats_go_to_integers_toward_zero_unless_the_call_says_otherwise():
    x = tc.asarray([9.0, -20.0, 2.7])
    assert x.astype("int4").tolist() == [7, -8, 2]
    with tc.policy(rounding="up"):
        assert (
            x.astype("int4").tolist()
            == tc.asarray([9.0, -20.0, 2.7], "int4").tolist()
            == [7, -8, 2]
        )
    assert x.astype("int4", rounding="nearest_even").tolist() == [7, -8, 3]
