"""The search: a group of queries by a block of rows at a time, straight into top-k buffers.

With few rows, each thread takes whole groups, and codes that must be gathered or made are copied
once for them all. With many, the threads share the blocks for one group at a time, each with its
own buffers, and the buffers are then merged. A radius search scans in the same way, under a fixed
limit, and lists its matches in place of filling the buffers.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.knn.distances cimport (
    DistanceComputer, Measure, Part, Segment, Selection, carve, find_scores, id_at, load_rows,
    next_within, row_at, score_of, selection_of,
)
from tensorcore._backend.cpu.knn.matches cimport (
    Match, Matches, MatchList, add_match, fetch_add, is_within,
)
from tensorcore._backend.cpu.knn.prefilter cimport (
    CENTRED, CODES, NO_COPY, STORED, Copy, Estimates, Hit, Origin, Prefilter, Queries, Workspace,
    carve_codes, carve_queries, carve_workspace, copy_codes, estimate, frame_of, kernels, kClasses,
    kMostHits, load_queries, start_prefilter,
)
from tensorcore._backend.cpu.knn.top_k cimport (
    Candidate, Reranker, TopKBuffer, compact, finalize, offer, rank_of, score_at, start_top_k,
)
from tensorcore._backend.cpu.matmul.operands cimport (
    MN_AXIS, Plane, Rows, divide_up, round_up, rows_at,
)
from tensorcore._backend.cpu.runtime cimport kBlock, run_chunks
from tensorcore._core.array cimport Array, first_byte


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int is_write, int locality)


cdef enum:
    GROUP_BYTES = 28 << 20  # for all threads
    DIRECT_BYTES = 192 << 10  # of a group of loaded queries, for the L2 cache
    MOST_QUERIES = 512
    BLOCK_VALUES = 1 << 18  # in a block of rows, or in a tile, if threads are few
    SHARED_VALUES = 1 << 21  # the same, for all threads together
    FEW_ROW_VALUES = 1 << 22
    # A buffer has 2 k + LEAST_SPARE slots, and up to min(MOST_SPARE, SHARED_SPARE / threads) more.
    MOST_SPARE = 400
    SHARED_SPARE = 3200
    LEAST_SPARE = 32
    PACKED_BYTES = 3 << 10  # that the matmul's packed panels and output take for each query
    # The fewest queries, rows and columns that repay making a copy during the search.
    QUERIES_FOR_CODES = 128
    ROWS_FOR_CODES = 1024
    COLUMNS_FOR_CODES = 64
    QUERIES_FOR_CENTRED = 4
    PIECES = 8  # of a block, as the threads copy its codes
    MOST_PREFETCHED = 128  # candidates
    PREFETCHED_BYTES = 512  # of a row, after which the processor follows by itself

COPIES = ("codes", "stored", "centred", "none")


# A segment's selected rows, and their place among all that are scanned.
cdef struct SegmentEntry:
    Selection rows
    int64_t row  # the number of its first row
    int64_t block  # and of its first block
    Part* copied  # the codes of those rows, if the search has copied them; else NULL


cdef struct Worker:
    Search* search
    Queries own
    Worker* leader  # itself, or the first worker if all share a group
    const Queries* queries  # the leader's
    Rows query  # the one being re-ranked
    Workspace space
    float* masked_biases
    Reranker reranker
    TopKBuffer* buffers
    Candidate* items
    int64_t* limits
    Copy copy  # the one that `reranker.wasted` is counting for
    int64_t pairs  # scanned for this group
    int64_t matched  # in this block
    bint starts_over


cdef struct Search:
    Prefilter prefilter
    const Part* queries
    SegmentEntry* segments
    int64_t segment_count
    int64_t rows
    int64_t blocks
    MatchList* matches  # NULL unless this is a radius search
    int64_t k
    int64_t capacity
    Copy copy  # the fastest that has not proved too loose
    int threads
    bint by_groups  # whether each thread takes whole groups
    int64_t shared_group  # if not
    bint copies_codes  # once, for all the groups
    uint8_t* workers
    int64_t worker_bytes
    uint8_t* distances
    int size  # of a distance, in bytes
    int64_t* indices
    double* scores  # may be NULL


cdef inline Worker* worker_at(const Search* search, int number) noexcept nogil:
    return <Worker*>(search.workers + number * search.worker_bytes)


cdef const SegmentEntry* segment_of(
    const Search* search, int64_t position, bint is_block
) noexcept nogil:
    cdef int64_t middle, low = 0, high = search.segment_count
    while high - low > 1:
        middle = (low + high) // 2
        if (search.segments[middle].block if is_block else search.segments[middle].row) <= position:
            low = middle
        else:
            high = middle
    return &search.segments[low]


cdef void resolve(void* context, Candidate* candidate) noexcept nogil:
    """Gives a candidate its exact score, and its id."""
    cdef const Worker* worker = <Worker*>context
    cdef const SegmentEntry* segment = segment_of(worker.search, candidate.row, False)
    cdef int64_t row = row_at(&segment.rows, candidate.row - segment.row)
    candidate.id = id_at(&segment.rows, row)
    candidate.lower = candidate.upper = rank_of(score_of(
        worker.search.prefilter.measure, worker.query, segment.rows.part, row, worker.space.loaded
    ))


cdef void prefetch(const Search* search, const Candidate* candidate) noexcept nogil:
    """The matmul read a copy, so the rows that are to be scored are seldom in cache."""
    cdef const SegmentEntry* segment = segment_of(search, candidate.row, False)
    cdef const Plane* plane = &segment.rows.part.wide.codes
    cdef int64_t line, row = row_at(&segment.rows, candidate.row - segment.row)
    cdef int64_t nbytes = search.prefilter.measure.settings.width * plane.format.bits // 8
    cdef const uint8_t* start = plane.data + ((plane.offset + row * plane.strides[MN_AXIS]) >> 3)
    if candidate.lower < candidate.upper:
        if segment.rows.ids:
            __builtin_prefetch(segment.rows.ids + row, 0, 2)
        for line in range(divide_up(min(nbytes, <int64_t>PREFETCHED_BYTES), 64)):
            __builtin_prefetch(start + 64 * line, 0, 2)


cdef void match(Worker* worker, int64_t query, Candidate candidate) noexcept nogil:
    """A buffer holds only a count. Once the list is full, bounds that decide need no score."""
    cdef MatchList* found = worker.search.matches
    cdef int64_t rank = candidate.upper
    if candidate.lower > found.outer:
        return
    if candidate.lower < rank and (rank > found.inner or found.taken <= found.room):
        resolve(worker, &candidate)
        rank = candidate.upper
        worker.reranker.wasted += rank > found.outer
    if rank <= found.inner or (rank <= found.outer and is_within(found, score_at(rank))):
        worker.buffers[query].count += 1
        worker.matched += 1
        add_match(found, Match(rank, candidate.id, worker.queries.first + query))


cdef inline void consider(
    Worker* worker, int64_t query, const SegmentEntry* segment, int64_t place, int64_t lower,
    int64_t upper,
) noexcept nogil:
    if segment.rows.mask and not segment.rows.mask[place]:
        return
    cdef Candidate candidate = Candidate(lower, upper, segment.row + place, INT64_MIN)
    if lower == upper or worker.search.matches:
        candidate.id = id_at(&segment.rows, row_at(&segment.rows, place))
    if worker.search.matches:
        match(worker, query, candidate)
    else:
        offer(&worker.buffers[query], &worker.reranker, candidate)


cdef Rows load_selected(
    const Measure* measure, const Selection* selection, int64_t place, int64_t n, uint8_t* scratch
) noexcept nogil:
    cdef int64_t i
    cdef uint8_t* to
    cdef Rows row
    if not selection.positions:
        return load_rows(measure, selection.part, place, n, scratch)
    for i in range(n):
        to = scratch + i * measure.row_bytes
        row = load_rows(measure, selection.part, selection.positions[place + i], 1, to)
        if row.data != to:
            memcpy(to, row.data, measure.settings.width // 8)
    return Rows(scratch, measure.row_bytes)


cdef void scan_directly(
    Worker* worker, const SegmentEntry* segment, int64_t row, int64_t n
) noexcept nogil:
    """One tile of rows."""
    cdef const Measure* measure = worker.search.prefilter.measure
    cdef const Queries* queries = worker.queries
    cdef double* scores = <double*>worker.space.sums
    cdef Rows rows = load_selected(measure, &segment.rows, row, n, worker.space.loaded)
    find_scores(measure, queries.loaded, queries.count, rows, n, scores)
    cdef int64_t i, j, rank
    cdef TopKBuffer* top_k
    for i in range(queries.count):
        top_k, worker.query = &worker.buffers[i], rows_at(queries.loaded, i, 0)
        j = next_within(scores, 0, n, score_at(top_k.limit[0]))
        while j < n:
            rank = rank_of(scores[j])
            consider(worker, i, segment, row + j, rank, rank)
            j = next_within(scores, j + 1, n, score_at(top_k.limit[0]))
        scores += n


cdef bint must_start_over(Worker* worker) noexcept nogil:
    """Moves to the next copy once wasted exact scores cost more than its slower matmul would.

    Early on, scanning again is cheaper than re-ranking the rows already in the buffers.
    """
    cdef Search* search = worker.search
    cdef int64_t queries = worker.queries.count
    # price = cost of an exact score / extra cost per pair of the next copy. That extra cost is
    # greater for few queries, which are bound by memory.
    cdef int64_t price = 4 if worker.copy == CENTRED else min(2 + 4 * queries, 96)
    # The limits are loose in the first eighth of the rows, so some waste is allowed.
    cdef int64_t early = queries * search.rows // (8 * (1 if search.by_groups else search.threads))
    if worker.reranker.wasted * price > worker.pairs + early and search.copy <= worker.copy:
        search.copy = <Copy>(worker.copy + 1)
        if worker.pairs <= early and not search.matches:
            worker.leader.starts_over = True
    return worker.leader.starts_over


cdef void scan_prefiltered(
    Worker* worker, const SegmentEntry* segment, int64_t row, int64_t n, Copy copy
) noexcept nogil:
    cdef const Search* search = worker.search
    cdef const Queries* queries = worker.queries
    cdef const uint8_t* mask = segment.rows.mask + row if segment.rows.mask else NULL
    cdef const Prefilter* prefilter = &search.prefilter
    cdef const Part* part = segment.rows.part
    cdef const int64_t* positions = segment.rows.positions
    if copy == CODES and segment.copied:
        part = segment.copied
        positions = NULL
    cdef Estimates found = estimate(
        prefilter, queries, part, row, n, positions, copy, &worker.space
    )
    cdef int64_t i, j, start, lower, upper
    if mask:
        for j in range(n):
            worker.masked_biases[j] = found.biases[j] if mask[j] else INFINITY
        found.biases = worker.masked_biases
    cdef Hit hits[kMostHits]
    cdef TopKBuffer* top_k
    cdef double base, limit
    for i in range(queries.count):
        top_k, worker.query = &worker.buffers[i], rows_at(queries.loaded, i, 0)
        found.products = worker.space.sums + i * prefilter.sums_stride
        base = queries.terms[i].stored_base if copy == STORED else queries.terms[i].base
        if top_k.limit[0] == INT64_MAX and 2 * search.k <= kClasses:
            # Without a limit, the first rows would all pass through the buffer.
            limit = kernels.first_limit(&found, &queries.terms[i], base, search.k)
            if limit < INFINITY:
                top_k.limit[0] = rank_of(limit)
        start = 0
        while start < n:
            for j in range(
                kernels.prune(
                    &found, &queries.terms[i], base, score_at(top_k.limit[0]), &start, hits
                )
            ):
                # A NaN bound, or an infinite upper one, becomes the widest rank: it prunes nothing.
                lower = rank_of(hits[j].lower) if hits[j].lower == hits[j].lower else -INT64_MAX
                upper = rank_of(hits[j].upper) if hits[j].upper < INFINITY else INT64_MAX
                consider(worker, i, segment, row + hits[j].place, lower, upper)
        if worker.reranker.wasted > 0 and must_start_over(worker):
            return


cdef Copy copy_for(const Search* search, const Selection* rows) noexcept nogil:
    cdef const Part* part = rows.part
    cdef int64_t group = search.prefilter.group
    cdef Copy copy = search.copy
    if copy == CODES and not part.codes and (
        (search.queries.count if search.copies_codes else group) < QUERIES_FOR_CODES
        or search.rows < ROWS_FOR_CODES
        or search.prefilter.frame.width < COLUMNS_FOR_CODES
    ):
        copy = STORED
    # Permuted queries must fit the room for a block's copies.
    cdef bint fits = copy != STORED or not part.columns or (
        group * search.prefilter.padded_width
        <= search.prefilter.block * search.prefilter.frame.width
    )
    if copy == STORED and (rows.positions or not (part.terms and fits)):
        copy = CENTRED
    return NO_COPY if copy == CENTRED and group < QUERIES_FOR_CENTRED else copy


cdef inline bint has_given_up(const Search* search) noexcept nogil:
    return search.matches and search.matches.total > search.matches.most


cdef void scan_block(Worker* worker, int64_t block) noexcept nogil:
    cdef const Search* search = worker.search
    if worker.leader.starts_over or has_given_up(search):
        return
    cdef const SegmentEntry* segment = segment_of(search, block, True)
    cdef int64_t row = (block - segment.block) * search.prefilter.block
    cdef int64_t end = min(row + search.prefilter.block, segment.rows.count)
    if segment.rows.mask:
        while row < end and not segment.rows.mask[row]:
            row += 1
        while row < end and not segment.rows.mask[end - 1]:
            end -= 1
    cdef Copy copy = copy_for(search, &segment.rows)
    cdef int64_t tile = search.prefilter.measure.tile_rows
    if copy != worker.copy:
        # Candidates that a looser copy left in the buffers must not count against this one.
        worker.reranker.wasted = -worker.queries.count * search.capacity if worker.pairs else 0
        worker.copy = copy
    worker.pairs += worker.queries.count * (end - row)
    if copy == NO_COPY:
        while row < end:
            scan_directly(worker, segment, row, min(tile, end - row))
            row += tile
    elif row < end:
        scan_prefiltered(worker, segment, row, end - row, copy)
    if worker.matched:
        fetch_add(&search.matches.total, worker.matched)
        worker.matched = 0


cdef void copy_piece(void* context, int64_t piece, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef const SegmentEntry* segment = segment_of(search, piece // PIECES, True)
    cdef int64_t block = search.prefilter.block, first = piece - segment.block * PIECES
    cdef int64_t row = first * block // PIECES
    cdef int64_t end = min((first + 1) * block // PIECES, segment.rows.count)
    if segment.copied and row < end:
        copy_codes(
            &search.prefilter, segment.rows.part, row, end - row, segment.rows.positions,
            segment.copied, &worker_at(search, number).space,
        )


cdef void start_buffers(Worker* worker, Worker* leader) noexcept nogil:
    cdef int64_t i
    worker.leader, worker.queries, worker.starts_over = leader, &leader.own, False
    worker.copy, worker.pairs, worker.matched = NO_COPY, 0, 0
    for i in range(leader.own.count):
        start_top_k(
            &worker.buffers[i], &worker.reranker, worker.items + i * worker.reranker.capacity,
            &leader.limits[i],
        )
        if worker.search.matches:
            leader.limits[i] = worker.search.matches.outer


cdef void start_group(Worker* worker, int64_t group) noexcept nogil:
    cdef const Search* search = worker.search
    cdef int64_t first = group * search.prefilter.group
    cdef int64_t count = min(search.prefilter.group, search.queries.count - first)
    load_queries(&search.prefilter, &worker.own, search.queries, first, count)
    start_buffers(worker, worker)


cdef void write_answer(Worker* worker, TopKBuffer* top_k, int64_t query) noexcept nogil:
    cdef const Search* search = worker.search
    cdef const Measure* measure = search.prefilter.measure
    if search.matches:
        search.matches.counts[worker.queries.first + query] = top_k.count
        return
    cdef int64_t i, at = (worker.queries.first + query) * search.k
    cdef double* scores = search.scores + at if search.scores else <double*>worker.reranker.uppers
    if top_k.count <= MOST_PREFETCHED:
        compact(top_k, &worker.reranker)
        for i in range(top_k.count):
            prefetch(search, &top_k.items[i])
    finalize(top_k, &worker.reranker)
    for i in range(search.k):
        scores[i], search.indices[at + i] = score_at(top_k.items[i].lower), top_k.items[i].id
    measure.metric.distances[search.size == 8](
        scores, search.k, &measure.settings, search.distances + at * search.size
    )


cdef void search_group(void* context, int64_t group, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* worker = worker_at(search, number)
    cdef int64_t i
    if has_given_up(search):
        return
    worker.starts_over = True
    while worker.starts_over:
        start_group(worker, group)
        for i in range(search.blocks):
            scan_block(worker, i)
    for i in range(worker.own.count):
        worker.query = rows_at(worker.own.loaded, i, 0)
        write_answer(worker, &worker.buffers[i], i)


cdef void start_shared_group(void* context, int64_t chunk, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* leader = worker_at(search, 0)
    start_group(leader, search.shared_group)
    for number in range(1, search.threads):
        start_buffers(worker_at(search, number), leader)


cdef void scan_shared_block(void* context, int64_t block, int number) noexcept nogil:
    scan_block(worker_at(<Search*>context, number), block)


cdef void merge_buffers(void* context, int64_t query, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* worker = worker_at(search, number)
    cdef TopKBuffer* merged = &worker_at(search, 0).buffers[query]
    cdef const TopKBuffer* other
    cdef int64_t i
    worker.query = rows_at(worker.queries.loaded, query, 0)
    for number in range(1, search.threads):
        other = &worker_at(search, number).buffers[query]
        if search.matches:
            merged.count += other.count
            continue
        for i in range(other.count):
            offer(merged, &worker.reranker, other.items[i])
    write_answer(worker, merged, query)


cdef int search_together(Search* search, int64_t group) except -1:
    cdef Worker* leader = worker_at(search, 0)
    search.shared_group, leader.starts_over = group, True
    while leader.starts_over:
        run_chunks(start_shared_group, search, 1, 1)
        run_chunks(scan_shared_block, search, search.blocks, search.threads)
    run_chunks(merge_buffers, search, leader.own.count, search.threads)
    return PyErr_CheckSignals()


cdef int64_t carve_worker(Worker* worker, Search* search, uint8_t* start) noexcept:
    """Returns the bytes taken, with the Worker's own at the start."""
    cdef const Prefilter* prefilter = &search.prefilter
    cdef uint8_t* memory = <uint8_t*>(<size_t>start + round_up(sizeof(Worker), 64))
    if search.by_groups:
        carve_queries(&worker.own, prefilter, &memory)
    carve_workspace(&worker.space, prefilter, &memory)
    worker.masked_biases = <float*>carve(&memory, (prefilter.block + kBlock) * sizeof(float))
    worker.buffers = <TopKBuffer*>carve(&memory, prefilter.group * sizeof(TopKBuffer))
    worker.limits = <int64_t*>carve(&memory, prefilter.group * sizeof(int64_t))
    worker.items = <Candidate*>carve(&memory, prefilter.group * search.capacity * sizeof(Candidate))
    cdef int64_t* uppers = <int64_t*>carve(&memory, search.capacity * sizeof(int64_t))
    worker.reranker = Reranker(search.k, search.capacity, uppers, resolve, worker, 0)
    worker.search = search
    return <size_t>memory - <size_t>start


