"""What a cast must give, worked out from a format's fields with none of the library's kernels.

`round_to` takes float64 arrays and is fast. `round_exact` takes one integer or fraction.
`values_of` and `from_codes` go between tensors and NumPy without a cast.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np

import tensorcore as tc

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down")

# Built-in formats only, whatever other tests have registered.
BUILT_IN = [d for d in tc.dtypes() if d.code < 128]
FLOATS = [d for d in BUILT_IN if "float" in d.name]
INTEGERS = [d for d in BUILT_IN if "int" in d.name]
COMPLEX = [d for d in BUILT_IN if "complex" in d.name]
REAL = [tc.bool, *INTEGERS, *FLOATS]


def is_integer(dtype):
    return tc.dtype(dtype).code in (0, 1)


def pack(codes, bits):
    """Codes of up to 64 bits as bytes, low bits first."""
    words = np.ascontiguousarray(codes, "<u8").reshape(-1, 1).view(np.uint8)
    if bits % 8 == 0:
        return words[:, : bits // 8].tobytes()
    digits = np.unpackbits(words, axis=1, count=bits, bitorder="little")
    return np.packbits(digits, bitorder="little").tobytes()


def unpack(data, bits, count):
    if bits % 8 == 0:
        return np.frombuffer(data, f"<u{bits // 8}", count).astype(np.uint64)
    digits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    return digits.reshape(count, bits) @ (1 << np.arange(bits, dtype=np.uint64))


def from_codes(codes, dtype):
    """A writable tensor with these bit patterns."""
    codes, dtype = np.asarray(codes, np.uint64), tc.dtype(dtype)
    tensor = tc.frombuffer(bytearray(pack(codes, dtype.bits)), dtype, shape=codes.shape)
    return tensor.to_device(tc.current_policy().device)


def codes_of(tensor):
    """The bit pattern of each value. Lanes become a last axis."""
    shape = tensor.shape + (tensor.dtype.lanes,) * (tensor.dtype.lanes > 1)
    return unpack(tensor.tobytes(), tensor.dtype.bits, math.prod(shape)).reshape(shape)


def decode(codes, dtype):
    """The values of these codes: float64, or int64 or uint64 for an integer format or bool."""
    codes, dtype = np.asarray(codes, np.uint64), tc.dtype(dtype).scalar
    if dtype.code == 0:
        return (codes.astype(np.int64) << 64 - dtype.bits) >> 64 - dtype.bits
    if dtype.code == 1 or dtype is tc.bool:
        return codes
    if dtype.bits <= 16:
        return _table(dtype)[codes]
    with np.errstate(invalid="ignore"):
        return codes.astype(f"u{dtype.bits // 8}").view(dtype.name).astype(np.float64)


def values_of(tensor):
    return decode(codes_of(tensor), tensor.dtype)


@cache
def _table(dtype):
    info = tc.finfo(dtype)
    exponent, fraction = np.divmod(np.arange(1 << info.bits - info.signed), 1 << info.mantissa_bits)
    normal = (exponent > 0) | (dtype is tc.float8_e8m0fnu)
    values = np.ldexp(normal + fraction / 2**info.mantissa_bits, exponent + ~normal - info.bias)
    if info.specials == "ieee":
        top = exponent == exponent[-1]
        values[top] = np.where(fraction[top] == 0, np.inf, np.nan)
    if info.specials == "fn":
        values[-1] = np.nan
    negatives = -values
    if info.specials == "fnuz":
        negatives[0] = np.nan
    return np.concatenate([values, negatives]) if info.signed else values


def _goes_away(rest, odd, negative, rounding):
    """Whether a magnitude that lies `rest` of a step past a value rounds to the next one."""
    if rounding == "nearest_even":
        return (rest > 0.5) | ((rest == 0.5) & odd)
    if rounding == "nearest_away":
        return rest >= 0.5
    return (rest > 0) & {"toward_zero": False, "up": ~negative, "down": negative}[rounding]


def _lowest_exponent(dtype):
    return (dtype is not tc.float8_e8m0fnu) - tc.finfo(dtype).bias


def _ties(dtype, rounding):
    # e8m0 breaks ties upward, as ml_dtypes does.
    away = dtype is tc.float8_e8m0fnu and rounding == "nearest_even"
    return "nearest_away" if away else rounding


def _unbounded(x, dtype, rounding):
    """The magnitudes of `x`, rounded as if the format's range had no top."""
    with np.errstate(all="ignore"):
        binade, step = 0, 1.0
        if not is_integer(dtype):
            info, lowest = tc.finfo(dtype), _lowest_exponent(dtype)
            exponent = np.maximum(np.frexp(np.abs(x))[1] - 1, lowest)
            step = np.ldexp(1.0, exponent - info.mantissa_bits)
            # With no mantissa, the last bit of a code is the exponent's.
            binade = exponent - lowest if info.mantissa_bits == 0 else 0
        whole = np.floor(np.abs(x) / step)
        rest = (np.abs(x) - whole * step) / step
        rest = np.where((rest == 0) & (whole * step != np.abs(x)), 2.0**-60, rest)  # underflow
        away = _goes_away(rest, (whole + binade) % 2 == 1, np.signbit(x), _ties(dtype, rounding))
        return np.where(np.isfinite(x), (whole + away) * step, np.abs(x))


