"""Evenly spaced values, computed in 64 bits a tile at a time and rounded once."""

import math
from operator import index
from typing import Any, TypeVar

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import default_dtype
from tensorcore._core.views import split_parts, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import iinfo, is_bool, is_complex, is_integer
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import assign, operand
from tensorcore._ops.random.generators import fill_integer_range, fill_real_range

_A = TypeVar("_A", bound=Array)
_WIDE_INTEGERS = (iinfo("int64"), iinfo("uint64"))
_WORD = (1 << 64) - 1


def python_number(name: str, value: object) -> Any:
    """A Python, NumPy or 0-d tensor number as a Python one."""
    if type(value) in (int, float, complex):
        return value
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) != 0:
        raise TypeError(f"{name} is a number, not {type(value).__name__}")
    if hasattr(value, "dtype"):
        return to_scalar(operand(value))
    return int(value) if isinstance(value, int) else float(value)


def _part(array: _A, which: int) -> _A:
    return subview(split_parts(array), (..., which)) if is_complex(array.dtype) else array


def _in_every_lane(values: _A, dtype: DType) -> _A:
    if dtype.lanes == 1:
        return values
    return assign(allocate_shaped(type(values), dtype, values.shape, values.device), values)


def _scale(a: float, b: float) -> float:
    """What to divide by, so that a difference times an index cannot overflow."""
    return 2.0**64 if max(abs(a), abs(b)) > 2.0**900 else 1.0


def _length(start: float, stop: float, step: float) -> int:
    if step == 0:
        raise ValueError("arange's step cannot be zero")
    if all(isinstance(value, int) for value in (start, stop, step)):
        return max(int(-((start - stop) // step)), 0)
    span = stop - start
    steps = span / step if math.isfinite(span) else stop / step - start / step
    if not all(map(math.isfinite, (start, stop, step, max(steps, 0)))):
        raise ValueError(f"arange({start}, {stop}, {step}) has no finite length")
    # The quotient can underflow to zero.
    return max(math.ceil(steps), 1) if span and (span > 0) == (step > 0) else 0


def _check_fit(ends: tuple[int, int], dtype: DType) -> None:
    lowest, highest = (0, 1) if is_bool(dtype) else iinfo(dtype)[2:]
    for end in ends:
        if not lowest <= end <= highest:
            raise OverflowError(f"arange reaches {end}, outside {dtype} ({lowest} to {highest})")


@in_default_float_mode
def arange(
    cls: type[_A], start: Any, stop: Any, step: Any, dtype: DType | None, device: Device
) -> _A:
    if stop is None:
        start, stop = 0, start
    start, stop, step = map(python_number, ("start", "stop", "step"), (start, stop, step))
    if any(isinstance(value, complex) for value in (start, stop, step)):
        raise TypeError("arange takes real numbers; linspace takes complex ones")
    dtype = dtype or default_dtype(device, isinstance(start + stop + step, int))
    length = _length(start, stop, step)
    ends = start, start + (length - 1) * step
    whole = isinstance(start + step, int)
    if whole and length and (is_integer(dtype) or is_bool(dtype)):
        _check_fit(ends, dtype)
    out = allocate_shaped(cls, dtype.scalar, length, device, is_complex(dtype))
    wide = [info.dtype for info in _WIDE_INTEGERS if info.min <= min(ends) <= max(ends) <= info.max]
    # Doubles hold smaller integers exactly, and convert to floats faster.
    if whole and wide and (is_integer(dtype) or max(map(abs, ends)) >> 52):
        fill_integer_range(_part(out, 0), wide[0], start & _WORD, step & _WORD)
    else:
        scale = _scale(start, stop)
        fill_real_range(_part(out, 0), start, step / scale, 1, scale, None, "toward_zero")
    return _in_every_lane(out, dtype)


@in_default_float_mode
def linspace(
    cls: type[_A],
    start: Any,
    stop: Any,
    num: int,
    endpoint: bool,
    dtype: DType | None,
    device: Device,
) -> _A:
    start, stop, num = python_number("start", start), python_number("stop", stop), index(num)
    if num < 0:
        raise ValueError(f"linspace cannot make {num} values")
    has_imaginary = isinstance(start, complex) or isinstance(stop, complex)
    if dtype is None:
        dtype = default_dtype(device)
        if has_imaginary:
            dtype = as_dtype("complex128" if dtype.bits == 64 else "complex64")
    elif has_imaginary and not is_complex(dtype):
        raise TypeError(f"linspace between complex numbers needs a complex format, not {dtype}")
    parts = [(float(start.real), float(stop.real)), (float(start.imag), float(stop.imag))]
    if not all(math.isfinite(end) for ends in parts for end in ends):
        raise ValueError(f"linspace needs finite ends, not {start} and {stop}")
    out = allocate_shaped(cls, dtype.scalar, num, device)
    steps = max(num - bool(endpoint), 1)
    for which, (first, last) in enumerate(parts[: 1 + is_complex(dtype)]):
        scale = _scale(first, last)
        end = last if endpoint and num > 1 else None
        span = last / scale - first / scale
        fill_real_range(_part(out, which), first, span, steps, scale, end, "down")
    return _in_every_lane(out, dtype)
