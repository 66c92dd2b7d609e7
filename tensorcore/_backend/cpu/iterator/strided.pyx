# kernels: iterator
"""Reads and writes any run of an array's values, whatever its strides and packing.

In a tile each code has a container of 1, 2, 4 or 8 bytes. A run may cross rows, so short rows still
fill a tile. It is copied in patches: two-dimensional strided blocks.
"""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.cast.conversion cimport TileBuffer, container_bytes
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock
from tensorcore._core.array cimport Array, Shape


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
    TINY_PATCH = 64  # values; below this, locating a patch costs more than copying it


cdef void start_iterator(StridedIterator* it, Array array, const Shape* dims) noexcept:
    """The array must broadcast to `dims`. Call `merge_axes` before reading or writing."""
    cdef int axis, own
    it.data, it.offset, it.bits = array.storage.data, array.offset, array.dtype.bits
    it.dims.ndim = dims.ndim
    for axis in range(dims.ndim):
        own = axis - (dims.ndim - array.dims.ndim)
        it.dims.sizes[axis] = dims.sizes[axis]
        it.strides[axis] = array.strides[own] if own >= 0 and array.dims.sizes[own] > 1 else 0


cdef void merge_axes(StridedIterator* it) noexcept nogil:
    """Leaves the fewest axes, but at least one, that give the same values in the same order."""
    cdef int axis, last = -1
    cdef int64_t size
    for axis in range(it.dims.ndim):
        size = it.dims.sizes[axis]
        if size == 1:
            continue
        if last >= 0 and it.strides[last] == it.strides[axis] * size:
            size *= it.dims.sizes[last]
        else:
            last += 1
        it.dims.sizes[last], it.strides[last] = size, it.strides[axis]
    if last < 0:
        last, it.dims.sizes[0], it.strides[0] = 0, 1, 0
    it.dims.ndim = last + 1


cdef inline void find_patch(
    const StridedIterator* it, int64_t start, int64_t n, Patch* patch
) noexcept nogil:
    """The most values from `start` on that are part of one row, or whole evenly spaced rows."""
    cdef int axis, last = it.dims.ndim - 1
    cdef int64_t size, index
    patch.data, patch.bits, patch.stride = it.data, it.bits, it.strides[last]
    patch.position, patch.rows, patch.row_stride, patch.columns = it.offset, 1, 0, n
    patch.offsets = NULL
    for axis in range(last, -1, -1):
        size = it.dims.sizes[axis]
        index = start % size if axis else start
        start = start // size if axis else 0
        patch.position += index * it.strides[axis]
        if axis == last:
            patch.columns = min(n, size - index)
        elif axis == last - 1 and patch.columns == it.dims.sizes[last]:
            patch.rows, patch.row_stride = min(n // patch.columns, size - index), it.strides[axis]


cdef void* locate(const StridedIterator* it, int64_t start, int64_t n) noexcept nogil:
    """The address of these values, if a kernel can use them in place: whole blocks in a row."""
    cdef Patch patch
    if it.bits & 7 or n % kBlock or it.strides[it.dims.ndim - 1] != it.bits:
        return NULL
    find_patch(it, start, n, &patch)
    return it.data + (patch.position >> 3) if patch.columns == n else NULL


cdef inline void move_patches(
    const StridedIterator* it, int64_t start, int64_t n, void* tile, Mover mover,
    const int64_t* offsets,
) noexcept nogil:
    cdef Patch patch
    cdef int64_t done = 0
    while done < n:
        find_patch(it, start + done, n - done, &patch)
        if offsets:
            patch.offsets = offsets + (start + done) % it.dims.sizes[it.dims.ndim - 1]
        mover(&patch, <uint8_t*>tile + done * container_bytes(it.bits))
        done += patch.rows * patch.columns


cdef void move_listed(
    StridedIterator it, int64_t start, int64_t n, void* tile, Mover mover
) noexcept nogil:
    """For short inner axes: merges them into one, with a list of its values' offsets."""
    cdef int64_t offsets[TINY_PATCH]
    cdef int64_t i, listed = 1
    cdef int axis = it.dims.ndim - 1
    while it.strides[axis] == it.bits and it.bits in (8, 16, 32):  # neighbours move as one
        if (it.dims.sizes[axis] | start | n) & 1:
            break
        it.bits = it.strides[axis] = 2 * it.bits
        it.dims.sizes[axis], start, n = it.dims.sizes[axis] // 2, start // 2, n // 2
    offsets[0] = 0
    while axis > 0 and listed * it.dims.sizes[axis] <= TINY_PATCH:
        for i in range(listed, listed * it.dims.sizes[axis]):
            offsets[i] = offsets[i - listed] + it.strides[axis]
        listed *= it.dims.sizes[axis]
        axis -= 1
    it.dims.ndim, it.dims.sizes[axis + 1], it.strides[axis + 1] = axis + 2, listed, 0
    move_patches(&it, start, n, tile, mover, offsets)


cdef inline void move(
    const StridedIterator* it, int64_t start, int64_t n, void* tile, Mover mover
) noexcept nogil:
    cdef const int64_t* inner = &it.dims.sizes[it.dims.ndim - 1]
    if it.dims.ndim > 2 and n > TINY_PATCH and inner[0] * inner[-1] <= TINY_PATCH:
        move_listed(it[0], start, n, tile, mover)
    else:
        move_patches(it, start, n, tile, mover, NULL)


cdef void gather(const StridedIterator* it, int64_t start, int64_t n, void* tile) noexcept nogil:
    move(it, start, n, tile, kernels.gather)


cdef const void* read(
    const StridedIterator* it, int64_t start, int64_t n, void* tile
) noexcept nogil:
    """The values in place if they can be, else gathered into `tile`."""
    cdef const void* found = locate(it, start, n)
    if found == NULL:
        gather(it, start, n, tile)
        return tile
    return found


cdef void scatter(
    const StridedIterator* it, int64_t start, int64_t n, const void* tile
) noexcept nogil:
    move(it, start, n, <void*>tile, <Mover>kernels.scatter)


cdef void scatter_past_caches(
    const StridedIterator* it, int64_t start, int64_t n, const void* tile
) noexcept nogil:
    """As `scatter`, but by non-temporal stores if the values are a run of whole bytes."""
    cdef TileBuffer packed
    cdef Patch run, staged = Patch(&packed.bytes[0], 0, 1, 0, n, it.bits, it.bits, NULL)
    find_patch(it, start, n, &run)
    if run.columns < n or run.stride != it.bits or (run.position | n * it.bits) & 7:
        scatter(it, start, n, tile)
        return
    if it.bits & 7:
        kernels.scatter(&staged, tile)
        tile = packed.bytes
    kernels.stream(it.data + (run.position >> 3), tile, n * it.bits >> 3)


cdef void stream(void* to, const void* tile, int64_t nbytes) noexcept nogil:
    kernels.stream(to, tile, nbytes)


cdef void finish_streaming() noexcept nogil:
    kernels.finish_streaming()
