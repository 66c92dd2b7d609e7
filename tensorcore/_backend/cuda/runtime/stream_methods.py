"""What the methods of `tc.Stream` do on a GPU."""

from typing import Any

from tensorcore._backend.cuda.runtime.driver import Handle, gpu, require_library, started_gpus
from tensorcore._backend.cuda.runtime.streams import LEGACY, PER_THREAD, lock
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.policy.resolve import Stream


def synchronize(stream: Stream) -> None:
    """A GPU that was never used has no work, and is not needed to say so."""
    place = started_gpus().get(stream.device)
    if place is not None:
        place.queue_of(stream).synchronize()
        place.free_deferred()


def wait(stream: Stream, other: Stream) -> None:
    if other.device.type != "cuda":  # its work is done when each call returns
        return
    waiting, awaited = (gpu(each.device).queue_of(each) for each in (stream, other))
    if waiting is not awaited:
        waiting.wait(awaited.fence())


def handle_of(stream: Stream) -> int:
    return gpu(stream.device).queue_of(stream).handle


def wrap(source: Any, device: Device | None, or_handle: bool) -> Stream:
    """The Array API standard lets `to_device` take a stream's handle, as DLPack does."""
    if or_handle and type(source) is int:
        if source < LEGACY:
            raise ValueError(f"a CUDA stream's handle is 1 or more, not {source}")
        source = Handle(source)
    if not hasattr(source, "__cuda_stream__"):
        raise TypeError(f"expected a stream with __cuda_stream__, not {type(source).__name__}")
    if device is None:
        cupy, _ = require_library(as_device("cuda"))
        device = as_device(f"cuda:{cupy.cuda.runtime.getDevice()}")
    if device.type != "cuda":
        raise ValueError(f"a CUDA stream belongs to a GPU, not to {device}")
    place = gpu(device)
    native = place.cupy.cuda.Stream.from_external(source)
    if native.ptr == PER_THREAD:
        raise ValueError("CUDA's per-thread stream cannot be wrapped: it differs in each thread")
    with lock:
        for reference, queue in place.queues.copy().items():
            if queue.handle == (native.ptr or LEGACY) and (stream := reference()) is not None:
                return stream
        stream = Stream(device)
        place.attach(stream, native)
        return stream
