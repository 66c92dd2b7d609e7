"""Casts between every pair of formats, and the arguments of `astype`."""

import numpy as np
import oracle
import pytest
from cast_samples import REGISTERED, resolve, sample_codes
from oracle import assert_same, codes_of, from_codes, round_exact, round_to

import tensorcore as tc

FORMATS = oracle.REAL + [REGISTERED[i] for i in (0, 6, 8, 10, 13)]


def expected_cast(values, dtype, rounding, overflow):
    if dtype is tc.bool:
        return values != 0
    floats = values.dtype.kind == "f"
    if oracle.is_integer(dtype):
        if floats and dtype.bits < 64:
            return round_to(values, dtype, rounding)
        if not floats and overflow == "native":
            return oracle.decode(values.astype(np.uint64) & np.uint64(2**dtype.bits - 1), dtype)
    elif floats or max(map(abs, values.tolist())) < 2**53:
        return round_to(values, dtype, rounding, overflow)
    return [round_exact(value, dtype, rounding, overflow) for value in values.tolist()]


@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_every_pair_at_each_size(source, emulated):
    """Sizes on both sides of where lookup tables and threads start."""
    source = resolve(source)
    codes = sample_codes(source, 1 << source.bits if source.bits <= 8 else 67)
    values = oracle.decode(codes, source)
    small = from_codes(codes, source)
    repeats = 8 * ((0 if emulated else 70_000) // 8 // len(codes) + 1)
    large = from_codes(np.tile(codes, repeats), source)
    for number, dtype in enumerate(map(resolve, FORMATS)):
        other = oracle.ROUNDINGS[(number + source.bits) % 5]
        for rounding, overflow in (("nearest_even", "native"), (other, "saturate")):
            modes = {"rounding": rounding, "overflow": overflow}
            result = small.astype(dtype, **modes)
            assert result.dtype is dtype
            assert_same(result, expected_cast(values, dtype, **modes), values, f"{dtype}, {modes}")
            period = oracle.pack(np.tile(codes_of(result), 8), dtype.bits)
            assert large.astype(dtype, **modes).tobytes() == period * (repeats // 8), (dtype, modes)


@pytest.mark.parametrize("source", oracle.INTEGERS, ids=str)
@pytest.mark.large(keep_one_in=5)
def test_integers_raise_exactly_outside_the_range(source):
    held = tc.iinfo(source)
    for dtype in oracle.INTEGERS:
        info = tc.iinfo(dtype)
        for value in (info.min - 1, info.min, info.max, info.max + 1, held.min, held.max):
            if not held.min <= value <= held.max:
                continue
            x = tc.asarray([value], source)
            if info.min <= value <= info.max:
                assert x.astype(dtype, overflow="raise").tolist() == [value]
            else:
                with pytest.raises(
                    OverflowError, match=f"^{value} at index 0 does not fit {dtype}$"
                ):
                    x.astype(dtype, overflow="raise")


@pytest.mark.parametrize("source", ["float32", "float64", "bfloat16", "float8_e5m2", "int16"])
@pytest.mark.parametrize(
    "shape", [(3, 5), (70, 90), pytest.param((700, 300), marks=pytest.mark.large)]
)
def test_raise_names_the_first_overflow_and_writes_nothing(source, shape):
    x = tc.zeros(shape[::-1], source).T
    x[-1, 0], x[1, -2], x[1, -1] = 2048, -1024, 4096
    out = tc.asarray(np.ones(shape), "e4m3fn")
    message = rf"^-1024(\.0)? at index \(1, {shape[1] - 2}\) does not fit float8_e4m3fn$"
    with pytest.raises(OverflowError, match=message):
        x.astype("e4m3fn", overflow="raise", out=out)
    assert (oracle.values_of(out) == 1).all()


def test_any_nonzero_byte_of_a_bool_is_true():
    flags = tc.frombuffer(bytes([0, 1, 2, 255]), "bool")
    for dtype in ("uint8", "int4", "float32", "int64", "float64"):
        assert flags.astype(dtype).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("source", oracle.COMPLEX, ids=str)
def test_complex_formats(source):
    values = [1.5 - 2j, 0j, 0.25j, -3 + 0j]
    x = tc.asarray(values, source)
    for dtype in oracle.COMPLEX:
        assert x.astype(dtype).tolist() == values
    assert x.astype("bool").tolist() == [True, False, True, True]
    assert tc.asarray([-3, 2], "int3").astype(source).tolist() == [-3 + 0j, 2 + 0j]
    with pytest.raises(TypeError, match="imaginary"):
        x.astype("float32")


def test_complex_parts_round_once_in_the_mode():
    x = tc.asarray([complex(1 + 2**-8 + 2**-40, 1e5)], "complex128")
    assert x.astype("bcomplex32").item() == complex(1.0078125, 99840)
    assert x.astype("complex32", rounding="down").item() == complex(1 + 2**-8, 65504)
    with pytest.raises(OverflowError, match=r"100000.0 at index \(0, 1\) does not fit float16"):
        x.astype("complex32", overflow="raise")


def test_lanes_are_cast_one_by_one():
    x = tc.asarray([[1.5, -9, 3], [0, 7.9, 100]], "float32x3")
    assert x.astype("int4x3").tolist() == [[1, -8, 3], [0, 7, 7]]
    with pytest.raises(TypeError, match="int4x3"):
        x.astype("int4")


@pytest.mark.cpu_only
def test_copy_and_out():
    x = tc.asarray([1.0, np.inf])
    assert x.astype("float32", copy=False) is x
    assert not np.shares_memory(x.astype("float32").numpy(), x.numpy())
    clamped = x.astype("float32", copy=False, overflow="saturate")
    assert (clamped.tolist(), x.tolist()) == ([1, tc.finfo("float32").max], [1, np.inf])
    out = tc.empty(2, "bfloat16")
    assert x.astype("bfloat16", out=out) is out
    assert out.tolist() == [1, np.inf]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"rounding": "nearest"}, ValueError, "nearest_even"),
        ({"overflow": "wrap"}, ValueError, "saturate"),
        ({"rng": 3}, TypeError, "rng"),
        ({"out": np.zeros(2, "f2")}, TypeError, "out must be a tensor"),
        ({"out": tc.zeros(2, "float32")}, TypeError, "float32"),
        ({"out": tc.zeros((1, 2), "float16")}, ValueError, "shape"),
        ({"out": tc.frombuffer(bytes(4), "float16")}, ValueError, "read-only"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        tc.zeros(2).astype("float16", **arguments)


def test_the_policy_gives_the_modes_of_casts_asarray_and_assignment():
    wide, out = np.array([1.01, 1000]), tc.zeros(2, "e4m3fn")
    with tc.policy(rounding="up", overflow="saturate"):
        out[:] = wide
        results = [out, tc.asarray(wide, "e4m3fn"), tc.asarray(wide).astype("e4m3fn")]
        assert tc.asarray(wide).astype("e4m3fn", rounding="down").tolist() == [1, 448]
    assert [result.tolist() for result in results] == [[1.125, 448]] * 3
