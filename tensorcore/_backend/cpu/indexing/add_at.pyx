# kernels: indexing/add_at
"""Adds rows at positions. Each sum is one thread's, and takes its values in their given order."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer
from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, locate, position_of
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat, kNative
from tensorcore._dtypes.promotion cimport compute_dtype
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64, INT64, UINT64

from tensorcore._dtypes.limits import holds


cdef extern from "kernels/indexing/add_at/table.h" namespace "tc" nogil:
    struct Adders:
        void (*add)(void*, const void*, int64_t) noexcept nogil
        void (*add_rows)(
            void*, uint8_t*, const int64_t*, const void*, int64_t, int64_t
        ) noexcept nogil

    struct AddAtKernels:
        Adders float32, float64, int64
        void (*add_floats)(void*, const void*, int64_t, const uint8_t*, int) noexcept nogil

    const AddAtKernels* add_at_kernels(Isa isa)


cdef const AddAtKernels* kernels = add_at_kernels(ISA)
cdef uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15  # for Fibonacci hashing

cdef enum:
    TASK_VALUES = 64 * TILE
    SHORT_ROW = 64
    MOST_SUMS = 1 << 22


# An entry is a position, and the row of values that goes there.
cdef struct Link:
    int64_t next  # the next entry with this position, or 0
    bint is_first


cdef struct Job:
    Loader target, values, float_target
    Storer out, float_out
    bint adds_in_float32
    const Adders* adders
    const int64_t* positions
    Link* links
    int64_t size, width, task_size, tiles
    int64_t length  # of the target, which `sums` and `touched` cover
    int64_t* sums
    uint8_t* touched


cdef void link_entries(Job* job, int64_t* table, int bits) noexcept nogil:
    """Chains the entries of each position in order, through a hash table that is full of -1."""
    cdef int64_t entry, position
    cdef uint64_t slot, last = (<uint64_t>1 << bits) - 1
    for entry in range(job.size):
        position = job.positions[entry]
        slot = <uint64_t>position * GOLDEN_RATIO >> (64 - bits)
        while table[slot] >= 0 and job.positions[table[slot]] != position:
            slot = (slot + 1) & last
        job.links[entry] = Link(0, table[slot] < 0)
        if table[slot] >= 0:
            job.links[table[slot]].next = entry
        table[slot] = entry


cdef void add_alone(const Job* job, int64_t entry, int64_t column, int64_t n) noexcept nogil:
    """For a position with one entry, if `job.adds_in_float32`."""
    cdef TileBuffer sums, tile
    cdef const StridedIterator* target = &job.float_target.iterator
    cdef int64_t start = job.positions[entry] * job.width + column
    cdef int64_t upcoming = job.positions[min(entry + 1, job.size - 1)] * job.width + column
    cdef void* place = NULL if job.float_target.conversion.length else locate(target, start, n)
    cdef bint in_place = place != NULL
    if not in_place:
        place = <void*>load(&job.float_target, start, n, sums.bytes, False)
    kernels.add_floats(
        place, load(&job.values, entry * job.width + column, n, tile.bytes, True), n,
        target.data + (position_of(target, upcoming) >> 3), target.bits,
    )
    if not in_place:
        store(&job.float_out, start, n, sums.bytes)


cdef void add_chain(const Job* job, int64_t entry, int64_t column, int64_t n) noexcept nogil:
    cdef TileBuffer sums, tile
    cdef int64_t start = job.positions[entry] * job.width + column
    load(&job.target, start, n, sums.bytes, False)
    while True:
        job.adders.add(
            sums.bytes, load(&job.values, entry * job.width + column, n, tile.bytes, True), n
        )
        entry = job.links[entry].next
        if entry == 0:
            break
    store(&job.out, start, n, sums.bytes)


cdef void add_linked(void* context, int64_t task, int worker) noexcept nogil:
    """Takes a tile of columns, of each position whose first entry is in the task's range."""
    cdef const Job* job = <Job*>context
    cdef int64_t entry, first = task // job.tiles * job.task_size, column = task % job.tiles * TILE
    cdef int64_t n = min(job.width - column, <int64_t>TILE)
    for entry in range(first, min(first + job.task_size, job.size)):
        if not job.links[entry].is_first:
            continue
        if job.adds_in_float32 and job.links[entry].next == 0:
            add_alone(job, entry, column, n)
        else:
            add_chain(job, entry, column, n)


