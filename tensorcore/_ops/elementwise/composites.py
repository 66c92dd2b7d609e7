"""The elementwise functions that need more than one kernel call, or none."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.symbolic import Symbolic
from tensorcore._core.views import split_lanes, split_parts, subview
from tensorcore._dtypes import limits
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import Elementwise, where
from tensorcore._ops.elementwise.functions import maximum, minimum, negative, positive
from tensorcore._ops.exchange import importing

if TYPE_CHECKING:
    from tensorcore import Tensor

_clip = Elementwise("clip", "", "integer float")
_replace_nan = Elementwise("replace_nan", "", "float")
_replace_infinities = Elementwise("replace_infinities", "", "float")


def _beside(x: object, out: object) -> Any:
    return _operand_or_symbol(x, importing.device_among((out,)))


def _deliver(result: Tensor, out: Array | None) -> Tensor:
    if out is None:
        return result
    return where(True, result, result, out=out)


def _operand_or_symbol(x: object, device: Device | None) -> Any:
    return x if isinstance(x, Symbolic) else importing.operand(x, device)


def _still_encoded(x: object, device: Device | None) -> tuple[Any, DType]:
    """An operand and its format. A quantized tensor stays so, to be decoded in chunks."""
    if isinstance(x, Encoded):
        return x, as_dtype("float32")
    array = _operand_or_symbol(x, device)
    return array, array.dtype


def _as_bound(bound: Any, format: DType, device: Device) -> Any:
    """An array bound in the format of x. Rounding it first changes no result, as it keeps order."""
    if bound is None or type(bound) in (bool, int, float):
        return bound
    array = _operand_or_symbol(bound, device)
    own = format.with_lanes(array.dtype.lanes)
    if array.dtype is own or (limits.is_float(array.dtype) and not limits.is_float(own)):
        return array
    is_unbounded = (
        limits.is_float(own) and limits.finfo(own).has_infinity and limits.finfo(own).min < 0
    )
    overflow = "native" if is_unbounded else "saturate"
    return array.astype(own, rounding="nearest_even", overflow=overflow)


def clip(x: object, /, min: Any = None, max: Any = None, *, out: Array | None = None) -> Tensor:
    """x, kept between the bounds that are given. NaN in any of the three gives NaN.

    The result has the format of x, unless x holds integers and a bound is a float.
    """
    array, format = _still_encoded(x, importing.device_among((min, max, out)))
    if not (limits.is_integer(format) or limits.is_float(format)):
        raise TypeError(f"clip is not defined for {format}")
    min, max = (_as_bound(bound, format, array.device) for bound in (min, max))
    if limits.is_integer(format):
        # An integer bound that no value can reach is no error.
        info = limits.iinfo(array)
        min = builtins.max(min, info.min) if isinstance(min, int) else min
        max = builtins.min(max, info.max) if isinstance(max, int) else max
    if min is None:
        return positive(array, out=out) if max is None else minimum(array, max, out=out)
    return maximum(array, min, out=out) if max is None else _clip(array, min, max, out=out)


@in_default_float_mode
def nan_to_num(
    x: object,
    /,
    *,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    out: Array | None = None,
) -> Tensor:
    """x with numbers in place of NaN and the infinities: by default 0 and the format's extremes."""
    array, format = _still_encoded(x, importing.device_among((out,)))
    if limits.is_complex(format):
        result = copied(array)
        parts = split_parts(split_lanes(result))
        nan_to_num(parts, nan=nan, posinf=posinf, neginf=neginf, out=parts)
        return _deliver(result, out)
    if not limits.is_float(format):
        return _deliver(array.copy(), out)
    info = limits.finfo(format)
    if info.has_infinity:
        highest = info.max if posinf is None else float(posinf)
        lowest = info.min if neginf is None else float(neginf)
        array = out = _replace_infinities(array, highest, lowest, out=out)
    # In a format with no zero, 0 would turn back into NaN.
    return _replace_nan(array, float(nan) or builtins.max(float(nan), info.min), out=out)


def _part(array: Any, which: int) -> Any:
    part = subview(split_parts(split_lanes(array)), (..., which))
    return importing.as_array(type(array), part, part.dtype.with_lanes(array.dtype.lanes))


def real(x: object, /, *, out: Array | None = None) -> Tensor:
    """The real part: a view, if the format has one lane."""
    array = _beside(x, out)
    return _deliver(_part(array, 0) if limits.is_complex(array.dtype) else array, out)


def imag(x: object, /, *, out: Array | None = None) -> Tensor:
    """The imaginary part: a view, if the format is complex and has one lane."""
    array = importing.operand(x, importing.device_among((out,)))
    if limits.is_complex(array.dtype):
        return _deliver(_part(array, 1), out)
    format = array.dtype
    if limits.is_float(format) and limits.finfo(format).min > 0:
        format = as_dtype("float32").with_lanes(format.lanes)  # its own has no zero
    return _deliver(allocate_shaped(type(array), format, array.shape, array.device, True), out)


def conj(x: object, /, *, out: Array | None = None) -> Tensor:
    """The complex conjugate."""
    result = _beside(x, out).copy()
    if limits.is_complex(result.dtype):
        imaginary = _part(split_lanes(result), 1)
        negative(imaginary, out=imaginary)
    return _deliver(result, out)
