# kernels: indexing/add_at
"""Adds rows at positions. Each sum is one thread's, and takes its values in their given order."""

from libc.stdint cimport int64_t, uint8_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer
from tensorcore._backend.cpu.iterator.loaders cimport (
    Loader, Storer, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat, kNative
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64, INT64, UINT64


cdef extern from "kernels/indexing/add_at/table.h" namespace "tc" nogil:
    struct Adders:
        void (*add)(void*, const void*, int64_t) noexcept nogil
        void (*add_rows)(void*, const int64_t*, const void*, int64_t, int64_t) noexcept nogil

    struct AddAtKernels:
        Adders float32, float64, int64

    const AddAtKernels* add_at_kernels(Isa isa)


cdef const AddAtKernels* kernels = add_at_kernels(ISA)

ctypedef pair[int64_t, int64_t] Entry  # a position, and the row of values that goes there

cdef enum:
    TASK_VALUES = 64 * TILE
    SHORT_ROW = 64
    MOST_SUMS = 1 << 22


cdef struct Job:
    Loader target, values
    Storer out
    const Adders* adders
    const int64_t* positions
    const Entry* entries  # sorted
    int64_t size, width, task_size, tiles
    int64_t length  # of the target, which `sums` and `touched` cover
    int64_t* sums
    uint8_t* touched


cdef void add_sorted(void* context, int64_t task, int worker) noexcept nogil:
    """Takes a tile of columns, of each position whose first entry is in the task's range."""
    cdef const Job* job = <Job*>context
    cdef TileBuffer sums, tile
    cdef int64_t position, at = task // job.tiles * job.task_size
    cdef int64_t stop = min(at + job.task_size, job.size), column = task % job.tiles * TILE
    cdef int64_t n = min(job.width - column, <int64_t>TILE)
    cdef const void* found
    while 0 < at < stop and job.entries[at].first == job.entries[at - 1].first:
        at += 1
    while at < stop:
        position = job.entries[at].first
        load(&job.target, position * job.width + column, n, sums.bytes, False)
        while at < job.size and job.entries[at].first == position:
            found = load(
                &job.values, job.entries[at].second * job.width + column, n, tile.bytes, True
            )
            job.adders.add(sums.bytes, found, n)
            at += 1
        store(&job.out, position * job.width + column, n, sums.bytes)


cdef void add_in_order(void* context, int64_t task, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef TileBuffer tile
    cdef int64_t row, rows, at = task * job.task_size, stop = min(at + job.task_size, job.size)
    cdef uint8_t* touched = job.touched
    cdef const int64_t* positions = job.positions
    cdef const void* found
    while at < stop:
        rows = min(TILE // job.width, stop - at)
        found = load(&job.values, at * job.width, rows * job.width, tile.bytes, True)
        job.adders.add_rows(job.sums, positions + at, found, rows, job.width)
        for row in range(at, at + rows):
            touched[positions[row]] = True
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
    """For many short rows: a wide copy of a small target costs less than a sort."""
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
    cdef DType wide = FLOAT64, compute = FLOAT32 if values.dtype.format.fits_32 else FLOAT64
    job.adders = &kernels.float32 if compute is FLOAT32 else &kernels.float64
    if target.dtype.format.kind != kFloat:
        wide = compute = UINT64 if target.dtype is UINT64 else INT64
        job.adders = &kernels.int64
    open_input(&job.target, target, wide)
    open_input(&job.values, values, compute)
    open_output(&job.out, target, wide, kNative)
    job.out.streaming = False
    cdef int64_t at, length = target.dims.sizes[0]
    job.positions, job.size = <const int64_t*>positions.storage.data, count(&positions.dims)
    job.width = count(&target.dims) // length
    job.task_size = TASK_VALUES // min(job.width + kBlock, <int64_t>TILE)
    if job.width <= SHORT_ROW and length * job.width <= min(32 * job.size, <int64_t>MOST_SUMS):
        add_densely(&job, length)
        return

    cdef vector[Entry] entries
    entries.resize(job.size)
    with nogil:
        for at in range(job.size):
            entries[at].first, entries[at].second = job.positions[at], at
        sort(entries.begin(), entries.end())
    job.entries, job.tiles = entries.data(), (job.width + TILE - 1) // TILE
    cdef int64_t tasks = job.tiles * ((job.size + job.task_size - 1) // job.task_size)
    run_chunks(add_sorted, &job, tasks, setting(target.storage.device, THREADS) if tasks > 2 else 1)
