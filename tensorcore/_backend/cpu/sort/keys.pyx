# kernels: sort
"""Sort keys, and two algorithms that NumPy lacks: counting sort and a stable top-k."""

from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint16_t, uint64_t
from libcpp.algorithm cimport fill, nth_element, sort
from libcpp.vector cimport vector

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, container_bytes
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, run_job, start_job
from tensorcore._backend.cpu.iterator.strided cimport (
    StridedIterator, merge_axes, read, start_iterator,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, kBlock, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.format cimport kNative, kNearestEven

from tensorcore._core.interrupts import run_interruptibly


cdef extern from "kernels/sort/table.h" namespace "tc" nogil:
    struct KeyLayout:
        bint is_float, sign_is_nan
        uint64_t sign, largest, zero_key, nan_key, flip

    struct Ranked:
        uint64_t key
        int64_t index

    struct KeyKernels:
        TileKernel to_keys, to_codes
        int64_t (*keep_lowest)(
            const void* keys, int64_t n, int64_t start, uint64_t limit, Ranked* kept,
            int64_t* count, int64_t room,
        ) noexcept nogil

    struct OrderingKernels:
        KeyKernels by_container[4]

    const OrderingKernels* ordering_kernels(Isa isa)


cdef enum:
    CHUNK = 16 * TILE


cdef struct Search:
    StridedIterator iterator
    const KeyLayout* layout
    const KeyKernels* kernels
    int64_t rows, length, k
    int64_t chunk  # rows
    int64_t room  # candidates that are gathered before the worst are dropped
    Ranked* candidates  # `room + kBlock` for each worker
    int64_t* indices


cdef struct Counting:
    void* keys
    int bits
    int64_t rows, length
    int64_t chunk  # rows
    int64_t* counts  # one for each key, for each worker


ctypedef fused ShortKey:
    uint8_t
    uint16_t


cdef const KeyKernels* kernels_for(int bits) noexcept:
    return &ordering_kernels(ISA).by_container[(bits > 8) + (bits > 16) + (bits > 32)]


cdef KeyLayout as_struct(layout) except *:
    cdef KeyLayout to
    to.is_float, to.sign_is_nan, to.sign, to.largest, to.zero_key, to.nan_key, to.flip = layout
    return to


def recode(Array out not None, Array source not None, layout, bint inverse):
    cdef const KeyKernels* kernels = kernels_for(source.dtype.bits)
    cdef KeyLayout parameters
    cdef CastMode plain
    cdef TileJob job
    plain.rounding, plain.overflow = kNearestEven, kNative
    start_job(&job, out, out.dtype, &plain)
    job.kernel = NULL
    if layout is not None:
        parameters, job.parameters = as_struct(layout), &parameters
        job.kernel = kernels.to_codes if inverse else kernels.to_keys
    add_input(&job, source, source.dtype)
    run_job(&job, setting(out.storage.device, THREADS))


def counting_sort(Array keys not None, int bits):
    cdef int threads = setting(keys.storage.device, THREADS)
    if bits > 16 or keys.shape[-1] < 1 << bits:
        return False
    # The pool looks for Ctrl-C only between rows.
    run_interruptibly(lambda: sort_by_counting(keys, bits, threads), keys.shape[-1] // 16)
    return True


def select_first(Array indices not None, Array array not None, layout):
    cdef KeyLayout parameters = as_struct(layout)
    cdef int threads = setting(array.storage.device, THREADS), last = array.dims.ndim - 1
    work = array.dims.sizes[last] // 8 + 4 * indices.dims.sizes[last]  # of one row
    run_interruptibly(lambda: find_first(indices, array, &parameters, threads), work)


cdef int sort_by_counting(Array keys, int bits, int threads) except -1:
    """Sorts each row of contiguous keys of up to 16 bits."""
    cdef Counting job
    cdef vector[int64_t] counts
    if count(&keys.dims) == 0:
        return 0
    job.keys, job.bits, job.length = keys.storage.data, bits, keys.dims.sizes[keys.dims.ndim - 1]
    job.rows, job.chunk = count(&keys.dims) // job.length, max(CHUNK // job.length, 1)
    cdef int64_t chunks = (job.rows + job.chunk - 1) // job.chunk
    threads = min(threads, chunks)
    counts.resize(threads * ((1 << bits) + kBlock))
    job.counts = counts.data()
    return run_chunks(count_rows, &job, chunks, threads)


cdef void count_rows(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Counting* job = <Counting*>context
    cdef int64_t* counts = job.counts + worker * ((1 << job.bits) + kBlock)
    cdef int64_t row
    for row in range(chunk * job.chunk, min((chunk + 1) * job.chunk, job.rows)):
        if job.bits <= 8:
            count_row(<uint8_t*>job.keys + row * job.length, job.length, counts, job.bits)
        else:
            count_row(<uint16_t*>job.keys + row * job.length, job.length, counts, job.bits)


cdef void count_row(ShortKey* keys, int64_t length, int64_t* counts, int bits) noexcept nogil:
    """The counts are zero before and after."""
    cdef int64_t i
    for i in range(length):
        counts[keys[i]] += 1
    for i in range(1 << bits):
        fill(keys, keys + counts[i], <ShortKey>i)
        keys += counts[i]
        counts[i] = 0


cdef int find_first(Array indices, Array array, const KeyLayout* layout, int threads) except -1:
    cdef Search search
    cdef vector[Ranked] candidates
    cdef int last = array.dims.ndim - 1
    if count(&indices.dims) == 0:
        return 0
    start_iterator(&search.iterator, array, &array.dims)
    merge_axes(&search.iterator)
    search.layout, search.kernels = layout, kernels_for(array.dtype.bits)
    search.length, search.k = array.dims.sizes[last], indices.dims.sizes[last]
    search.rows, search.chunk = count(&indices.dims) // search.k, max(CHUNK // search.length, 1)
    search.room = min(2 * search.k + 16, search.length + 1)
    cdef int64_t chunks = (search.rows + search.chunk - 1) // search.chunk
    threads = min(threads, chunks)
    candidates.resize(threads * (search.room + kBlock))
    search.candidates, search.indices = candidates.data(), <int64_t*>indices.storage.data
    return run_chunks(search_rows, &search, chunks, threads)


cdef void search_rows(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Ranked* kept = search.candidates + worker * (search.room + kBlock)
    cdef int64_t row, size, i
    for row in range(chunk * search.chunk, min((chunk + 1) * search.chunk, search.rows)):
        size = find_candidates(search, row, kept)
        nth_element(kept, kept + search.k, kept + size)
        sort(kept, kept + search.k)
        for i in range(search.k):
            search.indices[row * search.k + i] = kept[i].index


cdef int64_t find_candidates(const Search* search, int64_t row, Ranked* kept) noexcept nogil:
    cdef TileBuffer tile
    cdef const void* codes
    cdef const uint8_t* keys
    cdef uint64_t limit = UINT64_MAX
    cdef int64_t n, done, size = 0, start = 0
    while start < search.length:
        n, done = min(search.length - start, TILE), 0
        codes = read(&search.iterator, row * search.length + start, n, tile.bytes)
        search.kernels.to_keys(&codes, tile.bytes, n, 0, search.layout)
        while done < n:
            keys = tile.bytes + done * container_bytes(search.iterator.bits)
            done += search.kernels.keep_lowest(
                keys, n - done, start + done, limit, kept, &size, search.room
            )
            if size >= search.room:
                nth_element(kept, kept + search.k - 1, kept + size)
                # A later value that only ties with the k-th loses to it.
                size, limit = search.k, kept[search.k - 1].key - 1
                if limit == UINT64_MAX:
                    return size
        start += n
    return size
