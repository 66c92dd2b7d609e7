"""Fills a matrix of distances, a group of queries by a block of rows at a time."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.knn.distances cimport (
    DistanceComputer, Measure, Part, Segment, find_scores, kAngle, load_rows, score_of,
)
from tensorcore._backend.cpu.knn.prefilter cimport (
    CENTRED, Estimates, Origin, Prefilter, Queries, Workspace, carve_queries, carve_workspace,
    estimate, frame_of, kernels, load_queries, start_prefilter,
)
from tensorcore._backend.cpu.matmul.operands cimport Rows, divide_up, round_up, rows_at
from tensorcore._backend.cpu.runtime cimport run_chunks
from tensorcore._core.array cimport Array, first_byte

cdef enum:
    DIRECT_BYTES = 192 << 10  # of a group of loaded queries, for the L2 cache
    MATMUL_VALUES = 1 << 18  # in a group or a block, if threads are few
    SHARED_VALUES = 1 << 21  # the same, for all threads together
    SCRATCH_BYTES = 56 << 20
    MOST_ROWS = 512
    FEWEST_CUT_QUERIES = 64  # a smaller group could turn GEMM into GEMV, and change the bits


cdef struct Worker:
    Queries queries
    Workspace space


cdef struct Job:
    Prefilter prefilter
    const Part* queries
    const Part* rows
    int64_t blocks
    uint8_t* workers
    int64_t worker_bytes
    uint8_t* result
    int size  # of a distance, in bytes
    bint repairs


cdef inline uint8_t* result_at(const Job* job, int64_t query, int64_t row) noexcept nogil:
    return job.result + (query * job.rows.count + row) * job.size


cdef void fill_directly(
    const Job* job, const Worker* worker, int64_t first, int64_t n
) noexcept nogil:
    cdef const Measure* measure = job.prefilter.measure
    cdef const Queries* queries = &worker.queries
    cdef double* scores = <double*>worker.space.sums
    cdef int64_t i, count, row = first
    cdef Rows rows
    while row < first + n:
        count = min(measure.tile_rows, first + n - row)
        rows = load_rows(measure, job.rows, row, count, worker.space.loaded)
        find_scores(measure, queries.loaded, queries.count, rows, count, scores)
        for i in range(queries.count):
            measure.metric.distances[job.size == 8](
                scores + i * count, count, &measure.settings, result_at(job, queries.first + i, row)
            )
        row += count


cdef inline double entry(const Job* job, const uint8_t* results, int64_t i) noexcept nogil:
    return (<const double*>results)[i] if job.size == 8 else (<const float*>results)[i]


cdef void repair(const Job* job, const Worker* worker, int64_t first, int64_t n) noexcept nogil:
    cdef const Measure* measure = job.prefilter.measure
    cdef const Queries* queries = &worker.queries
    cdef int64_t i, j, count, row = first
    cdef uint8_t* results
    cdef double score
    cdef Rows rows
    while row < first + n:
        count, rows.data = min(measure.tile_rows, first + n - row), <uint8_t*>NULL
        for i in range(queries.count):
            results = result_at(job, queries.first + i, row)
            for j in range(count):
                if isfinite(entry(job, results, j)):
                    continue
                if not rows.data:
                    rows = load_rows(measure, job.rows, row, count, worker.space.loaded)
                find_scores(
                    measure, rows_at(queries.loaded, i, 0), 1, rows_at(rows, j, 0), 1, &score
                )
                measure.metric.distances[job.size == 8](
                    &score, 1, &measure.settings, results + j * job.size
                )
        row += count


cdef void fill_by_matmul(
    const Job* job, const Worker* worker, int64_t row, int64_t n
) noexcept nogil:
    cdef const Prefilter* prefilter = &job.prefilter
    cdef const Measure* measure = prefilter.measure
    cdef const Queries* queries = &worker.queries
    cdef Estimates found = estimate(
        prefilter, queries, job.rows, row, n, NULL, CENTRED, &worker.space
    )
    cdef bint take_root = measure.metric.geometry != kAngle and not measure.settings.squared
    cdef int64_t i, j
    cdef float* to
    cdef double score
    for i in range(queries.count):
        to = <float*>result_at(job, queries.first + i, row)
        found.products = worker.space.sums + i * prefilter.sums_stride
        if not kernels.finish(prefilter.frame, &found, &queries.terms[i], take_root, to):
            continue
        for j in range(n):
            if to[j] < 0:
                score = score_of(
                    measure, rows_at(queries.loaded, i, 0), job.rows, row + j, worker.space.loaded
                )
                measure.metric.distances[0](&score, 1, &measure.settings, to + j)


cdef void fill_tile(void* context, int64_t tile, int number) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Prefilter* prefilter = &job.prefilter
    cdef Worker* worker = <Worker*>(job.workers + number * job.worker_bytes)
    cdef int64_t query = tile // job.blocks * prefilter.group
    cdef int64_t row = tile % job.blocks * prefilter.block
    cdef int64_t n = min(prefilter.block, job.rows.count - row)
    load_queries(
        prefilter, &worker.queries, job.queries, query, min(
            prefilter.group, job.queries.count - query
        )
    )
    if prefilter.frame:
        fill_by_matmul(job, worker, row, n)
    elif job.repairs:
        repair(job, worker, row, n)
    else:
        fill_directly(job, worker, row, n)


cdef int64_t carve_worker(Worker* worker, const Prefilter* prefilter, uint8_t* start) noexcept:
    """Returns the bytes taken, with the Worker's own at the start."""
    cdef uint8_t* memory = <uint8_t*>(<size_t>start + round_up(sizeof(Worker), 64))
    carve_queries(&worker.queries, prefilter, &memory)
    carve_workspace(&worker.space, prefilter, &memory)
    return <size_t>memory - <size_t>start


