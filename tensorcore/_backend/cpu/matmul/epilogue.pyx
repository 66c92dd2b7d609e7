"""The epilogue that casts a matmul's sums to the result's dtype, and stores them."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, convert, plan_conversion
from tensorcore._backend.cpu.elementwise.tiles cimport random_bits_from
from tensorcore._backend.cpu.iterator.strided cimport locate, merge_axes, scatter, start_iterator
from tensorcore._backend.cpu.matmul.operands cimport format_of, kF64
from tensorcore._backend.cpu.matmul.problem cimport Problem, Tile
from tensorcore._core.array cimport Array, is_contiguous
from tensorcore._dtypes.format cimport Format, kNative, kNearestEven, kRaise


cdef extern from *:
    int __ATOMIC_ACQUIRE, __ATOMIC_RELEASE
    bint __atomic_test_and_set(void* flag, int order) nogil
    void __atomic_clear(void* flag, int order) nogil


cdef void start_store(Store* store, Problem* problem, Array out, const CastMode* how) noexcept:
    """Sets a planned problem's epilogue. `out` lists the sums in row-major order."""
    cdef const Format* target = &out.dtype.format
    cdef bint raises = how.overflow == kRaise
    start_iterator(&store.iterator, out, &out.dims)
    merge_axes(&store.iterator)
    store.columns, store.size = problem.mn_size[1], problem.result.bits // 8
    store.cast_mode, store.overflow_index, store.lock = how[0], -1, 0
    store.check.length, store.check.needs_random_bits = 0, False
    plan_conversion(
        &store.conversion, problem.result, target, how.rounding, kNative if raises else how.overflow
    )
    if raises:
        plan_conversion(&store.check, problem.result, target, how.rounding, kRaise)
        plan_conversion(&store.widening, problem.result, format_of(kF64), kNearestEven, kNative)
    problem.epilogue, problem.context = store_tile, store
    problem.direct_result = NULL
    if not store.conversion.length and not store.check.length and is_contiguous(out):
        problem.direct_result = out.storage.data + (out.offset >> 3)


cdef void check_run(
    Store* store, int64_t index, const uint8_t* sums, int64_t n, const uint32_t* random_bits
) noexcept nogil:
    cdef TileBuffer tile
    convert(&store.check, sums, tile.bytes, n, random_bits)
    cdef uint8_t* flag = <uint8_t*>memchr(tile.bytes, 1, n)
    if flag == NULL:
        return
    cdef int64_t first = flag - tile.bytes
    if store.widening.length:
        convert(&store.widening, sums, tile.bytes, n, NULL)
        sums = tile.bytes
    while __atomic_test_and_set(&store.lock, __ATOMIC_ACQUIRE):
        pass
    if store.overflow_index < 0 or index + first < store.overflow_index:
        store.overflow_index, store.overflowed = index + first, (<double*>sums)[first]
    __atomic_clear(&store.lock, __ATOMIC_RELEASE)


cdef void store_run(Store* store, int64_t index, const uint8_t* sums, int64_t n) noexcept nogil:
    cdef TileBuffer codes, bits_tile
    cdef uint32_t* random_bits = NULL
    if store.conversion.needs_random_bits or store.check.needs_random_bits:
        random_bits = random_bits_from(&store.cast_mode.random_bits, index, n, &bits_tile)
    if store.check.length:
        check_run(store, index, sums, n, random_bits)
    if not store.conversion.length:
        scatter(&store.iterator, index, n, sums)
        return
    cdef void* place = locate(&store.iterator, index, n)
    convert(&store.conversion, sums, place if place else <void*>codes.bytes, n, random_bits)
    if place == NULL:
        scatter(&store.iterator, index, n, codes.bytes)


cdef void store_tile(void* context, const Tile* tile, int worker) noexcept nogil:
    cdef Store* store = <Store*>context
    cdef int64_t row, done, rows = tile.rows, length = tile.columns
    if length == store.columns and tile.sums.stride == length * store.size:
        rows, length = 1, rows * length
    for row in range(rows):
        done = 0
        while done < length:
            store_run(
                store, (tile.row + row) * store.columns + tile.column + done,
                tile.sums.data + row * tile.sums.stride + done * store.size,
                min(<int64_t>TILE, length - done),
            )
            done += TILE
