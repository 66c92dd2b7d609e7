"""The Array API's questions about formats."""

from collections.abc import Callable
from functools import reduce

import numpy

from tensorcore._core.encoded import Encoded
from tensorcore._dtypes import limits
from tensorcore._dtypes.catalog import INT_CODE, UINT_CODE
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.promotion import promote, promote_python
from tensorcore._dtypes.registry import dtype as as_dtype

_KINDS: dict[str, Callable[[DType], bool]] = {
    "bool": limits.is_bool,
    "signed integer": lambda format: format.code == INT_CODE,
    "unsigned integer": lambda format: format.code == UINT_CODE,
    "integral": limits.is_integer,
    "real floating": limits.is_float,
    "complex floating": limits.is_complex,
    "numeric": lambda format: not limits.is_bool(format),
}


def _format_of(value: object) -> DType:
    return as_dtype("float32") if isinstance(value, Encoded) else limits.dtype_of(value)


def _is_exact(format: DType) -> bool:
    return limits.is_integer(format) or limits.is_bool(format)


def result_type(*arrays_and_dtypes: object) -> DType:
    """The format of an operation on these tensors, formats and Python numbers, in any order."""
    numbers, formats = [], []
    for value in arrays_and_dtypes:
        if isinstance(value, int | float | complex) and not isinstance(value, numpy.generic):
            numbers.append(value)
        else:
            formats.append(_format_of(value))
    if not formats:
        raise ValueError("result_type needs at least one tensor or dtype")
    # Pairwise promotion is not associative. From the widest float down, nothing widens needlessly.
    formats.sort(key=lambda format: (_is_exact(format), -format.bits, format.key))
    return reduce(promote_python, numbers, reduce(promote, formats))


def can_cast(from_: object, to: object, /) -> bool:
    """Whether `to` has every finite value of a format, or of a tensor's, and its NaN and infinity.

    Bools, integers and floats are kinds apart, as in the Array API; complex takes floats.
    """
    source, target = _format_of(from_), as_dtype(to)
    if source.lanes != target.lanes:
        return False
    if limits.is_integer(source) and limits.is_integer(target):
        narrow, wide = limits.iinfo(source), limits.iinfo(target)
        return wide.min <= narrow.min and narrow.max <= wide.max
    if _is_exact(source) or _is_exact(target):
        return source is target
    if limits.is_complex(source) and not limits.is_complex(target):
        return False
    inner, outer = limits.finfo(source), limits.finfo(target)
    return inner == outer or (
        inner.mantissa_bits <= outer.mantissa_bits
        and outer.min <= inner.min
        and inner.max <= outer.max
        and inner.smallest_subnormal >= outer.smallest_subnormal
        and inner.has_nan <= outer.has_nan
        and inner.has_infinity <= outer.has_infinity
    )


def isdtype(dtype: object, kind: object) -> bool:
    """Whether a format is the given one, of a kind like "real floating", or any of a tuple."""
    format = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any([isdtype(format, one) for one in kind])
    if isinstance(kind, str) and kind.lower() in _KINDS:
        return _KINDS[kind.lower()](format)
    try:
        return format is as_dtype(kind)
    except ValueError as error:
        raise ValueError(f"{kind!r} is no dtype, nor one of: {', '.join(_KINDS)}") from error