cdef void add_in_order(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef TileBuffer tile
    cdef int64_t rows, at = task * job.task_size, stop = min(at + job.task_size, job.size)
    cdef const void* found
    while at < stop:
        rows = min(TILE // job.width, stop - at)
        found = load(&job.values, at * job.width, rows * job.width, tile.bytes, True)
        job.adders.add_rows(job.sums, job.touched, job.positions + at, found, rows, job.width)
        at += rows


cdef void load_sums(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    load(&job.target, 0, job.length * job.width, job.sums, False)


cdef void store_touched(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t row, first = 0
    for row in range(job.length + 1):
        if not job.touched[row]:
            if row > first:
                store(
                    &job.out, first * job.width, (row - first) * job.width,
                    job.sums + first * job.width,
                )
            first = row + 1


cdef int add_densely(Job* job, int64_t length) except -1:
    """For many short rows: a wide copy of a small target costs less than a hash table."""
    cdef vector[int64_t] sums
    cdef vector[uint8_t] touched
    sums.resize(length * job.width + kBlock)
    touched.resize(length + 1)
    job.sums, job.touched, job.length = sums.data(), touched.data(), length
    run_chunks(load_sums, job, 1, 1)
    run_chunks(add_in_order, job, (job.size + job.task_size - 1) // job.task_size, 1)
    return run_chunks(store_touched, job, 1, 1)


def add_at(Array target, Array positions, Array values):
    cdef Job job
    cdef DType wide = FLOAT64, compute = FLOAT32 if holds(FLOAT32, values.dtype) else FLOAT64
    job.adders = &kernels.float32 if compute is FLOAT32 else &kernels.float64
    if target.dtype.format.kind != kFloat:
        wide = compute = UINT64 if target.dtype is UINT64 else INT64
        job.adders = &kernels.int64
    open_input(&job.target, target, wide)
    open_input(&job.values, values, compute)
    open_output(&job.out, target, wide, kNative)
    job.out.streaming = False
    cdef int64_t length = target.dims.sizes[0]
    job.positions = <const int64_t*>(positions.storage.data + (positions.offset >> 3))
    job.size = count(&positions.dims)
    job.width = count(&target.dims) // length
    job.task_size = TASK_VALUES // min(job.width + kBlock, <int64_t>TILE)
    if job.width <= SHORT_ROW and length * job.width <= min(32 * job.size, <int64_t>MOST_SUMS):
        add_densely(&job, length)
        return

    # One addition in float32 rounds as it would in float64, and moves half the bytes.
    job.adds_in_float32 = compute is FLOAT32 and (
        target.dtype is FLOAT32
        or (target.dtype is values.dtype and compute_dtype(target.dtype) is FLOAT32)
    )
    if job.adds_in_float32:
        open_input(&job.float_target, target, FLOAT32)
        open_output(&job.float_out, target, FLOAT32, kNative)
        job.float_out.streaming = False
    cdef vector[Link] links
    cdef vector[int64_t] table
    cdef int bits = int(2 * min(job.size, length)).bit_length()
    links.resize(job.size)
    table.resize(<int64_t>1 << bits, -1)
    job.links, job.tiles = links.data(), (job.width + TILE - 1) // TILE
    with nogil:
        link_entries(&job, table.data(), bits)
    cdef int64_t tasks = job.tiles * ((job.size + job.task_size - 1) // job.task_size)
    run_chunks(add_linked, &job, tasks, setting(target.storage.device, THREADS) if tasks > 2 else 1)
