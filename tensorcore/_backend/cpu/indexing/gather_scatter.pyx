# kernels: indexing
"""Gathers and scatters raw codes by index.

The picked values are ordered by the axes before the indexed ones, then by pick, then by the axes
after them, which make up a row.
"""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport Array, count, is_contiguous
from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, container_bytes
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, run_chunks
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, run_job, start_job
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, gather, merge_axes, position_of, read, scatter, start_iterator
from tensorcore._dtypes.format cimport kNative, kNearestEven


cdef extern from "kernels/indexing/table.h" namespace "tc" nogil:
    struct Items:
        uint8_t* data
        int64_t position
        int64_t groups
        int64_t group_stride
        const int64_t* offsets
        int64_t picks
        int64_t bits

    struct IndexedAxis:
        int64_t length
        int64_t stride
        bint is_signed
        bint adds
        int outside

    struct PickKernels:
        void (*take)(const Items* items, void* dense) noexcept nogil
        void (*put)(const Items* items, const void* dense) noexcept nogil
        TileKernel find_offsets

    const PickKernels* pick_kernels(Isa isa)


cdef const PickKernels* kernels = pick_kernels(ISA)

cdef enum:
    CHUNK = 16 * TILE  # values, or items of up to a cache line
    LINE_BITS = 512


cdef struct Move:
    Picks picks
    StridedIterator groups
    StridedIterator row
    StridedIterator dense
    int64_t row_size
    int64_t size  # of the whole move and of a chunk, in rows or in values as the task counts
    int64_t chunk
    bint writing


cdef bint find_offsets(
    Array offsets, Array earlier, Array indices, int64_t length, int64_t stride, int threads
) except -1:
    """Writes `earlier + indices * stride`; `earlier` may be None. False if an index is outside."""
    cdef IndexedAxis axis
    cdef CastMode plain
    cdef TileJob job
    axis.length, axis.stride, axis.outside = length, stride, False
    axis.is_signed, axis.adds = indices.dtype.format.is_signed, earlier is not None
    plain.rounding, plain.overflow = kNearestEven, kNative
    start_job(&job, offsets, offsets.dtype, &plain)
    job.kernel, job.parameters = kernels.find_offsets, &axis
    add_input(&job, indices, offsets.dtype)
    if axis.adds:
        add_input(&job, earlier, offsets.dtype)
    run_job(&job, threads)
    return not axis.outside


cdef void iterated_axes(StridedIterator* iterator, Array array, int first, int stop) noexcept:
    cdef int axis
    start_iterator(iterator, array, &array.dims)
    iterator.dims.ndim = stop - first
    for axis in range(first, stop):
        iterator.dims.sizes[axis - first] = iterator.dims.sizes[axis]
        iterator.strides[axis - first] = iterator.strides[axis]
    merge_axes(iterator)


cdef bint rows_are_bytes(const Move* move, Array array, Array dense) noexcept:
    cdef int64_t bits = array.offset | dense.offset | move.row_size * move.row.bits
    cdef int axis
    for axis in range(move.picks.first_axis + move.picks.axes):
        bits |= array.strides[axis]
    if move.row_size > 1 and (move.row.dims.ndim > 1 or move.row.strides[0] != move.row.bits):
        return False
    return bits & 7 == 0 and is_contiguous(dense)


cdef int move_picks(
    Array array, const Picks* picks, Array dense, bint writing, int threads
) except -1:
    """Copies the picked values to `dense`, or from it if `writing`. The two do not overlap."""
    cdef Move move
    move.picks, move.writing, move.size = picks[0], writing, count(&dense.dims)
    if move.size == 0:
        return 0
    iterated_axes(&move.groups, array, 0, picks.first_axis)
    iterated_axes(&move.row, array, picks.first_axis + picks.axes, array.dims.ndim)
    iterated_axes(&move.dense, dense, 0, dense.dims.ndim)
    move.row_size, move.chunk = count(&move.row.dims), CHUNK
    cdef bint as_bytes = rows_are_bytes(&move, array, dense)
    if as_bytes:
        move.size //= move.row_size
        move.chunk = max(CHUNK // (1 + move.row_size * move.row.bits // LINE_BITS) // 4, 1)
    cdef int64_t chunks = (move.size + move.chunk - 1) // move.chunk
    # Where an index repeats, the last value must win, so writes stay in order.
    threads = 1 if writing or chunks < 3 else threads
    return run_chunks(move_byte_rows if as_bytes else move_tiles, &move, chunks, threads)


cdef void move_items(const Move* move, int64_t start, int64_t stop, uint8_t* dense) noexcept nogil:
    """Moves rows that the kernels can take as items."""
    cdef Items items
    cdef int last = move.groups.dims.ndim - 1
    cdef int64_t group, pick, picks = move.picks.count, run = move.groups.dims.sizes[last]
    items.data, items.bits = move.groups.data, move.row_size * move.row.bits
    items.group_stride = move.groups.strides[last]
    while start < stop:
        group, pick = start // picks, start % picks
        items.position, items.offsets = position_of(&move.groups, group), move.picks.offsets + pick
        items.picks = min(picks - pick, stop - start)
        items.groups = 1
        if items.picks == picks:
            items.groups = min((stop - start) // picks, run - group % run)
        if move.writing:
            kernels.put(&items, dense)
        else:
            kernels.take(&items, dense)
        start += items.groups * items.picks
        dense += items.groups * items.picks * ((items.bits + 7) >> 3)


cdef void move_byte_rows(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Move* move = <Move*>context
    cdef int64_t start = chunk * move.chunk
    cdef int64_t position = move.dense.offset + start * move.row_size * move.row.bits
    move_items(move, start, min(start + move.chunk, move.size), move.dense.data + (position >> 3))


cdef void move_row_parts(
    const Move* move, StridedIterator* row, int64_t start, int64_t stop, uint8_t* tile
) noexcept nogil:
    cdef int64_t n, within = start % move.row_size, index = start // move.row_size
    while start < stop:
        n = min(move.row_size - within, stop - start)
        row.offset = position_of(&move.groups, index // move.picks.count)
        row.offset += move.picks.offsets[index % move.picks.count]
        if move.writing:
            scatter(row, within, n, tile)
        else:
            gather(row, within, n, tile)
        tile += n * container_bytes(row.bits)
        start, within, index = start + n, 0, index + 1


cdef void move_tiles(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Move* move = <Move*>context
    cdef StridedIterator row = move.row
    cdef TileBuffer buffer
    cdef uint8_t* tile = buffer.bytes
    cdef int64_t n, start = chunk * move.chunk, stop = min(start + move.chunk, move.size)
    while start < stop:
        n = min(stop - start, TILE)
        if move.writing:
            tile = <uint8_t*>read(&move.dense, start, n, buffer.bytes)
        if move.row_size == 1:
            move_items(move, start, start + n, tile)
        else:
            move_row_parts(move, &row, start, start + n, tile)
        if not move.writing:
            scatter(&move.dense, start, n, tile)
        start += n
