# kernels: iterator
"""Reads and writes any run of an array's values, whatever its strides and packing.

A tile holds one code per container. A run may cross rows, so short rows still fill a tile.
"""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport Array, Shape
from tensorcore._backend.cpu.cast.conversion cimport TileBuffer, container_bytes
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock


cdef extern from "kernels/iterator/table.h" namespace "tc" nogil:
    struct Patch:
        uint8_t* data
        int64_t position
        int64_t rows
        int64_t row_stride
        int64_t columns
        int64_t stride
        int bits
        const int64_t* offsets

    struct IteratorKernels:
        void (*gather)(const Patch* patch, void* tile) noexcept nogil
        void (*scatter)(const Patch* patch, const void* tile) noexcept nogil
        void (*stream)(void* to, const void* source, int64_t nbytes) noexcept nogil
        void (*finish_streaming)() noexcept nogil

    const IteratorKernels* iterator_kernels(Isa isa)


cdef const IteratorKernels* kernels = iterator_kernels(ISA)

ctypedef void (*Mover)(const Patch* patch, void* tile) noexcept nogil

cdef enum:
    TINY_PATCH = 64  # values, for which finding a patch takes longer than moving it


cdef void start_iterator(StridedIterator* iterator, Array array, const Shape* dims) noexcept:
    """The array must broadcast to `dims`. Call `merge_axes` before reading or writing."""
    cdef int axis, own
    iterator.data, iterator.offset, iterator.bits = array.storage.data, array.offset, array.dtype.bits
    iterator.dims.ndim = dims.ndim
    for axis in range(dims.ndim):
        own = axis - (dims.ndim - array.dims.ndim)
        iterator.dims.sizes[axis] = dims.sizes[axis]
        iterator.strides[axis] = array.strides[own] if own >= 0 and array.dims.sizes[own] > 1 else 0


cdef void merge_axes(StridedIterator* iterator) noexcept nogil:
    """Leaves the fewest axes, but at least one, that give the same values in the same order."""
    cdef int axis, last = -1
    cdef int64_t size
    for axis in range(iterator.dims.ndim):
        size = iterator.dims.sizes[axis]
        if size == 1:
            continue
        if last >= 0 and iterator.strides[last] == iterator.strides[axis] * size:
            size *= iterator.dims.sizes[last]
        else:
            last += 1
        iterator.dims.sizes[last], iterator.strides[last] = size, iterator.strides[axis]
    if last < 0:
        last, iterator.dims.sizes[0], iterator.strides[0] = 0, 1, 0
    iterator.dims.ndim = last + 1


