"""Stream ordering and lifetimes for device memory that is shared with other libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorcore._backend.cuda.runtime import library
from tensorcore._backend.cuda.runtime.driver import Gpu, gpu
from tensorcore._backend.cuda.runtime.memory import block_of
from tensorcore._backend.cuda.runtime.streams import LEGACY, Block
from tensorcore._core.array import Array
from tensorcore._core.device import Device, device as as_device


def order_export(array: Array, stream: Any) -> None:
    """Makes the consumer's stream wait, and keeps the memory from reuse until its work is over.

    As in DLPack, None is the legacy stream, and -1 a consumer that does its own waiting.
    """
    if stream is not None and (type(stream) is not int or stream == 0 or stream < -1):
        raise ValueError(f"stream is None, -1 or a CUDA stream's handle (never 0), not {stream!r}")
    place, block = gpu(array.device), block_of(array)
    if stream == -1:
        queues = [place.current_queue(), place.default_queue]
    else:
        queues = [place.queue_by_handle(stream or LEGACY)]
        queues[0].wait_for_blocks((), (block,))  # the consumer may write
    block.lent_to.update(queue.handle for queue in queues if queue.serial != block.home)


def _gpu_to_borrow_on(index: int) -> Gpu:
    try:
        return gpu(as_device(f"cuda:{index}"))
    except (RuntimeError, ValueError) as error:
        raise BufferError(
            f"cannot read CUDA memory: {error}; from_dlpack(x, device='cpu') asks for a copy"
        ) from None


@contextmanager
def importing(index: int) -> Iterator[int]:
    """Around a producer's `__dlpack__`. Gives the handle of the stream that is to wait.

    torch exports only from the current GPU. Our stream must not become CuPy's current one, since
    that is the stream whose work CuPy makes ours wait for.
    """
    place = _gpu_to_borrow_on(index)
    with place.current:
        yield place.current_queue().handle


def gpu_holding(address: int) -> int:
    """The number of the GPU that an address belongs to; the current one for no address."""
    runtime = library.start()[0].cuda.runtime
    if address == 0:
        return int(runtime.getDevice())
    attributes = runtime.pointerGetAttributes(address)
    if attributes.type == runtime.memoryTypeUnregistered:
        raise BufferError(f"CUDA knows no memory at the address {address:#x}")
    return int(attributes.device)


def adopt(owner: Any, address: int, index: int, ready_on: int | None) -> tuple[Device, Block]:
    """A block for memory that `owner` keeps alive. `ready_on` is the handle of a stream."""
    place = _gpu_to_borrow_on(index)
    with place.current:
        gpu_holding(address)
    block = Block(place.usage, owner, address, 0, None)
    if ready_on is not None:
        queue = place.queue_by_handle(ready_on or LEGACY)
        with place.current:
            queue.note_blocks((), (block,))
    place.free_deferred()
    return place.device, block
