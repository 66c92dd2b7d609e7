"""Real streams, and blocks of device memory that remember which streams have used them."""

from collections import deque
from collections.abc import Iterable
from itertools import count
from threading import RLock
from typing import Any

# CUDA's handles for its two default streams.
LEGACY = 1
PER_THREAD = 2

# A block drops the marks that have passed once it has this many.
_MANY_MARKS = 8

# Threads that share a queue must store their marks in the order in which they were recorded.
lock = RLock()
_serials = count()


class Mark:
    """A point in a queue's work."""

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

    def has_passed(self) -> bool:
        return bool(self.event().done)


class Queue:
    """A CUDA stream.

    While it is the only one on its GPU, all its work shares a mark that is recorded only if someone
    asks. After that each call records its own, so that a reader waits for a write and no longer.
    """

    def __init__(self, cupy: Any, device: Any, native: Any, alone: bool = False) -> None:
        self.native = native
        self.handle: int = native.ptr
        self.serial = next(_serials)
        self._cupy, self._device = cupy, device
        self._shared = Mark(self) if alone else None

    def record(self) -> Any:
        with self._device:
            return self.native.record(self._cupy.cuda.Event(disable_timing=True))

    def expect_others(self) -> None:
        with lock:
            if self._shared is not None:
                self._shared.event()
                self._shared = None

    def mark(self) -> Mark:
        """The point after all that the queue has been given."""
        with lock:
            return self._mark()

    def _mark(self) -> Mark:
        if self._shared is None:
            mark = Mark(self)
            mark.event()
            return mark
        if self._shared.queue is None:
            self._shared = Mark(self)
        return self._shared

    def wait(self, mark: Mark) -> None:
        if self.serial not in mark.waiters:
            with self._device:
                self.native.wait_event(mark.event())
            mark.waiters.add(self.serial)

    def synchronize(self) -> None:
        with self._device:
            self.native.synchronize()

    def wait_for_blocks(self, reads: Iterable["Block"], writes: Iterable["Block"]) -> None:
        """A read follows other queues' writes, and a write follows their reads too."""
        for block in reads:
            self._wait_for_others(block.writes)
        for block in writes:
            self._wait_for_others(block.uses)

    def _wait_for_others(self, marks: dict[int, Mark]) -> None:
        if len(marks) > (self.serial in marks):
            for serial, mark in tuple(marks.items()):
                if serial != self.serial:
                    self.wait(mark)

    def note_blocks(self, reads: Iterable["Block"], writes: Iterable["Block"]) -> None:
        serial = self.serial
        with lock:
            mark = self._mark()
            for block in (*reads, *writes):
                if serial not in block.uses and len(block.uses) >= _MANY_MARKS:
                    block.forget_what_has_passed()
                block.uses[serial] = mark
            for block in writes:
                block.writes[serial] = mark


class Ledger:
    """What is allocated on one GPU, and what is dropped but may still be in use there."""

    def __init__(self) -> None:
        self.allocated = 0
        self.peak = 0
        # Each is memory, the marks that it waits for, and the streams that it was lent to.
        self.retired: deque[tuple[Any, list[Mark], set[int]]] = deque()


class Block:
    """Device memory, with each queue's last use of it and last write to it.

    CuPy's pool gives freed memory straight back to the stream that allocated it, `home`. Memory
    that any other stream has used is therefore retired, until that use is over. Another library's
    memory has no home that we know of.
    """

    __slots__ = ("address", "home", "ledger", "lent_to", "memory", "nbytes", "uses", "writes")

    def __init__(
        self, ledger: Ledger, memory: Any, address: int, nbytes: int, home: Queue | None
    ) -> None:
        self.ledger, self.memory, self.address, self.nbytes = ledger, memory, address, nbytes
        self.home = -1 if home is None else home.serial
        self.uses: dict[int, Mark] = {}
        self.writes: dict[int, Mark] = {}
        self.lent_to: set[int] = set()
        ledger.allocated += nbytes
        if ledger.allocated > ledger.peak:
            ledger.peak = ledger.allocated

    def forget_what_has_passed(self) -> None:
        for marks in (self.uses, self.writes):
            for serial in [serial for serial, mark in marks.items() if mark.has_passed()]:
                del marks[serial]

    def __del__(self) -> None:
        # No lock and no CUDA call: this runs on any thread, in a forked child, and at exit.
        self.ledger.allocated -= self.nbytes
        self.uses.pop(self.home, None)
        if self.uses or self.lent_to:
            self.ledger.retired.append((self.memory, [*self.uses.values()], self.lent_to))
