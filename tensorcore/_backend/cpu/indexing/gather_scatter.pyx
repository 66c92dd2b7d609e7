# kernels: indexing
"""Gathers and scatters raw codes by index.

On the dense side, values are ordered by the axes before the indexed ones (groups), then by entry
in the list of offsets, then by the axes after them (a row).
"""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, container_bytes
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, run_job, start_job
from tensorcore._backend.cpu.iterator.strided cimport (
    StridedIterator, gather, merge_axes, position_of, read, scatter, start_iterator,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, run_chunks
from tensorcore._core.array cimport Array, count, is_contiguous
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.format cimport kNative, kNearestEven


cdef extern from "kernels/indexing/table.h" namespace "tc" nogil:
    struct Items:
        uint8_t* data
        int64_t position, groups, group_stride
        const int64_t* offsets
        int64_t entries, bits

    struct IndexedAxis:
        int64_t length, stride
        bint is_signed, adds
        int outside

    struct IndexingKernels:
        void (*take)(const Items* items, void* dense) noexcept nogil
        void (*put)(const Items* items, const void* dense) noexcept nogil
        TileKernel find_offsets

    const IndexingKernels* indexing_kernels(Isa isa)


cdef const IndexingKernels* kernels = indexing_kernels(ISA)

cdef enum:
    CHUNK = 16 * TILE  # values, or items of up to a cache line
    LINE_BITS = 512


cdef struct Move:
    const int64_t* offsets  # in bits
    int64_t entries
    StridedIterator groups, row, dense
    int64_t row_size
    int64_t size  # of the whole move and of a chunk, in rows or in values as the task counts
    int64_t chunk
    bint writing


def index_offsets(Array offsets, Array earlier, Array indices, int64_t length, int64_t stride):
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
    run_job(&job, setting(offsets.storage.device, THREADS))
    return not axis.outside


cdef void iterated_axes(StridedIterator* iterator, Array array, int first, int stop) noexcept:
    cdef int axis
    start_iterator(iterator, array, &array.dims)
    iterator.dims.ndim = stop - first
    for axis in range(first, stop):
        iterator.dims.sizes[axis - first] = iterator.dims.sizes[axis]
        iterator.strides[axis - first] = iterator.strides[axis]
    merge_axes(iterator)


cdef bint rows_are_bytes(const Move* move, Array array, int row_axis, Array dense) noexcept:
    cdef int64_t bits = array.offset | dense.offset | move.row_size * move.row.bits
    cdef int axis
    for axis in range(row_axis):
        bits |= array.strides[axis]
    if move.row_size > 1 and (move.row.dims.ndim > 1 or move.row.strides[0] != move.row.bits):
        return False
    return bits & 7 == 0 and is_contiguous(dense)


def copy_indexed(Array array, int first_axis, int axes, Array offsets, Array dense, bint writing):
    """Copies the indexed values to `dense`, or from it if `writing`. The two do not overlap."""
    cdef Move move
    move.offsets, move.entries = <const int64_t*>offsets.storage.data, count(&offsets.dims)
    move.writing, move.size = writing, count(&dense.dims)
    if move.size == 0:
        return
    iterated_axes(&move.groups, array, 0, first_axis)
    iterated_axes(&move.row, array, first_axis + axes, array.dims.ndim)
    iterated_axes(&move.dense, dense, 0, dense.dims.ndim)
    move.row_size, move.chunk = count(&move.row.dims), CHUNK
    cdef bint as_bytes = rows_are_bytes(&move, array, first_axis + axes, dense)
    if as_bytes:
        move.size //= move.row_size
        move.chunk = max(CHUNK // (1 + move.row_size * move.row.bits // LINE_BITS) // 4, 1)
    cdef int64_t chunks = (move.size + move.chunk - 1) // move.chunk
    # Where an index repeats, the last value must win, so writes stay in order.
    cdef int threads = 1 if writing or chunks < 3 else setting(array.storage.device, THREADS)
    run_chunks(move_byte_rows if as_bytes else move_tiles, &move, chunks, threads)


cdef void move_items(const Move* move, int64_t start, int64_t stop, uint8_t* dense) noexcept nogil:
    """Moves rows that the kernels can take as items."""
    cdef Items items
    cdef int last = move.groups.dims.ndim - 1
    cdef int64_t group, entry, entries = move.entries, run = move.groups.dims.sizes[last]
    items.data, items.bits = move.groups.data, move.row_size * move.row.bits
    items.group_stride = move.groups.strides[last]
    while start < stop:
        group, entry = start // entries, start % entries
        items.position, items.offsets = position_of(&move.groups, group), move.offsets + entry
        items.entries = min(entries - entry, stop - start)
        items.groups = 1
        if items.entries == entries:
            items.groups = min((stop - start) // entries, run - group % run)
        if move.writing:
            kernels.put(&items, dense)
        else:
            kernels.take(&items, dense)
        start += items.groups * items.entries
        dense += items.groups * items.entries * ((items.bits + 7) >> 3)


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
        row.offset = position_of(&move.groups, index // move.entries)
        row.offset += move.offsets[index % move.entries]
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
