"""What every call on a GPU does: it finds its stream, allocates, and waits for other streams."""

cimport cython
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport int64_t

from tensorcore._backend.cuda.runtime.streams cimport Block, MemoryUsage, Queue

from tensorcore._core.policy.resolve import entered_stream


cdef class Context:
    """The part of a `Gpu` that is compiled, because no call goes without it."""

    def __init__(self, cupy, device, current, Queue default_queue not None):
        self.cupy, self.device, self.current, self.index = cupy, device, current, device.index
        self.get_device, self.get_stream = cupy.cuda.runtime.getDevice, cupy.cuda.get_current_stream
        self.usage, self.default_queue, self.recordings = MemoryUsage(), default_queue, {}
        self.queues = {}

    cpdef Queue current_queue(self):
        stream = entered_stream(self.device)
        if stream is None:
            return self.default_queue
        queue = self.queues.get(PyWeakref_NewRef(stream, None))
        return self.queue_of(stream) if queue is None else queue

    cpdef Using using(self, reads=(), writes=()):
        """For launches and library calls. Entering gives the current stream as CuPy's."""
        cdef Using block = Using.__new__(Using)
        block.place, block.queue = self, self.current_queue()
        block.reads, block.writes = reads, writes
        return block

    cpdef object allocator(self, bint direct):
        return self._allocate_directly if direct else self.cupy.get_default_memory_pool().malloc

    cpdef Block allocate(self, int64_t nbytes, bint direct):
        cdef Using using = self.using()
        using.enter()
        try:
            block = self.new_block(using.queue, nbytes, direct)
            # The queue may still be working on this memory for its last owner.
            using.writes = (block,)
        finally:
            using.leave()
        return block

    cdef Block new_block(self, Queue queue, object nbytes, bint direct):
        """The queue must be current. Only it may use the block until a write is noted."""
        if self.usage.deferred_frees:
            self.free_deferred()
        try:
            pointer = self.allocator(direct)(nbytes)
        except MemoryError:
            pointer = None
        if pointer is None:
            self.empty_cache()
            pointer = self.allocator(direct)(nbytes)
        return Block(self.usage, pointer, pointer.ptr, nbytes, queue)

    cpdef int clear(self, Block block, int64_t first) except -1:
        """Zeroes a block from this byte on."""
        if first < block.nbytes:
            with self.using((), (block,)) as stream:
                runtime = self.cupy.cuda.runtime
                runtime.memsetAsync(block.address + first, 0, block.nbytes - first, stream.ptr)
        return 0


@cython.final
cdef class Using:
    """Makes a GPU and a queue current, and orders the work inside by the blocks that it touches."""

    cdef object enter(self):
        self.queue.wait_for_blocks(self.reads, self.writes)
        self.switches = self.place.get_device() != self.place.index
        if self.switches:
            self.place.current.__enter__()
        # Leaving a stream's own `with` block would forget one that the caller chose by `use()`.
        self.previous = self.place.get_stream()
        return self.queue.native.use()

    cdef int leave(self) except -1:
        try:
            return self.queue.note_blocks(self.reads, self.writes)
        finally:
            self.previous.use()
            if self.switches:
                self.place.current.__exit__()

    def __enter__(self):
        return self.enter()

    def __exit__(self, *error):
        self.leave()
