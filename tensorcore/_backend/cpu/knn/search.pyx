"""The search: groups of queries meet blocks of rows, and each tile goes straight to shortlists.

With few rows, each thread takes whole groups. With many, the threads share the blocks for one
group at a time, each with its own lists, and the lists are then merged.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.matmul.operands cimport Rows, divide_up, round_up, rows_at
from tensorcore._backend.cpu.knn.distances cimport (
    Measure, Part, RowSet, Ruler, carve, find_keys, first_byte, key_of, load_rows, next_within,
)
from tensorcore._backend.cpu.runtime cimport kBlock, run_chunks
from tensorcore._backend.cpu.knn.prefilter cimport (
    CENTRED, CODES, NO_COPY, STORED, Bench, Copy, Estimates, Hit, Origin, Queries, Screen,
    carve_bench, carve_queries, estimate, frame_of, kernels, kMostHits, load_queries, start_screen,
)
from tensorcore._backend.cpu.knn.top_k cimport (
    Candidate, Judge, Shortlist, conclude, key_at, offer, rank_of, start_shortlist,
)

cdef enum:
    GROUP_BYTES = 28 << 20  # for all threads
    DIRECT_BYTES = 192 << 10  # of a group of loaded queries, for the second-level cache
    MOST_QUERIES = 512
    BLOCK_VALUES = 1 << 18  # in a block of rows, or in a tile, if threads are few
    SHARED_VALUES = 1 << 21  # the same, for all threads together
    FEW_ROW_VALUES = 1 << 22
    # Places in a list beyond twice k: at most, and for all threads unless each has the least.
    MOST_SPARE = 400
    SHARED_SPARE = 3200
    LEAST_SPARE = 32
    PACKED_BYTES = 3 << 10  # that a product's scratch and sums take for each query
    # The fewest queries, rows and columns that repay making a copy during the search.
    QUERIES_FOR_CODES = 128
    ROWS_FOR_CODES = 4096
    COLUMNS_FOR_CODES = 64
    QUERIES_FOR_CENTRED = 4

COPIES = ("codes", "stored", "centred", "none")


# One of the matrices that hold the rows.
cdef struct Shelf:
    const Part* part
    int64_t row  # the number of its first
    int64_t block


cdef struct Worker:
    Search* search
    Queries own
    Worker* leader  # itself, or the first worker if all share a group
    const Queries* queries  # the leader's
    Rows query  # the one being judged
    Bench bench
    float* masked_biases
    Judge judge
    Shortlist* lists
    Candidate* items
    int64_t* limits
    Copy copy  # the one that the judge's `needless` has been counted for
    int64_t pairs  # scanned for this group
    bint starts_over


cdef struct Search:
    Screen screen
    const Part* queries
    Shelf* shelves
    int64_t shelf_count
    int64_t rows
    int64_t blocks
    const uint8_t* mask
    int64_t k
    int64_t capacity
    Copy copy  # the fastest that has not proved too loose
    int threads
    bint by_groups  # whether each thread takes whole groups
    int64_t shared_group  # if not
    uint8_t* workers
    int64_t worker_bytes
    uint8_t* distances
    int size  # of a distance
    int64_t* indices
    double* keys  # may be NULL


cdef inline Worker* worker_at(const Search* search, int number) noexcept nogil:
    return <Worker*>(search.workers + number * search.worker_bytes)


cdef const Shelf* shelf_of(const Search* search, int64_t position, bint is_block) noexcept nogil:
    cdef int64_t middle, low = 0, high = search.shelf_count
    while high - low > 1:
        middle = (low + high) // 2
        if (search.shelves[middle].block if is_block else search.shelves[middle].row) <= position:
            low = middle
        else:
            high = middle
    return &search.shelves[low]


cdef double exact_key(void* context, int64_t row) noexcept nogil:
    cdef const Worker* worker = <Worker*>context
    cdef const Shelf* shelf = shelf_of(worker.search, row, False)
    return key_of(
        worker.search.screen.measure, worker.query, shelf.part, row - shelf.row, worker.bench.loaded
    )


cdef void scan_directly(Worker* worker, const Shelf* shelf, int64_t row, int64_t n) noexcept nogil:
    """One tile of rows."""
    cdef const Measure* measure = worker.search.screen.measure
    cdef const Queries* queries = worker.queries
    cdef const uint8_t* mask = worker.search.mask
    cdef double* keys = <double*>worker.bench.sums
    cdef Rows rows = load_rows(measure, shelf.part, row, n, worker.bench.loaded)
    find_keys(measure, queries.loaded, queries.count, rows, n, keys)
    cdef int64_t i, j, rank
    cdef Shortlist* shortlist
    row += shelf.row
    for i in range(queries.count):
        shortlist, worker.query = &worker.lists[i], rows_at(queries.loaded, i, 0)
        j = next_within(keys, 0, n, key_at(shortlist.limit[0]))
        while j < n:
            if not mask or mask[row + j]:
                rank = rank_of(keys[j])
                offer(shortlist, &worker.judge, Candidate(rank, rank, row + j))
            j = next_within(keys, j + 1, n, key_at(shortlist.limit[0]))
        keys += n


cdef inline Candidate candidate_of(const Hit* hit, int64_t first) noexcept nogil:
    """A bound that is not a number is no bound, and nor is an upper one of infinity."""
    return Candidate(
        rank_of(hit.lower) if hit.lower == hit.lower else -INT64_MAX,
        rank_of(hit.upper) if hit.upper < INFINITY else INT64_MAX,
        first + hit.place,
    )


cdef bint must_start_over(Worker* worker) noexcept nogil:
    """Gives up a copy once the keys that it fails to spare cost more than the next copy would.

    Early on, scanning again is cheaper than judging the rows that it has let into the lists.
    """
    cdef Search* search = worker.search
    cdef int64_t queries = worker.queries.count
    # A key costs as much as this many pairs lose by the next copy. Few queries wait on memory.
    cdef int64_t price = 4 if worker.copy == CENTRED else min(2 + 4 * queries, 96)
    # Limits are loose at first, so some needless keys are let pass.
    cdef int64_t early = queries * search.rows // (8 * (1 if search.by_groups else search.threads))
    if worker.judge.needless * price > worker.pairs + early and search.copy <= worker.copy:
        search.copy = <Copy>(worker.copy + 1)
        if worker.pairs <= early:
            worker.leader.starts_over = True
    return worker.leader.starts_over


cdef void scan_by_product(
    Worker* worker, const Shelf* shelf, int64_t row, int64_t n, Copy copy
) noexcept nogil:
    cdef const Search* search = worker.search
    cdef const Queries* queries = worker.queries
    cdef const uint8_t* mask = search.mask + shelf.row + row if search.mask else NULL
    cdef const Screen* screen = &search.screen
    cdef Estimates found = estimate(screen, queries, shelf.part, row, n, copy, &worker.bench)
    cdef int64_t i, j, start
    if mask:
        for j in range(n):
            worker.masked_biases[j] = found.biases[j] if mask[j] else INFINITY
        found.biases = worker.masked_biases
    cdef Hit hits[kMostHits]
    cdef Shortlist* shortlist
    cdef double base
    for i in range(queries.count):
        shortlist, worker.query = &worker.lists[i], rows_at(queries.loaded, i, 0)
        found.products = worker.bench.sums + i * screen.sums_stride
        base = queries.terms[i].stored_base if copy == STORED else queries.terms[i].base
        start = 0
        while start < n:
            for j in range(
                kernels.sift(
                    &found, &queries.terms[i], base, key_at(shortlist.limit[0]), &start, hits
                )
            ):
                if not mask or mask[hits[j].place]:
                    offer(shortlist, &worker.judge, candidate_of(&hits[j], shelf.row + row))
        if worker.judge.needless > 0 and must_start_over(worker):
            return


cdef Copy copy_for(const Search* search, const Part* part) noexcept nogil:
    cdef int64_t group = search.screen.group
    cdef Copy copy = search.copy
    if copy == CODES and not part.codes and (
        group < QUERIES_FOR_CODES
        or search.rows < ROWS_FOR_CODES
        or search.screen.frame.width < COLUMNS_FOR_CODES
    ):
        copy = STORED
    if copy == STORED and not part.terms:
        copy = CENTRED
    return NO_COPY if copy == CENTRED and group < QUERIES_FOR_CENTRED else copy


cdef void scan_block(Worker* worker, int64_t block) noexcept nogil:
    if worker.leader.starts_over:
        return
    cdef const Search* search = worker.search
    cdef const Shelf* shelf = shelf_of(search, block, True)
    cdef int64_t row = (block - shelf.block) * search.screen.block
    cdef int64_t end = min(row + search.screen.block, shelf.part.count)
    if search.mask:
        while row < end and not search.mask[shelf.row + row]:
            row += 1
        while row < end and not search.mask[shelf.row + end - 1]:
            end -= 1
    cdef Copy copy = copy_for(search, shelf.part)
    cdef int64_t tile = search.screen.measure.tile_rows
    if copy != worker.copy:
        # What the lists hold from a looser copy is not this one's fault.
        worker.judge.needless = -worker.queries.count * search.capacity if worker.pairs else 0
        worker.copy = copy
    worker.pairs += worker.queries.count * (end - row)
    if copy == NO_COPY:
        while row < end:
            scan_directly(worker, shelf, row, min(tile, end - row))
            row += tile
    elif row < end:
        scan_by_product(worker, shelf, row, end - row, copy)


cdef void start_lists(Worker* worker, Worker* leader) noexcept nogil:
    cdef int64_t i
    worker.leader, worker.queries, worker.starts_over = leader, &leader.own, False
    worker.copy, worker.pairs = NO_COPY, 0
    for i in range(leader.own.count):
        start_shortlist(
            &worker.lists[i], &worker.judge, worker.items + i * worker.judge.capacity,
            &leader.limits[i],
        )


cdef void start_group(Worker* worker, int64_t group) noexcept nogil:
    cdef const Search* search = worker.search
    cdef int64_t first = group * search.screen.group
    cdef int64_t count = min(search.screen.group, search.queries.count - first)
    load_queries(&search.screen, &worker.own, search.queries, first, count)
    start_lists(worker, worker)


cdef void write_answer(Worker* worker, Shortlist* shortlist, int64_t query) noexcept nogil:
    cdef const Search* search = worker.search
    cdef const Measure* measure = search.screen.measure
    cdef int64_t i, at = (worker.queries.first + query) * search.k
    cdef double* keys = search.keys + at if search.keys else <double*>worker.judge.uppers
    conclude(shortlist, &worker.judge)
    for i in range(search.k):
        keys[i], search.indices[at + i] = key_at(shortlist.items[i].lower), shortlist.items[i].row
    measure.metric.distances[search.size == 8](
        keys, search.k, &measure.settings, search.distances + at * search.size
    )


cdef void search_group(void* context, int64_t group, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* worker = worker_at(search, number)
    cdef int64_t i
    worker.starts_over = True
    while worker.starts_over:
        start_group(worker, group)
        for i in range(search.blocks):
            scan_block(worker, i)
    for i in range(worker.own.count):
        worker.query = rows_at(worker.own.loaded, i, 0)
        write_answer(worker, &worker.lists[i], i)


cdef void start_shared_group(void* context, int64_t chunk, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* leader = worker_at(search, 0)
    start_group(leader, search.shared_group)
    for number in range(1, search.threads):
        start_lists(worker_at(search, number), leader)


cdef void scan_shared_block(void* context, int64_t block, int number) noexcept nogil:
    scan_block(worker_at(<Search*>context, number), block)


cdef void merge_lists(void* context, int64_t query, int number) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Worker* worker = worker_at(search, number)
    cdef Shortlist* merged = &worker_at(search, 0).lists[query]
    cdef const Shortlist* other
    cdef int64_t i
    worker.query = rows_at(worker.queries.loaded, query, 0)
    for number in range(1, search.threads):
        other = &worker_at(search, number).lists[query]
        for i in range(other.count):
            offer(merged, &worker.judge, other.items[i])
    write_answer(worker, merged, query)


cdef int search_together(Search* search, int64_t group) except -1:
    cdef Worker* leader = worker_at(search, 0)
    search.shared_group, leader.starts_over = group, True
    while leader.starts_over:
        run_chunks(start_shared_group, search, 1, 1)
        run_chunks(scan_shared_block, search, search.blocks, search.threads)
    run_chunks(merge_lists, search, leader.own.count, search.threads)
    return PyErr_CheckSignals()


cdef int64_t carve_worker(Worker* worker, Search* search, uint8_t* start) noexcept:
    """Returns the bytes taken, with the Worker's own at the start."""
    cdef const Screen* screen = &search.screen
    cdef uint8_t* memory = <uint8_t*>(<size_t>start + round_up(sizeof(Worker), 64))
    if search.by_groups:
        carve_queries(&worker.own, screen, &memory)
    carve_bench(&worker.bench, screen, &memory)
    worker.masked_biases = <float*>carve(&memory, (screen.block + kBlock) * sizeof(float))
    worker.lists = <Shortlist*>carve(&memory, screen.group * sizeof(Shortlist))
    worker.limits = <int64_t*>carve(&memory, screen.group * sizeof(int64_t))
    worker.items = <Candidate*>carve(&memory, screen.group * search.capacity * sizeof(Candidate))
    cdef int64_t* uppers = <int64_t*>carve(&memory, search.capacity * sizeof(int64_t))
    worker.judge = Judge(search.k, search.capacity, uppers, exact_key, worker, 0)
    worker.search = search
    return <size_t>memory - <size_t>start


