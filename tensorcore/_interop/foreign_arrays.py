"""Other libraries' arrays that NumPy cannot pass on, and `__cuda_array_interface__` both ways."""

from typing import Any

import numpy

from tensorcore._backend.cuda.runtime import library
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import packed_bits, starts_a_run, view_of_address
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.registry import dtype
from tensorcore._interop import dlpack
from tensorcore._ops.devices import on_gpu
from tensorcore._ops.exchange.exporting import is_numpy_type


def gpu_of(source: Any) -> Device | None:
    """The GPU that an array is on, if we can use GPUs."""
    if hasattr(source, "__dlpack_device__"):
        try:
            kind, index = source.__dlpack_device__()
        except (BufferError, TypeError, ValueError):  # such as a JAX array on several devices
            return None
        usable = kind in dlpack.GPU_KINDS and library.device_count()
        return as_device(f"cuda:{index}") if usable else None
    interface = getattr(source, "__cuda_array_interface__", None)
    if not isinstance(interface, dict):
        return None
    from tensorcore._backend.cuda.runtime import exchange

    library.start()  # there is no other way to read it
    return as_device(f"cuda:{exchange.gpu_holding(interface['data'][0])}")


def borrow(cls: type[Array], source: Any) -> tuple[Array, bool]:
    """An array, and whether it shares the source's memory."""
    if hasattr(source, "__dlpack__"):
        return dlpack.borrow(cls, source)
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
    from tensorcore._backend.cuda.runtime import exchange

    device, block = exchange.adopt(source, address, exchange.gpu_holding(address), stream)
    bit_strides = None if strides is None else [8 * step for step in strides]
    return view_of_address(
        cls, address, dtype(element), shape, bit_strides, device, block, readonly
    )


def cuda_interface(array: Array, readonly: bool) -> dict[str, Any]:
    """Raises AttributeError where there is none, since consumers ask with `hasattr`."""
    if not on_gpu(array.device):
        raise AttributeError(f"a tensor on {array.device} has no __cuda_array_interface__")
    array = split_lanes(array)
    if not is_numpy_type(array.dtype):
        raise AttributeError(f"__cuda_array_interface__ has no type for {array.dtype}; use DLPack")
    from tensorcore._backend.cuda.runtime import exchange

    address, offset, strides, _ = placement(array)
    exchange.lend_unordered(array)
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": numpy.dtype(array.dtype.name).str,
        "data": (address + offset // 8 if array.size else 0, readonly),
        "strides": None if starts_a_run(array) else tuple(bits // 8 for bits in strides),
        "stream": exchange.lend(array, None),
    }
