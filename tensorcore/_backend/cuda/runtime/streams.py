"""CUDA streams, and blocks of device memory that track which streams have used them."""

from collections import deque
from collections.abc import Iterable
from itertools import count
from threading import RLock
from typing import Any

# CUDA's handles for its two default streams.
LEGACY = 1
PER_THREAD = 2

# A block drops its signaled fences once it has this many.
_MANY_FENCES = 8

# Threads that share a queue must store their fences in the order in which they were recorded.
lock = RLock()
_serials = count()


class Fence:
    """A point in a queue's work: a CUDA event that is recorded only once it is needed."""

    __slots__ = ("_event", "queue", "waiters")

    def __init__(self, queue: "Queue") -> None:
        self.queue: Queue | None = queue  # None once it is recorded
        self._event: Any = None
        self.waiters: set[int] = set()

    def event(self) -> Any:
        """The first call records it, after all that the queue has been given by then."""
        with lock:
            if self.queue is not None:
                self._event = self.queue.record()
                self.queue = None
        return self._event

    def is_signaled(self) -> bool:
        return bool(self.event().done)


class Queue:
    """A CUDA stream.

    While it is the only stream on its GPU, its calls share one lazy fence, which costs no event.
    After that each call records its own, so that a reader waits only for the write that it needs.
    """

    def __init__(self, cupy: Any, device: Any, native: Any, alone: bool = False) -> None:
        self.native = native
        self.handle: int = native.ptr
        self.serial = next(_serials)
        self._cupy, self._device = cupy, device
        self._shared = Fence(self) if alone else None

    def record(self) -> Any:
        with self._device:
            return self.native.record(self._cupy.cuda.Event(disable_timing=True))

    def expect_others(self) -> None:
        with lock:
            if self._shared is not None:
                self._shared.event()
                self._shared = None

    def fence(self) -> Fence:
        """The point after all that the queue has been given."""
        with lock:
            return self._fence()

    def _fence(self) -> Fence:
        if self._shared is None:
            fence = Fence(self)
            fence.event()
            return fence
        if self._shared.queue is None:
            self._shared = Fence(self)
        return self._shared

    def wait(self, fence: Fence) -> None:
        if self.serial not in fence.waiters:
            with self._device:
                self.native.wait_event(fence.event())
            fence.waiters.add(self.serial)

    def synchronize(self) -> None:
        with self._device:
            self.native.synchronize()

    def wait_for_blocks(self, reads: Iterable["Block"], writes: Iterable["Block"]) -> None:
        """A read follows other queues' writes, and a write follows their reads too."""
        for block in reads:
            self._wait_for_others(block.writes)
        for block in writes:
            self._wait_for_others(block.uses)

    def _wait_for_others(self, fences: dict[int, Fence]) -> None:
        if len(fences) > (self.serial in fences):
            for serial, fence in tuple(fences.items()):
                if serial != self.serial:
                    self.wait(fence)

    def note_blocks(self, reads: Iterable["Block"], writes: Iterable["Block"]) -> None:
        serial = self.serial
        with lock:
            fence = self._fence()
            for block in (*reads, *writes):
                if serial not in block.uses and len(block.uses) >= _MANY_FENCES:
                    block.drop_signaled_fences()
                block.uses[serial] = fence
            for block in writes:
                block.writes[serial] = fence


class MemoryUsage:
    """The bytes allocated on one GPU, and the freed memory that a stream may still be using."""

    def __init__(self) -> None:
        self.allocated = 0
        self.peak = 0
        # Each is memory, the fences that it waits for, and the streams that it was lent to.
        self.deferred_frees: deque[tuple[Any, list[Fence], set[int]]] = deque()


class Block:
    """Device memory, with each queue's last use of it and last write to it.

    CuPy's pool gives freed memory straight back to the stream that allocated it, `home`. So if
    any other stream has used a block, freeing it is deferred until that work is over. Another
    library's memory has no known home.
    """

    __slots__ = ("address", "home", "lent_to", "memory", "nbytes", "usage", "uses", "writes")

    def __init__(
        self, usage: MemoryUsage, memory: Any, address: int, nbytes: int, home: Queue | None
    ) -> None:
        self.usage, self.memory, self.address, self.nbytes = usage, memory, address, nbytes
        self.home = -1 if home is None else home.serial
        self.uses: dict[int, Fence] = {}
        self.writes: dict[int, Fence] = {}
        self.lent_to: set[int] = set()
        usage.allocated += nbytes
        if usage.allocated > usage.peak:
            usage.peak = usage.allocated

    def drop_signaled_fences(self) -> None:
        for fences in (self.uses, self.writes):
            for serial in [serial for serial, fence in fences.items() if fence.is_signaled()]:
                del fences[serial]

    def __del__(self) -> None:
        # No lock and no CUDA call: this runs on any thread, in a forked child, and at exit.
        self.usage.allocated -= self.nbytes
        self.uses.pop(self.home, None)
        if self.uses or self.lent_to:
            self.usage.deferred_frees.append((self.memory, [*self.uses.values()], self.lent_to))
