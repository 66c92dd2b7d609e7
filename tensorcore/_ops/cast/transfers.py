"""Copies between devices."""

from typing import TypeVar

from tensorcore._core.array import Array
from tensorcore._core.buffers import packed_bytes, starts_a_run
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.policy.resolve import Stream
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped, on_gpu

_A = TypeVar("_A", bound=Array)

_CPU = as_device("cpu")


def moved(array: _A, device: Device) -> _A:
    """The array itself if it is on that device, and else a packed copy there."""
    if array.device is device:
        return array
    from tensorcore._backend.cuda.runtime.memory import copy_bytes

    out = allocate_shaped(type(array), array.dtype, array.shape, device)
    copy_bytes(out, array if _can_go_as_bytes(array, device) else copied(array))
    return out


def to_device(array: _A, device: Device, stream: object) -> _A:
    if stream is None:
        return moved(array, device)
    gpus = [place for place in (device, array.device) if on_gpu(place)]
    if not gpus:
        raise ValueError("a copy on the CPU takes no stream")
    from tensorcore._backend.cuda.runtime.stream_methods import for_copy

    chosen = stream if isinstance(stream, Stream) else for_copy(stream, gpus[0])
    if chosen.device not in gpus:
        raise ValueError(f"a stream on {chosen.device} cannot copy from {array.device} to {device}")
    with chosen:
        return moved(array, device)


def on_host(array: _A) -> _A:
    return moved(array, _CPU) if on_gpu(array.device) else array


def _can_go_as_bytes(array: Array, device: Device) -> bool:
    """A view's last byte may hold its neighbours' bits, which only the host can see or clear."""
    if not on_gpu(array.device):
        return packed_bytes(array) is not None
    has_spare_bits = array.size * array.dtype.bits * array.dtype.lanes % 8
    return starts_a_run(array) and not (has_spare_bits and on_gpu(device))
