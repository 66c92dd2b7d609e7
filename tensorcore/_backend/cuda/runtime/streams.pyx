"""CUDA streams, and blocks of device memory that track which streams have used them."""

cimport cython
from libc.stdint cimport int64_t

from collections import deque
from itertools import count
from threading import RLock

# CUDA's handles for its two default streams.
LEGACY = 1
PER_THREAD = 2

cdef enum:
    MANY_FENCES = 8  # a block drops its signaled fences once it has this many

# Threads that share a queue must store their fences in the order in which they were recorded.
lock = RLock()
cdef object acquire = lock.acquire
cdef object release = lock.release
cdef object serials = count()


@cython.final
cdef class Fence:
    """A point in a queue's work: a CUDA event that is recorded only once it is needed."""

    def __init__(self, Queue queue not None):
        self.queue = queue

    cpdef object event(self):
        """The first call records it, after all that the queue has been given by then."""
        with lock:
            if self.queue is not None:
                queue = <Queue>self.queue
                with queue.device:
                    self.recorded = queue.record()
                self.queue = None
        return self.recorded

    def is_signaled(self):
        return bool(self.event().done)


@cython.final
cdef class Queue:
    """A CUDA stream.

    While it is the only stream on its GPU, its calls share one lazy fence, which costs no event.
    After that each call records its own, so that a reader waits only for the write that it needs.
    """

    def __init__(self, cupy, device, native, bint alone=False):
        self.native, self.handle, self.serial = native, native.ptr, next(serials)
        self.new_event, self.device = cupy.cuda.Event, device
        self.shared = Fence(self) if alone else None

    cdef object record(self):
        """The queue's GPU must be current."""
        return self.native.record(self.new_event(disable_timing=True))

    def expect_others(self):
        with lock:
            if self.shared is not None:
                self.shared.event()
                self.shared = None

    def fence(self):
        """The point after all that the queue has been given."""
        with lock, self.device:
            return self.next_fence()

    cdef Fence next_fence(self):
        cdef Fence fence
        if self.shared is None:
            fence = Fence.__new__(Fence)
            fence.recorded = self.record()
            return fence
        if self.shared.queue is None:
            self.shared = Fence(self)
        return self.shared

    def wait(self, Fence fence not None):
        with lock:
            if fence.waiters is None:
                fence.waiters = set()
        if self.serial not in fence.waiters:
            with self.device:
                self.native.wait_event(fence.event())
            fence.waiters.add(self.serial)

    def synchronize(self):
        with self.device:
            self.native.synchronize()

    cpdef int wait_for_blocks(self, reads, writes) except -1:
        """A read follows other queues' writes, and a write follows their reads too."""
        for block in reads:
            self.wait_for_others((<Block?>block).writes)
        for block in writes:
            self.wait_for_others((<Block?>block).uses)
        return 0

    cdef int wait_for_others(self, dict fences) except -1:
        if len(fences) > (self.serial in fences):
            for serial, fence in fences.copy().items():
                if serial != self.serial:
                    self.wait(fence)
        return 0

    cpdef int note_blocks(self, reads, writes) except -1:
        """The queue's GPU must be current."""
        cdef Fence fence
        acquire()  # a `with` block takes twice as long
        try:
            fence = self.next_fence()
            for block in reads:
                (<Block?>block).note_use(self.serial, fence)
            for block in writes:
                (<Block?>block).note_use(self.serial, fence)
                (<Block>block).writes[self.serial] = fence
        finally:
            release()
        return 0


@cython.final
cdef class MemoryUsage:
    """The bytes allocated on one GPU, and the freed memory that a stream may still be using."""

    def __cinit__(self):
        # Each is memory, the fences that it waits for, and the streams that it was lent to.
        self.deferred_frees = deque()


cdef class Block:
    """Device memory, with each queue's last use of it and last write to it.

    CuPy's pool gives freed memory straight back to the stream that allocated it, `home`. So if
    any other stream has used a block, freeing it is deferred until that work is over. Another
    library's memory has no known home.
    """

    def __init__(self, MemoryUsage usage not None, memory, address, int64_t nbytes, Queue home):
        self.memory, self.address, self.nbytes = memory, address, nbytes
        self.home = -1 if home is None else home.serial
        self.uses, self.writes, self.lent_to = {}, {}, set()
        self.usage = usage
        usage.allocated += nbytes
        usage.peak = max(usage.peak, usage.allocated)

    cdef int note_use(self, object serial, Fence fence) except -1:
        if len(self.uses) >= MANY_FENCES and serial not in self.uses:
            for fences in (self.uses, self.writes):
                for other in [other for other, its in fences.items() if its.is_signaled()]:
                    del fences[other]
        self.uses[serial] = fence
        return 0

    def __del__(self):
        # No lock and no CUDA call: this runs on any thread, in a forked child, and at exit.
        if self.usage is None:
            return
        self.usage.allocated -= self.nbytes
        self.uses.pop(self.home, None)
        if self.uses or self.lent_to:
            self.usage.deferred_frees.append((self.memory, [*self.uses.values()], self.lent_to))
