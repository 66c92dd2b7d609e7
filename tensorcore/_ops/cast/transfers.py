"""Copies between devices."""

from typing import TypeVar

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.buffers import is_byte_contiguous, packed_bytes
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.policy.resolve import Stream
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped, host_can_read

_A = TypeVar("_A", bound=Array)

_CPU = as_device("cpu")


def moved(array: _A, device: Device) -> _A:
    """The array itself if it is on that device, and else a contiguous copy there."""
    if array.device is device:
        return array
    out = allocate_shaped(type(array), array.dtype, array.shape, device)
    source = array if _can_go_as_bytes(array, device) else copied(array)
    backend_of(device).memory.copy_bytes(out, source)
    return out


def to_device(array: _A, device: Device, stream: object) -> _A:
    if stream is None:
        return moved(array, device)
    gpus = [place for place in (device, array.device) if not host_can_read(place)]
    if not gpus:
        raise ValueError("a copy on the CPU takes no stream")
    if not isinstance(stream, Stream):
        stream = backend_of(gpus[0]).wrap_stream(stream, gpus[0], True)
    if stream.device not in gpus:
        raise ValueError(f"a stream on {stream.device} cannot copy from {array.device} to {device}")
    with stream:
        return moved(array, device)


def on_host(array: _A) -> _A:
    return array if host_can_read(array.device) else moved(array, _CPU)


def _can_go_as_bytes(array: Array, device: Device) -> bool:
    """A view's last byte may hold its neighbours' bits, which only the host can see or clear."""
    if host_can_read(array.device):
        return packed_bytes(array) is not None
    has_spare_bits = array.size * array.dtype.bits * array.dtype.lanes % 8
    return is_byte_contiguous(array) and (not has_spare_bits or host_can_read(device))
