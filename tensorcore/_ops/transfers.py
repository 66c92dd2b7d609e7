"""Copies between devices."""

from typing import TypeVar

from tensorcore._core.array import Array
from tensorcore._core.buffers import packed_bytes, starts_a_run
from tensorcore._core.deferred import Deferred
from tensorcore._core.device import Device, device as as_device
from tensorcore._ops.cast import copied
from tensorcore._ops.devices import allocate_shaped, on_gpu

_A = TypeVar("_A", bound=Array)

_CPU = as_device("cpu")
_cuda_memory = Deferred("tensorcore._cuda.memory")


def moved(array: _A, device: Device) -> _A:
    """The array itself if it is on that device, and else a packed copy there."""
    if array.device is device:
        return array
    out = allocate_shaped(type(array), array.dtype, array.shape, device)
    _cuda_memory.copy_bytes(out, array if _can_go_as_bytes(array, device) else copied(array))
    return out


def on_host(array: _A) -> _A:
    return moved(array, _CPU) if on_gpu(array.device) else array


def _can_go_as_bytes(array: Array, device: Device) -> bool:
    """A view's last byte may hold its neighbours' bits, which only the host can see or clear."""
    if not on_gpu(array.device):
        return packed_bytes(array) is not None
    has_spare_bits = array.size * array.dtype.bits * array.dtype.lanes % 8
    return starts_a_run(array) and not (has_spare_bits and on_gpu(device))
