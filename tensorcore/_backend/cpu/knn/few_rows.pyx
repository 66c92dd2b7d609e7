# kernels: knn/few_rows
"""Many queries against few rows, as in k-means. The rows are loaded and packed once."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from tensorcore._backend.cpu.knn.distances cimport (
    DistanceComputer, ListedPairs, Measure, Part, Segment, Selection, carve, id_at, load_rows,
    row_at, selection_of,
)
from tensorcore._backend.cpu.knn.prefilter cimport Frame, Origin
from tensorcore._backend.cpu.knn.top_k cimport Candidate, rank_of, score_at, sort_candidates
from tensorcore._backend.cpu.matmul.operands cimport MN_AXIS, Plane, Rows, divide_up, round_up
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks
from tensorcore._core.array cimport Array, first_byte


cdef extern from "kernels/knn/few_rows/table.h" namespace "tc" nogil:
    enum:
        kPanelRows
        kMostPackedRows
        kQueryBatch

    struct RowCodes:
        int32_t* codes
        float* gains

    struct PackedRows:
        int64_t count
        float* biases
        RowCodes shorts
        RowCodes bytes
        float* floats
        int32_t* starts

    struct Upcoming:
        const uint8_t* data
        int64_t bytes

    struct FewRowsKernels:
        int64_t (*scratch_bytes)(int64_t width) noexcept nogil
        bint (*pack)(
            const Frame* frame, const uint8_t* rows, int64_t stride, int k, PackedRows* to,
            uint8_t* scratch,
        ) noexcept nogil
        void (*find_candidates)(
            const Frame* frame, PackedRows* rows, const uint8_t* queries, int64_t stride,
            int count, int k, Upcoming upcoming, uint8_t* scratch, uint16_t* places, int32_t* ends,
        ) noexcept nogil

    const FewRowsKernels* few_rows_kernels(Isa isa)


cdef const FewRowsKernels* kernels = few_rows_kernels(ISA)

cdef enum:
    MOST_BATCHES = 16  # in a chunk, whose first batch is not prefetched
    CHUNKS_PER_THREAD = 16
    SCRATCH_BYTES = 40 << 20

MOST_ROWS = kMostPackedRows
MOST_K = kPanelRows // 2


cdef struct Job:
    const Measure* measure
    const Frame* frame
    const Part* queries
    const Selection* selections
    int64_t selection_count
    uint8_t* rows  # prepared
    int64_t* ids
    PackedRows packed
    bint is_bounded
    int k
    int64_t chunk  # in queries
    uint8_t* workers
    int64_t worker_bytes
    uint8_t* distances
    int size  # of a distance, in bytes
    int64_t* indices
    double* scores  # may be NULL


cdef struct Worker:
    uint8_t* queries  # prepared
    uint8_t* scratch
    uint16_t* places
    double* listed_scores
    Candidate* candidates
    double* scores


cdef int64_t carve_worker(Worker* worker, const Job* job, uint8_t* start) noexcept nogil:
    cdef uint8_t* memory = start
    cdef int64_t n = job.packed.count
    worker.queries = carve(&memory, kQueryBatch * job.measure.row_bytes)
    worker.scratch = carve(&memory, kernels.scratch_bytes(job.frame.width))
    worker.places = <uint16_t*>carve(&memory, (kQueryBatch * n + 1) * sizeof(uint16_t))
    worker.listed_scores = <double*>carve(&memory, kQueryBatch * n * sizeof(double))
    worker.candidates = <Candidate*>carve(&memory, n * sizeof(Candidate))
    worker.scores = <double*>carve(&memory, kQueryBatch * job.k * sizeof(double))
    return <size_t>memory - <size_t>start


cdef RowCodes carve_codes(int64_t rows, int64_t row_bytes, uint8_t** memory) noexcept:
    cdef int32_t* codes = <int32_t*>carve(memory, rows * round_up(row_bytes, 4))
    return RowCodes(codes, <float*>carve(memory, rows * sizeof(float)))


cdef int64_t carve_job(Job* job, int threads, uint8_t* start) noexcept:
    cdef uint8_t* memory = start
    cdef int64_t n = round_up(job.packed.count, kPanelRows)
    job.selections = <Selection*>carve(&memory, job.selection_count * sizeof(Selection))
    job.rows = carve(&memory, n * job.measure.row_bytes)
    job.ids = <int64_t*>carve(&memory, n * sizeof(int64_t))
    job.packed.biases = <float*>carve(&memory, n * sizeof(float))
    job.packed.shorts = carve_codes(n, 2 * job.frame.width, &memory)
    job.packed.bytes = carve_codes(n, job.frame.width, &memory)
    job.packed.floats = <float*>carve(&memory, n * round_up(job.frame.width, kBlock) * 4)
    job.packed.starts = <int32_t*>carve(&memory, n * sizeof(int32_t))
    job.workers = carve(&memory, threads * job.worker_bytes)
    return <size_t>memory - <size_t>start


cdef void pack_rows(void* context, int64_t chunk, int number) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Selection* selection
    cdef int64_t i, j, row, n = 0, stride = job.measure.row_bytes
    for i in range(job.selection_count):
        selection = &job.selections[i]
        for j in range(selection.count):
            if not selection.mask or selection.mask[j]:
                row = row_at(selection, j)
                load_rows(job.measure, selection.part, row, 1, job.rows + n * stride)
                job.ids[n] = id_at(selection, row)
                n += 1
    job.is_bounded = kernels.pack(job.frame, job.rows, stride, job.k, &job.packed, job.workers)


cdef Upcoming stored_queries(const Job* job, int64_t first, int64_t count) noexcept nogil:
    """Their bytes, if they are contiguous; else none."""
    cdef const Plane* plane = &job.queries.wide.codes
    cdef int64_t bits = job.frame.width * plane.format.bits
    if plane.strides[MN_AXIS] != bits:
        return Upcoming(NULL, 0)
    return Upcoming(plane.data + ((plane.offset + first * bits) >> 3), count * bits // 8)


cdef void search_batch(
    Job* job, const Worker* worker, int64_t first, int count, Upcoming upcoming
) noexcept nogil:
    cdef const Measure* measure = job.measure
    cdef Rows queries = load_rows(measure, job.queries, first, count, worker.queries)
    cdef int32_t ends[kQueryBatch]
    kernels.find_candidates(
        job.frame, &job.packed, queries.data, queries.stride, count, job.k, upcoming,
        worker.scratch, worker.places, &ends[0],
    )
    cdef int64_t i, j, n, place, rank, start = 0, k = job.k
    cdef double* scores = job.scores + first * k if job.scores else worker.scores
    cdef int64_t* indices = job.indices + first * k
    cdef ListedPairs pairs = ListedPairs(
        queries.data, queries.stride, count, job.rows, measure.row_bytes, worker.places, &ends[0],
        worker.listed_scores,
    )
    measure.metric.scores_of_listed(&pairs, &measure.settings)
    for i in range(count):
        n = ends[i] - start
        if n == 1:
            scores[i], indices[i] = pairs.scores[start], job.ids[worker.places[start]]
        else:
            for j in range(n):
                place, rank = worker.places[start + j], rank_of(pairs.scores[start + j])
                worker.candidates[j] = Candidate(rank, rank, place, job.ids[place])
            sort_candidates(worker.candidates, n)
            for j in range(k):
                scores[i * k + j] = score_at(worker.candidates[j].lower)
                indices[i * k + j] = worker.candidates[j].id
        start = ends[i]
    measure.metric.distances[job.size == 8](
        scores, count * k, &measure.settings, job.distances + first * k * job.size
    )


cdef void search_chunk(void* context, int64_t chunk, int number) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t count, first = chunk * job.chunk
    cdef int64_t end = min(first + job.chunk, job.queries.count)
    cdef Worker worker
    cdef Upcoming upcoming
    carve_worker(&worker, job, job.workers + number * job.worker_bytes)
    while first < end:
        count = min(<int64_t>kQueryBatch, end - first)
        upcoming = stored_queries(job, first + count, min(count, end - first - count))
        search_batch(job, &worker, first, count, upcoming)
        first += count


def find_among_few(
    DistanceComputer computer not None, Origin origin not None, Segment queries not None, database,
    Array distances not None, Array indices not None, Array scores,
):
    """As `find_neighbours`, for up to MOST_ROWS and MOST_K. False if a row has no error bound."""
    cdef Job job
    job.measure, job.frame, job.queries = &computer.measure, &origin.frame, &queries.part
    job.packed.count, job.selection_count = database.size, len(database.sources)
    job.k, job.size = indices.dims.sizes[1], distances.dtype.bits // 8
    job.distances, job.indices = first_byte(distances), <int64_t*>first_byte(indices)
    job.scores = <double*>NULL if scores is None else <double*>first_byte(scores)

    cdef Worker sizing
    job.worker_bytes = carve_worker(&sizing, &job, NULL)
    cdef int threads = computer.threads_for(queries.part.count, job.packed.count)
    threads = max(1, min(threads, SCRATCH_BYTES // job.worker_bytes))
    cdef int64_t batches = divide_up(queries.part.count, kQueryBatch * CHUNKS_PER_THREAD * threads)
    job.chunk = kQueryBatch * min(batches, <int64_t>MOST_BATCHES)
    memory = computer.memory(carve_job(&job, threads, NULL))
    carve_job(&job, threads, first_byte(memory))
    cdef int64_t i
    for i, source in enumerate(database.sources):
        (<Selection*>job.selections)[i] = selection_of(source)
    run_chunks(pack_rows, &job, 1, 1)
    if job.is_bounded:
        run_chunks(search_chunk, &job, divide_up(queries.part.count, job.chunk), threads)
    return job.is_bounded