cdef inline void find_patch(
    const StridedIterator* iterator, int64_t start, int64_t n, Patch* patch
) noexcept nogil:
    """The most values from `start` on that are part of one row, or whole evenly spaced rows."""
    cdef int axis, last = iterator.dims.ndim - 1
    cdef int64_t size, index
    patch.data, patch.bits, patch.stride = iterator.data, iterator.bits, iterator.strides[last]
    patch.position, patch.rows, patch.row_stride, patch.columns = iterator.offset, 1, 0, n
    patch.offsets = NULL
    for axis in range(last, -1, -1):
        size = iterator.dims.sizes[axis]
        index = start % size if axis else start
        start = start // size if axis else 0
        patch.position += index * iterator.strides[axis]
        if axis == last:
            patch.columns = min(n, size - index)
        elif axis == last - 1 and patch.columns == iterator.dims.sizes[last]:
            patch.rows, patch.row_stride = min(n // patch.columns, size - index), iterator.strides[axis]


cdef void* locate(const StridedIterator* iterator, int64_t start, int64_t n) noexcept nogil:
    """The address of these values, if a kernel can use them in place: whole blocks in a row."""
    cdef Patch patch
    if iterator.bits & 7 or n % kBlock or iterator.strides[iterator.dims.ndim - 1] != iterator.bits:
        return NULL
    find_patch(iterator, start, n, &patch)
    return iterator.data + (patch.position >> 3) if patch.columns == n else NULL


cdef inline void move_patches(
    const StridedIterator* iterator, int64_t start, int64_t n, void* tile, Mover mover, const int64_t* offsets
) noexcept nogil:
    cdef Patch patch
    cdef int64_t done = 0
    while done < n:
        find_patch(iterator, start + done, n - done, &patch)
        if offsets:
            patch.offsets = offsets + (start + done) % iterator.dims.sizes[iterator.dims.ndim - 1]
        mover(&patch, <uint8_t*>tile + done * container_bytes(iterator.bits))
        done += patch.rows * patch.columns


cdef void move_listed(StridedIterator iterator, int64_t start, int64_t n, void* tile, Mover mover) noexcept nogil:
    """Makes one axis of the last few, and lists where its values lie."""
    cdef int64_t offsets[TINY_PATCH]
    cdef int64_t i, listed = 1
    cdef int axis = iterator.dims.ndim - 1
    while iterator.strides[axis] == iterator.bits and iterator.bits in (8, 16, 32):  # neighbours move as one
        if (iterator.dims.sizes[axis] | start | n) & 1:
            break
        iterator.bits = iterator.strides[axis] = 2 * iterator.bits
        iterator.dims.sizes[axis], start, n = iterator.dims.sizes[axis] // 2, start // 2, n // 2
    offsets[0] = 0
    while axis > 0 and listed * iterator.dims.sizes[axis] <= TINY_PATCH:
        for i in range(listed, listed * iterator.dims.sizes[axis]):
            offsets[i] = offsets[i - listed] + iterator.strides[axis]
        listed *= iterator.dims.sizes[axis]
        axis -= 1
    iterator.dims.ndim, iterator.dims.sizes[axis + 1], iterator.strides[axis + 1] = axis + 2, listed, 0
    move_patches(&iterator, start, n, tile, mover, offsets)


cdef inline void move(
    const StridedIterator* iterator, int64_t start, int64_t n, void* tile, Mover mover
) noexcept nogil:
    cdef const int64_t* inner = &iterator.dims.sizes[iterator.dims.ndim - 1]
    if iterator.dims.ndim > 2 and n > TINY_PATCH and inner[0] * inner[-1] <= TINY_PATCH:
        move_listed(iterator[0], start, n, tile, mover)
    else:
        move_patches(iterator, start, n, tile, mover, NULL)


cdef void gather(const StridedIterator* iterator, int64_t start, int64_t n, void* tile) noexcept nogil:
    move(iterator, start, n, tile, kernels.gather)


cdef const void* read(const StridedIterator* iterator, int64_t start, int64_t n, void* tile) noexcept nogil:
    """The values in place if they can be, else gathered into `tile`."""
    cdef const void* found = locate(iterator, start, n)
    if found == NULL:
        gather(iterator, start, n, tile)
        return tile
    return found


cdef void scatter(const StridedIterator* iterator, int64_t start, int64_t n, const void* tile) noexcept nogil:
    move(iterator, start, n, <void*>tile, <Mover>kernels.scatter)


cdef void scatter_past_caches(
    const StridedIterator* iterator, int64_t start, int64_t n, const void* tile
) noexcept nogil:
    """As `scatter`, but streamed if the values are a run of whole bytes. They fit a TileBuffer."""
    cdef TileBuffer packed
    cdef Patch run, staged = Patch(&packed.bytes[0], 0, 1, 0, n, iterator.bits, iterator.bits, NULL)
    find_patch(iterator, start, n, &run)
    if run.columns < n or run.stride != iterator.bits or (run.position | n * iterator.bits) & 7:
        scatter(iterator, start, n, tile)
        return
    if iterator.bits & 7:
        kernels.scatter(&staged, tile)
        tile = packed.bytes
    kernels.stream(iterator.data + (run.position >> 3), tile, n * iterator.bits >> 3)


cdef void stream(void* to, const void* tile, int64_t nbytes) noexcept nogil:
    kernels.stream(to, tile, nbytes)


cdef void finish_streaming() noexcept nogil:
    kernels.finish_streaming()
