"""A GPU: its streams, its memory, and launching on it."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any
from weakref import WeakValueDictionary, finalize, ref

from tensorcore._backend.cuda.runtime import compiler, library
from tensorcore._backend.cuda.runtime.context import Context
from tensorcore._backend.cuda.runtime.current_device import CurrentDevice
from tensorcore._backend.cuda.runtime.streams import LEGACY, Block as Block, Queue, lock
from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import Stream

_gpus: dict[Device, "Gpu"] = {}


class Handle:
    """A stream that is known only by its number."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.number


class Gpu(Context):
    def __init__(self, cupy: Any, device: Device) -> None:
        current = CurrentDevice(cupy, device.index)
        self.native = cupy.cuda.Device(device.index)
        with current:  # CuPy makes the GPU current to ask this, and then goes back
            capability = self.native.compute_capability
        compiler.check_gpu(capability)
        self.architecture: str = f"sm_{capability}"
        self.multiprocessors: int = self.native.attributes["MultiProcessorCount"]
        # By its own handle, since CuPy may be set to read the null stream as the per-thread one.
        legacy = cupy.cuda.Stream.from_external(Handle(LEGACY))
        super().__init__(cupy, device, current, Queue(cupy, current, legacy, alone=True))
        self.by_handle: WeakValueDictionary[int, Queue] = WeakValueDictionary()
        self.by_handle[LEGACY] = self.default_queue
        self._dropped: list[Queue] = []

    def queue_of(self, stream: Stream) -> Queue:
        """Every thread's default stream is CUDA's legacy one, as in torch and CuPy."""
        if stream._is_default:
            return self.default_queue
        queue = self.queues.get(ref(stream))
        if queue is not None:
            return queue
        with lock, self.current:
            if ref(stream) not in self.queues:
                self.attach(stream, self._idle_stream())
                finalize(stream, self._dropped.append, self.queues[ref(stream)])
            return self.queues[ref(stream)]

    def _idle_stream(self) -> Any:
        """Streams are reused, since CuPy's pool caches blocks separately for each stream."""
        for queue in tuple(self._dropped):
            if queue.native.done:
                self._dropped.remove(queue)
                return queue.native
        return self.cupy.cuda.Stream(non_blocking=True)

    def attach(self, stream: Stream, native: Any) -> None:
        queue = self.by_handle.get(native.ptr or LEGACY)
        if queue is None:
            self.default_queue.expect_others()
            queue = self.by_handle[native.ptr] = Queue(self.cupy, self.current, native)
        self.queues[ref(stream, self.queues.pop)] = queue

    def queue_by_handle(self, handle: int) -> Queue:
        """For use at once: nothing keeps a stream alive that we know only by its handle."""
        queue = self.by_handle.get(handle)
        if queue is not None:
            return queue
        return Queue(self.cupy, self.current, self.cupy.cuda.Stream.from_external(Handle(handle)))

    def load(self, cubin: str | PathLike[str], name: str) -> Any:
        with self.current:
            return self.cupy.RawModule(path=fspath(cubin)).get_function(name)

    def launch(
        self,
        function: Any,
        blocks: tuple[int, ...],
        threads: int,
        arguments: tuple[Any, ...],
        reads: Sequence[Block],
        writes: Sequence[Block],
    ) -> None:
        """Each argument is a NumPy scalar or a structured array of one element, passed by value."""
        if all(blocks):  # CuPy would launch one block in place of none
            with self.using(reads, writes):
                function(blocks, (threads,), arguments)

    def _allocate_directly(self, nbytes: int) -> Any:
        cuda = self.cupy.cuda
        try:
            return cuda.MemoryPointer(cuda.Memory(nbytes), 0)
        except cuda.runtime.CUDARuntimeError as error:
            if error.status != library.OUT_OF_MEMORY:
                raise
            raise MemoryError(str(error)) from None

    def free_deferred(self, wait: bool = False) -> None:
        """Carries out deferred frees, oldest first, until one is still in use."""
        if self.usage.deferred_frees:
            with self.current:
                self._free_deferred(wait)

    def _free_deferred(self, wait: bool) -> None:
        pending = self.usage.deferred_frees
        while pending:
            try:
                entry = _, fences, lent_to = pending.popleft()
            except IndexError:  # another thread took the last
                return
            while lent_to:
                queue = self.by_handle.get(lent_to.pop())
                if queue is None:  # a borrower's stream, which may no longer exist
                    self.native.synchronize()
                else:
                    fences.append(queue.fence())
            for fence in fences:
                if wait:
                    fence.event().synchronize()
                elif not fence.is_signaled():
                    pending.appendleft(entry)
                    return

    def empty_cache(self) -> None:
        self.free_deferred(wait=True)
        with self.current:
            self.cupy.get_default_memory_pool().free_all_blocks()


def gpu(device: Device) -> Gpu:
    """Raises RuntimeError, with what is missing, if the device cannot be used."""
    found = _gpus.get(device)
    if found is not None and library.is_running():
        return found
    cupy, count = require_library(device)
    if device.index >= count:
        there = "is only cuda:0" if count == 1 else f"are only cuda:0 to cuda:{count - 1}"
        raise RuntimeError(f"cannot use {device}: there {there}")
    try:
        return _gpus.setdefault(device, Gpu(cupy, device))
    except library.Unavailable as error:
        raise RuntimeError(f"cannot use {device}: {error}") from error.__cause__


def require_library(device: Device) -> tuple[Any, int]:
    try:
        return library.start()
    except library.Unavailable as error:
        raise RuntimeError(f"cannot use {device}: {error}") from error.__cause__


def started_gpus() -> dict[Device, Gpu]:
    return dict(_gpus) if library.is_running() else {}
