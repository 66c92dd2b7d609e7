"""Imports the arrays that NumPy cannot read, by DLPack or `__cuda_array_interface__`."""

from typing import Any

import numpy

from tensorcore._backend.base import cuda_backend
from tensorcore._core.array import Array
from tensorcore._core.buffers import packed_bits, view_of_address
from tensorcore._core.device import Device, device as as_device
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.exchange import dlpack_import


def gpu_of(source: Any) -> Device | None:
    """The GPU that an array is on, if we can use GPUs."""
    if hasattr(source, "__dlpack_device__"):
        try:
            kind, index = source.__dlpack_device__()
        except (BufferError, TypeError, ValueError):  # such as a JAX array on several devices
            return None
        usable = kind in dlpack_import.GPU_KINDS and cuda_backend().usable_devices()
        return as_device(f"cuda:{index}") if usable else None
    interface = getattr(source, "__cuda_array_interface__", None)
    if not isinstance(interface, dict):
        return None
    return as_device(f"cuda:{cuda_backend().index_holding(interface['data'][0])}")


def borrow(cls: type[Array], source: Any) -> tuple[Array, bool]:
    """An array, and whether it shares the source's memory."""
    if hasattr(source, "__dlpack__"):
        return dlpack_import.borrow(cls, source)
    return _from_cuda_interface(cls, source), True


def _from_cuda_interface(cls: type[Array], source: Any) -> Array:
    interface = source.__cuda_array_interface__
    (address, readonly), shape = interface["data"], tuple(interface["shape"])
    strides, stream = interface.get("strides"), interface.get("stream")
    element = numpy.dtype(interface["typestr"])
    if interface["version"] > 3:
        raise BufferError(f"cannot read version {interface['version']} of the CUDA array interface")
    if interface.get("mask") is not None:
        raise TypeError("a tensor has no mask")
    if element.kind not in "biufc" or not element.isnative:
        raise TypeError(f"no format has the CUDA array interface's type {interface['typestr']!r}")
    if stream == 0:
        raise ValueError("the CUDA array interface forbids the stream 0")
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"the strides {strides} do not match the shape {shape}")
    if packed_bits(dtype(element), shape) and not address:
        raise ValueError("the CUDA array interface gives no data")
    backend = cuda_backend()
    device, block = backend.adopt(source, address, backend.index_holding(address), stream)
    bit_strides = None if strides is None else [8 * step for step in strides]
    return view_of_address(
        cls, address, dtype(element), shape, bit_strides, device, block, readonly
    )
