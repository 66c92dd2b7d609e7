"""The kind and the limits of a format, derived from its record."""

from functools import cache
from math import ldexp
from typing import NamedTuple

from tensorcore._dtypes import catalog
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.registry import dtype


class FloatInfo(NamedTuple):
    """The limits of a float format. `min` is its lowest finite value."""

    dtype: DType
    bits: int
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    signed: bool
    max: float
    min: float
    eps: float
    smallest_normal: float
    smallest_subnormal: float
    has_infinity: bool
    has_nan: bool


class IntInfo(NamedTuple):
    """The limits of an integer format."""

    dtype: DType
    bits: int
    min: int
    max: int


def is_bool(format: DType) -> bool:
    return format.code == catalog.BOOL_CODE


def is_integer(format: DType) -> bool:
    return format.code in (catalog.INT_CODE, catalog.UINT_CODE)


def is_float(format: DType) -> bool:
    return format._definition is not None


def is_complex(format: DType) -> bool:
    return format.scalar.name in catalog.COMPLEX


def dtype_of(spec: object) -> DType:
    """Like `dtype`, but also takes an array and gives its format."""
    # NumPy's scalar types have the attribute too, unbound.
    return dtype(spec if isinstance(spec, type) else getattr(spec, "dtype", spec))


def finfo(type: object, /) -> FloatInfo:
    """The limits of a float format, or of a tensor's. A complex format gives those of its parts."""
    return _float_info(dtype_of(type).scalar)


def iinfo(type: object, /) -> IntInfo:
    """The limits of an integer format, or of a tensor's."""
    format = dtype_of(type).scalar
    if not is_integer(format):
        raise ValueError(f"iinfo takes an integer format, not {format}")
    lowest = -(1 << format.bits - 1) if format.code == catalog.INT_CODE else 0
    return IntInfo(format, format.bits, lowest, lowest + (1 << format.bits) - 1)


@cache
@in_default_float_mode
def _float_info(format: DType) -> FloatInfo:
    if is_complex(format):
        format = dtype(catalog.COMPLEX[format.name][1])
    if format._definition is None:
        raise ValueError(f"finfo takes a float format, not {format}")
    exponent_bits, mantissa_bits, bias, specials, signed, has_zero = format._definition

    def value(code: int) -> float:
        exponent, fraction = divmod(code, 1 << mantissa_bits)
        if exponent == 0 and has_zero:
            return ldexp(fraction, 1 - bias - mantissa_bits)
        return ldexp(fraction + (1 << mantissa_bits), exponent - bias - mantissa_bits)

    reserved = {"ieee": 1 << mantissa_bits, "fn": 1}.get(specials, 0)
    largest = value((1 << exponent_bits + mantissa_bits) - 1 - reserved)
    return FloatInfo(
        format,
        format.bits,
        exponent_bits,
        mantissa_bits,
        bias,
        specials,
        signed,
        max=largest,
        min=-largest if signed else value(0),
        eps=ldexp(1, -mantissa_bits),
        smallest_normal=value(has_zero << mantissa_bits),
        smallest_subnormal=value(has_zero),
        has_infinity=specials == "ieee",
        has_nan=specials != "finite",
    )


@cache
@in_default_float_mode
def holds(wide: DType, narrow: DType) -> bool:
    """Whether a signed IEEE format has every value of a real scalar format."""
    outer = finfo(wide)
    if is_float(narrow):
        inner = finfo(narrow)
        return (
            inner.mantissa_bits <= outer.mantissa_bits
            and inner.max <= outer.max
            and inner.smallest_subnormal >= outer.smallest_subnormal
        )
    return is_bool(narrow) or iinfo(narrow).max <= 2 << outer.mantissa_bits