cdef int64_t carve_search(Search* search, Worker* leader, uint8_t* start) noexcept:
    cdef uint8_t* memory = start
    search.workers = carve(&memory, search.threads * search.worker_bytes)
    search.segments = <SegmentEntry*>carve(&memory, search.segment_count * sizeof(SegmentEntry))
    if not search.by_groups:
        carve_queries(&leader.own, &search.prefilter, &memory)
    return <size_t>memory - <size_t>start


cdef int64_t carve_copies(Search* search, uint8_t* start) noexcept:
    """Makes room for the codes that each group would otherwise gather or make for itself."""
    cdef uint8_t* memory = start
    cdef const Selection* rows
    cdef Part part
    cdef int64_t i
    memset(&part, 0, sizeof(Part))
    for i in range(search.segment_count if search.copies_codes else 0):
        rows = &search.segments[i].rows
        if copy_for(search, rows) == CODES and (rows.positions or not rows.part.codes):
            search.segments[i].copied = <Part*>carve(&memory, sizeof(Part))
            carve_codes(&part, rows.count, search.prefilter.frame.width, &memory)
            if start:
                search.segments[i].copied[0] = part
    return <size_t>memory - <size_t>start


cdef void plan(Search* search, DistanceComputer computer, Origin origin) noexcept:
    """Chooses the threads, how they split the work, and sizes that keep their memory bounded."""
    cdef const Measure* measure = &computer.measure
    cdef int64_t m = search.queries.count, n = search.rows, length = measure.row_bytes // 8
    cdef int64_t threads = computer.threads_for(m, n)
    cdef int64_t spare = LEAST_SPARE + min(n // 128, MOST_SPARE, SHARED_SPARE // threads)
    search.capacity = min(2 * search.k + spare, n + 1)
    cdef int64_t buffer_bytes = search.capacity * sizeof(Candidate) + PACKED_BYTES
    cdef int64_t query_bytes = 2 * measure.row_bytes
    cdef int64_t least_bytes = buffer_bytes + 8 * search.capacity + 3 * query_bytes
    threads = max(1, min(threads, GROUP_BYTES // least_bytes))
    cdef bint by_groups = n * length <= FEW_ROW_VALUES and (threads == 1 or m >= 8 * threads)

    query_bytes = threads * buffer_bytes + (threads if by_groups else 1) * query_bytes
    cdef int64_t group = min(GROUP_BYTES // query_bytes, MOST_QUERIES)
    if origin is None:
        group = min(group, DIRECT_BYTES // measure.row_bytes)
    cdef int64_t groups = round_up(divide_up(m, max(group, 1)), threads if by_groups else 1)
    group = divide_up(m, groups)

    cdef int64_t block = min(<int64_t>BLOCK_VALUES, SHARED_VALUES // threads) // max(length, group)
    block = max(1, min(block, n if by_groups else divide_up(n, 2 * threads)))
    block -= block % 96 if block > 96 and block < n else 0
    start_prefilter(&search.prefilter, measure, frame_of(origin), group, block)
    search.threads, search.by_groups = threads, by_groups
    search.copies_codes = by_groups and groups > 1


cdef str run(
    Search* search, DistanceComputer computer, Origin origin, Segment queries, tuple sources,
    str copy,
):
    """Returns the copy that the search ended on."""
    search.queries = &queries.part
    search.copy = NO_COPY if origin is None else <Copy><int>COPIES.index(copy)
    search.rows, search.segment_count = sum([each.scanned for each in sources]), len(sources)
    plan(search, computer, origin)

    cdef Worker sizing
    search.worker_bytes = carve_worker(&sizing, search, NULL)
    memory = computer.memory(carve_search(search, &sizing, NULL))
    carve_search(search, <Worker*>first_byte(memory), first_byte(memory))
    cdef int64_t i, row = 0, group = search.prefilter.group
    for i in range(search.threads):
        carve_worker(worker_at(search, i), search, <uint8_t*>worker_at(search, i))
    search.blocks = 0
    for i, source in enumerate(sources):
        search.segments[i] = SegmentEntry(selection_of(source), row, search.blocks, NULL)
        row += search.segments[i].rows.count
        search.blocks += divide_up(search.segments[i].rows.count, search.prefilter.block)

    cdef int64_t copied_bytes = carve_copies(search, NULL)
    if copied_bytes:
        copies = computer.memory(copied_bytes)
        carve_copies(search, first_byte(copies))
        run_chunks(copy_piece, search, search.blocks * PIECES, search.threads)

    cdef int64_t groups = divide_up(queries.part.count, group)
    if search.by_groups:
        run_chunks(search_group, search, groups, search.threads)
    else:
        for i in range(groups):
            if not has_given_up(search):
                search_together(search, i)
    return COPIES[<int>copy_for(search, &search.segments[0].rows)]


def find_neighbours(
    DistanceComputer computer not None, Origin origin, Segment queries not None,
    tuple sources not None, Array distances not None, Array indices not None, Array scores,
    str copy="codes",
):
    """Fills the contiguous results, which are not empty. Returns the copy that the search ended on.

    The sources are not empty, and were encoded from this origin.
    """
    cdef Search search
    memset(&search, 0, sizeof(Search))
    search.k = indices.dims.sizes[1]
    search.distances, search.size = first_byte(distances), distances.dtype.bits // 8
    search.indices = <int64_t*>first_byte(indices)
    search.scores = <double*>NULL if scores is None else <double*>first_byte(scores)
    return run(&search, computer, origin, queries, sources, copy)


def find_matches(
    DistanceComputer computer not None, Origin origin, Segment queries not None,
    tuple sources not None, Matches matches not None,
):
    cdef Search search
    memset(&search, 0, sizeof(Search))
    search.k, search.matches = 1, &matches.found
    run(&search, computer, origin, queries, sources, "codes")