cdef inline int64_t evenly(int64_t total, int64_t most) noexcept:
    return divide_up(total, divide_up(total, max(most, 1)))


def fill_distances(
    DistanceComputer computer not None, Origin origin, Segment queries not None,
    Segment rows not None, Array out not None, bint repairs=False,
):
    """`out` is contiguous and not empty. With an origin it is float32, and a matmul is used.

    With `repairs`, only the entries that are not finite are filled.
    """
    cdef Job job
    cdef const Measure* measure = &computer.measure
    cdef int64_t m = queries.part.count, n = rows.part.count, length = measure.row_bytes // 8
    cdef int threads = computer.threads_for(m, n)
    cdef int64_t group = DIRECT_BYTES // measure.row_bytes, block = MATMUL_VALUES // length
    group = evenly(m, min(group if origin is None else block, MOST_ROWS))
    cdef int64_t share = min(SHARED_VALUES // threads // length, divide_up(max(m, n), threads))
    block = evenly(n, min(block, share, MOST_ROWS))
    if group > FEWEST_CUT_QUERIES:
        group = evenly(m, min(group, max(share, FEWEST_CUT_QUERIES)))
    start_prefilter(&job.prefilter, measure, frame_of(origin), group, block)
    job.queries, job.rows, job.blocks = &queries.part, &rows.part, divide_up(n, block)
    job.result, job.size, job.repairs = first_byte(out), out.dtype.bits // 8, repairs

    cdef Worker sizing
    cdef uint8_t* start
    cdef int number
    job.worker_bytes = carve_worker(&sizing, &job.prefilter, NULL)
    threads = max(1, min(threads, SCRATCH_BYTES // job.worker_bytes))
    memory = computer.memory(threads * job.worker_bytes)
    job.workers = first_byte(memory)
    for number in range(threads):
        start = job.workers + number * job.worker_bytes
        carve_worker(<Worker*>start, &job.prefilter, start)
    run_chunks(fill_tile, &job, divide_up(m, group) * job.blocks, threads)
