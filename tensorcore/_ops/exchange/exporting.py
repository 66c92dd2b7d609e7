"""Arrays as NumPy arrays, Python values and bytes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import numpy_view, packed_bytes
from tensorcore._core.views import reinterpreted, split_lanes
from tensorcore._dtypes import limits
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.registry import dtype, numpy_twin
from tensorcore._ops.cast.convert import converted, copied
from tensorcore._ops.cast.transfers import on_host
from tensorcore._ops.devices import host_can_read

_LISTED_AT_ONCE = 1 << 20


@cache
def native_dtype(format: DType) -> DType:
    """The narrowest of NumPy's own types, float16 aside, that holds a scalar format exactly."""
    if limits.is_integer(format):
        return dtype(f"{'int' if limits.iinfo(format).min else 'uint'}{max(format.bits, 8)}")
    if limits.is_float(format):
        return dtype("float32" if limits.holds(dtype("float32"), format) else "float64")
    return dtype("complex64") if limits.is_complex(format) and format.bits < 64 else format


def is_numpy_type(format: DType) -> bool:
    return native_dtype(format) is format or format.name == "float16"


def to_native(array: Array) -> numpy.ndarray[Any, Any]:
    """The values in `native_dtype`, shared if they have it. Lanes become a last axis."""
    array = split_lanes(on_host(array))
    native = native_dtype(array.dtype)
    array = array if native is array.dtype else converted(array, native)
    return numpy_view(array, numpy.dtype(native.name))


def to_numpy(array: Array, copy: bool | None = None) -> numpy.ndarray[Any, Any]:
    if not host_can_read(array.device):
        if copy is not None and not copy:
            raise ValueError(f"copy=False, but NumPy cannot share memory on {array.device}")
        array, copy = on_host(array), None
    array = split_lanes(array)
    twin = numpy_twin(array.dtype)
    if twin is not None and array.dtype.bits % 8 == 0:
        return numpy_view(copied(array) if copy else array, twin)
    if copy is not None and not copy:
        raise ValueError(f"copy=False, but NumPy has no packed {array.dtype}")
    if twin is None:
        return to_native(array)
    codes = reinterpreted(array, dtype(f"uint{array.dtype.bits}"))
    return numpy_view(converted(codes, dtype("uint8")), twin)


@in_default_float_mode
def to_array(array: Array, wanted: Any, copy: bool | None) -> numpy.ndarray[Any, Any]:
    """`__array__`."""
    values = to_numpy(array, copy)
    if wanted is None or values.dtype == wanted:
        return values
    if copy is not None and not copy:
        raise ValueError(f"copy=False, but {array.dtype} needs a copy to become {wanted}")
    return to_native(array).astype(wanted)


@in_default_float_mode
def to_list(array: Array) -> Any:
    return _listed(to_native(array))


def _listed(values: numpy.ndarray[Any, Any]) -> Any:
    """In chunks, since NumPy does not check for Ctrl-C."""
    if values.size <= _LISTED_AT_ONCE:
        return values.tolist()
    rows = _LISTED_AT_ONCE * len(values) // values.size
    if rows == 0:
        return [_listed(row) for row in values]
    items: list[Any] = [None] * len(values)
    for start in range(0, len(values), rows):
        items[start : start + rows] = values[start : start + rows].tolist()
    return items


@in_default_float_mode
def apply_to_scalar(function: Callable[..., Any], array: Array, *arguments: object) -> Any:
    return function(to_scalar(array), *arguments)


@in_default_float_mode
def to_scalar(array: Array) -> Any:
    if array.size * array.dtype.lanes != 1:
        raise TypeError(
            f"only a tensor of one value becomes a Python number, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return to_native(array).item()


def to_bytes(array: Array) -> memoryview:
    """The packed elements, shared if they are exactly these bytes."""
    array = on_host(array)
    view = packed_bytes(array)
    return view if view is not None else to_bytes(copied(array))


def to_buffer(array: Array, with_format: bool) -> numpy.ndarray[Any, Any]:
    """What the buffer protocol exports: NumPy's own types, to a consumer that reads the format."""
    if not host_can_read(array.device):
        raise BufferError(f"the buffer protocol cannot share memory on {array.device}")
    array = split_lanes(array)
    # NumPy would read any stand-in format as the values.
    if not is_numpy_type(array.dtype):
        raise BufferError(
            f"the buffer protocol has no format for {array.dtype}; "
            "use tobytes(), or view the tensor as uint8"
        )
    # torch.asarray asks in this way, and reads the bytes as float32.
    if not with_format:
        raise BufferError(
            "a tensor gives no buffer without its format; use tobytes(), or memoryview(tensor)"
        )
    return to_numpy(array)
