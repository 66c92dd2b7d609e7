"""Exports an array through `__cuda_array_interface__`."""

from typing import Any

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import is_byte_contiguous
from tensorcore._core.policy.resolve import current_stream
from tensorcore._core.views import split_lanes
from tensorcore._ops.exchange.exporting import is_numpy_type


def describe(array: Array, readonly: bool) -> dict[str, Any]:
    """Raises AttributeError where there is no interface, since consumers ask with `hasattr`."""
    backend = backend_of(array.device)
    if backend.host_readable:
        raise AttributeError(f"a tensor on {array.device} has no __cuda_array_interface__")
    array = split_lanes(array)
    if not is_numpy_type(array.dtype):
        raise AttributeError(f"__cuda_array_interface__ has no type for {array.dtype}; use DLPack")
    address, offset, strides, _ = placement(array)
    stream = backend.stream_handle(current_stream(array.device))
    backend.order_export(array, -1)  # the consumer does not say which stream it will use
    backend.order_export(array, stream)
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": numpy.dtype(array.dtype.name).str,
        "data": (address + offset // 8 if array.size else 0, readonly),
        "strides": None if is_byte_contiguous(array) else tuple(bits // 8 for bits in strides),
        "stream": stream,
    }