def _outside_unsigned(x, dtype):
    if tc.finfo(dtype).signed:
        return np.zeros(np.shape(x), bool)
    return x <= 0 if dtype is tc.float8_e8m0fnu else x < 0


def _limited(x, magnitude, dtype, rounding, overflow):
    """Gives rounded magnitudes the sign of `x`, and deals with what the format lacks."""
    info, negative = tc.finfo(dtype), np.signbit(x)
    nan = np.nan if info.has_nan else 0.0
    beyond = np.inf if info.has_infinity else np.nan if info.has_nan else info.max
    stops = {"toward_zero": True, "up": negative, "down": ~negative}.get(rounding, False)
    stops = (stops & np.isfinite(x)) | (overflow == "saturate")
    result = np.where(magnitude > info.max, np.where(stops, info.max, beyond), magnitude)
    if info.signed:
        result = np.where(negative & ((result != 0) | (info.specials != "fnuz")), -result, result)
    else:
        below = info.min if overflow == "saturate" else nan
        result = np.where(_outside_unsigned(x, dtype), below, np.maximum(result, info.min))
    return np.where(np.isnan(x), nan, result)


def round_to(values, dtype, rounding="nearest_even", overflow="native"):
    """Float64 values cast to a float format, or an integer one of up to 32 bits, as float64."""
    x, dtype = np.asarray(values, np.float64), tc.dtype(dtype).scalar
    magnitude = _unbounded(x, dtype, rounding)
    if not is_integer(dtype):
        return _limited(x, magnitude, dtype, rounding, overflow)
    info = tc.iinfo(dtype)
    return np.where(np.isnan(x), 0, np.clip(np.copysign(magnitude, x), info.min, info.max)) + 0.0


def misfits(values, dtype, rounding="nearest_even"):
    """Where `overflow="raise"` must refuse these float64 values."""
    x, dtype = np.asarray(values, np.float64), tc.dtype(dtype).scalar
    magnitude = _unbounded(x, dtype, rounding)
    if is_integer(dtype):
        whole, info = np.copysign(magnitude, x), tc.iinfo(dtype)
        return ~((whole >= info.min) & (whole < float(info.max + 1)))
    info = tc.finfo(dtype)
    too_large = (magnitude > info.max) & ~(np.isinf(x) & info.has_infinity)
    return too_large | _outside_unsigned(x, dtype) | (np.isnan(x) & (not info.has_nan))


def round_exact(value, dtype, rounding="nearest_even", overflow="native"):
    """One Python number or `Fraction` cast to a real format. An `int` wraps as a cast would."""
    dtype = tc.dtype(dtype).scalar
    if dtype is tc.bool:
        return value != 0
    if is_integer(dtype):
        return _exact_integer(value, tc.iinfo(dtype), rounding, overflow)
    if isinstance(value, float) or value == 0:
        return float(round_to(float(value), dtype, rounding, overflow))
    info, size, lowest = tc.finfo(dtype), abs(Fraction(value)), _lowest_exponent(dtype)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent = max(exponent - (size < Fraction(2) ** exponent), lowest)
    step = Fraction(2) ** (exponent - info.mantissa_bits)
    whole, rest = divmod(size / step, 1)
    odd = (whole + ((exponent - lowest) << info.mantissa_bits)) % 2 == 1
    size = (whole + bool(_goes_away(rest, odd, np.bool(value < 0), _ties(dtype, rounding)))) * step
    magnitude = np.float64(size if size <= info.max else np.inf)
    return float(_limited(np.float64(-1 if value < 0 else 1), magnitude, dtype, rounding, overflow))


def _exact_integer(value, info, rounding, overflow):
    if isinstance(value, int) and overflow == "native":
        return (value - info.min) % 2**info.bits + info.min
    if value != value:
        return 0
    value = Fraction(min(max(value, info.min), info.max))
    whole, rest = divmod(abs(value), 1)
    whole += bool(_goes_away(rest, whole % 2 == 1, np.bool(value < 0), rounding))
    return -whole if value < 0 else whole


def assert_same(actual, expected, inputs=None, note=""):
    """Equal values and signs of zero, with NaN equal to NaN. `actual` may be a tensor."""
    actual = values_of(actual) if isinstance(actual, tc.Tensor) else np.asarray(actual)
    expected = np.asarray(expected, None if actual.dtype.kind == "f" else actual.dtype)
    assert actual.shape == expected.shape, f"{note}: shape {actual.shape}, not {expected.shape}"
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = ~(same | (np.isnan(actual) & np.isnan(expected)))
    if wrong.any():
        given = "" if inputs is None else f" from {np.asarray(inputs)[wrong][:4].tolist()}"
        raise AssertionError(
            f"{note}: {wrong.sum()} of {wrong.size} differ, first at {np.argwhere(wrong)[0]}: "
            f"{actual[wrong][:4].tolist()}{given}, not {expected[wrong][:4].tolist()}"
        )
