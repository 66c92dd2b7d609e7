"""Arrays as NumPy arrays, Python values, bytes and text."""

from functools import cache
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import numpy_view, packed_bytes
from tensorcore._core.views import reinterpreted, split_lanes, subview
from tensorcore._dtypes import limits
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype, numpy_twin
from tensorcore._ops.cast import converted, copied
from tensorcore._ops.devices import on_gpu
from tensorcore._ops.transfers import on_host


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
    if on_gpu(array.device):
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


def to_buffer(array: Array, with_format: bool = True) -> numpy.ndarray[Any, Any] | memoryview:
    """What the buffer protocol exports: NumPy's own types, or bytes if no format is wanted."""
    if on_gpu(array.device):
        raise BufferError(f"the buffer protocol cannot share memory on {array.device}")
    array = split_lanes(array)
    if is_numpy_type(array.dtype):
        return to_numpy(array)
    # NumPy would read any stand-in format as the values.
    if with_format:
        raise BufferError(
            f"the buffer protocol has no format for {array.dtype}; "
            "use tobytes(), or view the tensor as uint8"
        )
    view = packed_bytes(array)
    if view is None:
        raise BufferError(f"this view of {array.dtype} is no plain run of bytes; use tobytes()")
    return view


def _edges(array: Array, kept: int, axis: int = 0) -> numpy.ndarray[Any, Any]:
    """The corners that NumPy prints of a large array, and one more item to stand for the rest."""
    for long_axis in range(axis, array.ndim):
        if array.shape[long_axis] > 2 * kept:
            before = (slice(None),) * long_axis
            ends = (slice(None, kept + 1), slice(array.shape[long_axis] - kept, None))
            parts = [_edges(subview(array, (*before, end)), kept, long_axis + 1) for end in ends]
            return numpy.concatenate(parts, axis=long_axis)
    return to_native(array)


def to_text(array: Array) -> str:
    options = numpy.get_printoptions()
    scalars = split_lanes(array)
    abridged = scalars.size > options["threshold"]
    values = _edges(scalars, options["edgeitems"]) if abridged else to_native(scalars)
    prefix = f"{type(array).__name__}("
    threshold = 0 if abridged else None
    body = numpy.array2string(values, separator=", ", prefix=prefix, threshold=threshold)
    shape = f", shape={array.shape}" if abridged or (array.size == 0 and array.ndim > 1) else ""
    place = "" if array.device.type == "cpu" else f", device='{array.device}'"
    return f"{prefix}{body}{shape}, dtype={array.dtype}{place})"