cdef int64_t carve_search(Search* search, Worker* leader, uint8_t* start) noexcept:
    cdef uint8_t* memory = start
    search.workers = carve(&memory, search.threads * search.worker_bytes)
    search.shelves = <Shelf*>carve(&memory, search.shelf_count * sizeof(Shelf))
    if not search.by_groups:
        carve_queries(&leader.own, &search.screen, &memory)
    return <size_t>memory - <size_t>start


cdef void plan(Search* search, Ruler ruler, Origin origin) noexcept:
    """Chooses the threads, how they split the work, and sizes that keep their memory bounded."""
    cdef const Measure* measure = &ruler.measure
    cdef int64_t m = search.queries.count, n = search.rows, length = measure.row_bytes // 8
    cdef int64_t threads = ruler.threads_for(m, n)
    cdef int64_t spare = LEAST_SPARE + min(n // 128, MOST_SPARE, SHARED_SPARE // threads)
    search.capacity = min(2 * search.k + spare, n + 1)
    cdef int64_t list_bytes = search.capacity * sizeof(Candidate) + PACKED_BYTES
    cdef int64_t query_bytes = 2 * measure.row_bytes
    cdef int64_t least_bytes = list_bytes + 8 * search.capacity + 3 * query_bytes
    threads = max(1, min(threads, GROUP_BYTES // least_bytes))
    cdef bint by_groups = n * length <= FEW_ROW_VALUES and (threads == 1 or m >= 8 * threads)

    query_bytes = threads * list_bytes + (threads if by_groups else 1) * query_bytes
    cdef int64_t group = min(GROUP_BYTES // query_bytes, MOST_QUERIES)
    if origin is None:
        group = min(group, DIRECT_BYTES // measure.row_bytes)
    cdef int64_t groups = round_up(divide_up(m, max(group, 1)), threads if by_groups else 1)
    group = divide_up(m, groups)

    cdef int64_t block = min(<int64_t>BLOCK_VALUES, SHARED_VALUES // threads) // max(length, group)
    block = max(1, min(block, n if by_groups else divide_up(n, 2 * threads)))
    block -= block % 96 if block > 96 and block < n else 0
    start_screen(&search.screen, measure, frame_of(origin), group, block)
    search.threads, search.by_groups = threads, by_groups


def find_neighbours(
    Ruler ruler not None, Origin origin, RowSet queries not None, tuple parts not None, Array mask,
    Array distances not None, Array indices not None, Array keys, str copy="codes",
):
    """Fills the packed results, which are not empty. Returns the copy that the search ended on.

    The parts are RowSets with rows, whose summaries must be from this origin. `mask` is packed.
    """
    cdef Search search
    search.queries, search.k = &queries.part, indices.dims.sizes[1]
    search.mask = <uint8_t*>NULL if mask is None else first_byte(mask)
    search.distances, search.size = first_byte(distances), distances.dtype.bits // 8
    search.indices = <int64_t*>first_byte(indices)
    search.keys = <double*>NULL if keys is None else <double*>first_byte(keys)
    search.copy = NO_COPY if origin is None else <Copy><int>COPIES.index(copy)
    search.rows, search.shelf_count = sum(map(len, parts)), len(parts)
    plan(&search, ruler, origin)

    cdef Worker sizing
    search.worker_bytes = carve_worker(&sizing, &search, NULL)
    memory = ruler.memory(carve_search(&search, &sizing, NULL))
    carve_search(&search, <Worker*>first_byte(memory), first_byte(memory))
    cdef int64_t i, row = 0, group = search.screen.group
    cdef RowSet part
    for i in range(search.threads):
        carve_worker(worker_at(&search, i), &search, <uint8_t*>worker_at(&search, i))
    search.blocks = 0
    for i, part in enumerate(parts):
        search.shelves[i] = Shelf(&part.part, row, search.blocks)
        row += part.part.count
        search.blocks += divide_up(part.part.count, search.screen.block)

    cdef int64_t groups = divide_up(queries.part.count, group)
    if search.by_groups:
        run_chunks(search_group, &search, groups, search.threads)
    else:
        for i in range(groups):
            search_together(&search, i)
    return COPIES[<int>copy_for(&search, search.shelves[0].part)]
