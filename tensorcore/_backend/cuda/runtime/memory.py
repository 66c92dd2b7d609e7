"""Arrays on a GPU and in pinned memory, and copies of their bytes."""

import ctypes
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy

from tensorcore._backend.cuda.runtime import pinned
from tensorcore._backend.cuda.runtime.driver import Gpu, gpu, require_library, started_gpus
from tensorcore._backend.cuda.runtime.library import is_running, start
from tensorcore._backend.cuda.runtime.streams import Block, MemoryUsage
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import (
    is_byte_contiguous,
    packed_bits,
    packed_bytes,
    view_of_address,
    view_of_buffer,
)
from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import allocates_directly
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

# An upload of up to this many bytes goes through a pinned copy, so that the host need not wait.
STAGED_BYTES = 1 << 20

pinned_usage = MemoryUsage()


def require(device: Device) -> None:
    if device.type == "cuda":
        gpu(device)
    else:
        require_library(device)


def block_of(array: Array) -> Block:
    block: Block = placement(array)[3]
    return block


def address_of(array: Array) -> int:
    """The byte in which the first element starts."""
    address, offset, _, _ = placement(array)
    return address + offset // 8


def new_array(
    cls: type[_A], dtype: DType, shape: int | Sequence[int], device: Device, zeroed: bool = False
) -> _A:
    """A contiguous array on a GPU or in pinned memory. The spare bits of its last byte are zero."""
    bits = packed_bits(dtype, shape)
    nbytes = (bits + 7) // 8
    unset = 0 if zeroed else bits // 8
    allocate = _allocate_on_gpu if device.type == "cuda" else _allocate_pinned
    try:
        block = allocate(device, nbytes, unset)
    except MemoryError:
        raise shortage(nbytes, device, shape, dtype) from None
    return view_of_address(cls, block.address, dtype, shape, None, device, block)


def shortage(nbytes: int, device: Device, shape: int | Sequence[int], dtype: DType) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes} bytes on {device} for {shape} values of {dtype}")


def _allocate_on_gpu(device: Device, nbytes: int, unset: int) -> Block:
    """The bytes after the first `unset` are zero."""
    place = gpu(device)
    block = place.allocate(nbytes, allocates_directly(device))
    place.clear(block, unset)
    return block


def _allocate_pinned(device: Device, nbytes: int, unset: int) -> Block:
    memory = pinned.allocate(require_library(device)[0], nbytes, allocates_directly(device))
    ctypes.memset(memory.ptr + unset, 0, nbytes - unset)
    return Block(pinned_usage, memory, memory.ptr, nbytes, None)


def memory_stats(device: Device) -> dict[str, int]:
    if device.type != "cuda":
        return {"allocated_bytes": pinned_usage.allocated, "peak_bytes": pinned_usage.peak}
    place = gpu(device)
    place.free_deferred()
    with place.current:
        cached = place.cupy.get_default_memory_pool().free_bytes()
    usage = place.usage
    return {"allocated_bytes": usage.allocated, "peak_bytes": usage.peak, "cached_bytes": cached}


def empty_cache() -> None:
    for place in started_gpus().values():
        place.empty_cache()
    if is_running():
        pinned.empty_cache(start()[0])


def copy_bytes(out: Array, source: Array) -> None:
    """Copies between two contiguous arrays on different devices, of which `out` is new.

    On return the copy no longer uses the host's array, since the CPU's kernels ignore streams.
    """
    if not is_byte_contiguous(source):
        raise ValueError("only a contiguous array is copied as bytes")
    if out.nbytes == 0:
        return
    if out.device.type == "cuda":
        copy = _copy_between_gpus if source.device.type == "cuda" else _copy_to_gpu
        copy(gpu(out.device), out, source)
        return
    if source.device.type == "cuda":
        _copy_from_gpu(gpu(source.device), out, source)
    else:
        ctypes.memmove(address_of(out), address_of(source), out.nbytes)
    if used := packed_bits(out.dtype, out.shape) % 8:
        ctypes.c_uint8.from_address(address_of(out) + out.nbytes - 1).value &= (1 << used) - 1


def _copy_to_gpu(place: Gpu, out: Array, source: Array) -> None:
    runtime, nbytes, origin = place.cupy.cuda.runtime, out.nbytes, address_of(source)
    staged = []
    if nbytes <= STAGED_BYTES:
        memory = pinned.allocate(place.cupy, nbytes, False)
        ctypes.memmove(memory.ptr, origin, nbytes)
        origin = memory.ptr
        staged.append(Block(place.usage, memory, origin, 0, None))
    with place.using(staged, (block_of(out),)) as stream:
        runtime.memcpyAsync(address_of(out), origin, nbytes, runtime.memcpyHostToDevice, stream.ptr)
        if not staged:
            stream.synchronize()


def _copy_from_gpu(place: Gpu, out: Array, source: Array) -> None:
    runtime = place.cupy.cuda.runtime
    with place.using((block_of(source),)) as stream:
        to, origin = address_of(out), address_of(source)
        runtime.memcpyAsync(to, origin, out.nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
    place.free_deferred()


def _copy_between_gpus(place: Gpu, out: Array, source: Array) -> None:
    to, origin = (address_of(out), out.device.index), (address_of(source), source.device.index)
    with place.using((block_of(source),), (block_of(out),)) as stream:
        place.cupy.cuda.runtime.memcpyPeerAsync(*to, *origin, out.nbytes, stream.ptr)


def upload(array: _A, device: Device) -> _A:
    """For a contiguous array. `_ops.cast.transfers.moved` takes any view."""
    out = new_array(type(array), array.dtype, array.shape, device)
    copy_bytes(out, array)
    return out


def download(array: _A) -> _A:
    """For a contiguous array; it waits. `_ops.cast.transfers.on_host` takes any view."""
    memory = numpy.empty(array.nbytes, numpy.uint8)
    out = view_of_buffer(type(array), memory, array.dtype, array.shape, 0)
    copy_bytes(out, array)
    return out


def first_value(array: Array, numpy_type: str) -> Any:
    """The first bytes of a small contiguous array, as a Python number. It waits."""
    return numpy.frombuffer(packed_bytes(download(array)) or b"", numpy_type)[0].item()
