"""Runs a planned matmul: cuts the result into tiles, which threads sum and pass to the epilogue.

K is summed in K-splits, which are then added in order, in 64 bits. The thread count changes the
tiles and who sums which split, but never the order of one sum.
"""

from libc.math cimport ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from tensorcore._backend.cpu.cast.conversion cimport Conversion, convert, plan_conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, merge_axes
from tensorcore._backend.cpu.matmul.batches cimport move_to_item
from tensorcore._backend.cpu.matmul.gemm cimport gemm_scratch_sizes, gemm_task_size, gemm_tile
from tensorcore._backend.cpu.matmul.gemv cimport (
    gemv_scratch_sizes, gemv_task_size, gemv_tile, small, vecdot_tile,
)
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, Matrix, Operand, Region, Rows, divide_up, first_matrix, format_of, group_bytes,
    kF32, kF64, kI32, kI64, multiply, padded_stride, read_dense, round_up, rows_at, transpose,
)
from tensorcore._backend.cpu.matmul.problem cimport (
    GEMM, SMALL, VECDOT, Problem, Scratch, TaskSize, Tile,
)
from tensorcore._backend.cpu.runtime cimport Task, kBlock, run_briefly, run_chunks, usable_threads
from tensorcore._core.array cimport Allocator, count
from tensorcore._dtypes.format cimport kNative, kNearestEven

cdef enum:
    # Work is measured in multiply-adds, or the time that they take.
    WORK_PER_THREAD = 1 << 18
    WORK_PER_CHUNK = 1 << 19
    WORK_PER_VALUE = 8  # read or written
    WORK_PER_TILE = 4096
    SHORT_ROW = 128  # of sums; such rows are left unpadded, to be finished as one run
    SCRATCH_BYTES = 40 << 20  # for all threads
    PARTIAL_BYTES = 16 << 20

# The parts of a worker's memory. The first three are a Scratch.
cdef enum:
    SUMS = 3
    TOTALS
    FLIPPED
    PARTS


cdef struct Schedule:
    const Problem* problem
    int threads
    int64_t mn_size[2]  # of a full tile
    int64_t tiles[2]  # in one matrix
    int64_t splits
    int major  # 1 if the sums are transposed, with a row for each of N; else 0
    int64_t stride  # of the sums; the totals' is twice that

    # A unit is a tile, or one K-split of a tile. A chunk is the units that a thread takes at once.
    void (*run_unit)(const Schedule* schedule, int64_t unit, int worker) noexcept nogil
    int64_t units
    int64_t chunk_units

    uint8_t* memory
    int64_t offsets[PARTS + 1]
    uint8_t* partials  # each K-split's sums, where threads share a tile
    Conversion to_float
    int64_t matrices  # in one unit of the SMALL form
    StridedIterator iterators[2]


cdef inline uint8_t* part_of(const Schedule* schedule, int worker, int part) noexcept nogil:
    return schedule.memory + worker * schedule.offsets[PARTS] + schedule.offsets[part]


cdef Matrix matrix_of(const Problem* problem, int side, int64_t item, int term) noexcept nogil:
    cdef const Operand* operand = &problem.operands[side]
    cdef Matrix matrix = first_matrix(operand, problem.terms[term].roundings[side])
    matrix.codes += problem.terms[term].offsets[side]
    matrix.negated = problem.terms[term].negated and side == problem.skinny
    move_to_item(&matrix, &problem.batch, item)
    return matrix


cdef Tile tile_at(const Schedule* schedule, int64_t number) noexcept nogil:
    cdef const int64_t* mn_size = &schedule.problem.mn_size[0]
    cdef int64_t row_block = number // schedule.tiles[1]
    cdef int64_t row = row_block % schedule.tiles[0] * schedule.mn_size[0]
    cdef Tile tile
    tile.row = row_block // schedule.tiles[0] * mn_size[0] + row
    tile.column = number % schedule.tiles[1] * schedule.mn_size[1]
    tile.rows = min(schedule.mn_size[0], mn_size[0] - row)
    tile.columns = min(schedule.mn_size[1], mn_size[1] - tile.column)
    return tile


cdef void sum_split(
    const Schedule* schedule, const Tile* tile, int64_t split, Rows sums, int worker
) noexcept nogil:
    cdef const Problem* problem = schedule.problem
    cdef int64_t start = split * problem.k_split
    cdef int64_t k_size = min(problem.k_split, problem.k_size - start)
    cdef int64_t item = tile.row // problem.mn_size[0]
    cdef Region regions[2]
    cdef Matrix matrices[2]
    cdef Scratch scratch = Scratch(
        part_of(schedule, worker, 0), part_of(schedule, worker, 1), part_of(schedule, worker, 2)
    )
    regions[0] = Region(tile.row % problem.mn_size[0], tile.rows, start, k_size)
    regions[1] = Region(tile.column, tile.columns, start, k_size)
    cdef int term
    for term in range(problem.term_count):
        matrices[0] = matrix_of(problem, 0, item, term)
        matrices[1] = matrix_of(problem, 1, item, term)
        if problem.form == GEMM:
            gemm_tile(problem, matrices, regions, sums, term > 0, &scratch)
        elif problem.form == VECDOT:
            vecdot_tile(problem, matrices, regions[1], sums, term > 0, &scratch)
        else:
            gemv_tile(problem, matrices, regions, sums, term > 0, &scratch)


cdef void fold(const Schedule* schedule, const Tile* tile, Rows sums, Rows totals) noexcept nogil:
    cdef int64_t row, i, n = tile.rows if schedule.major else tile.columns
    cdef uint8_t* source
    cdef uint8_t* to
    for row in range(tile.columns if schedule.major else tile.rows):
        source, to = rows_at(sums, row, 0).data, rows_at(totals, row, 0).data
        if schedule.problem.accumulator == kF32:
            for i in range(n):
                (<double*>to)[i] += (<float*>source)[i]
        elif schedule.problem.accumulator == kF64:
            for i in range(n):
                (<double*>to)[i] += (<double*>source)[i]
        elif schedule.problem.accumulator == kI32:
            for i in range(n):
                (<uint64_t*>to)[i] += (<int32_t*>source)[i]
        else:
            for i in range(n):
                (<uint64_t*>to)[i] += (<uint64_t*>source)[i]


cdef inline Rows partial_sums(const Schedule* schedule, int64_t unit) noexcept nogil:
    cdef Rows partials = Rows(schedule.partials, schedule.stride)
    return rows_at(partials, unit * schedule.mn_size[schedule.major], 0)


cdef void run_split(const Schedule* schedule, int64_t unit, int worker) noexcept nogil:
    cdef Tile tile = tile_at(schedule, unit // schedule.splits)
    sum_split(schedule, &tile, unit % schedule.splits, partial_sums(schedule, unit), worker)


cdef void run_tile(const Schedule* schedule, int64_t number, int worker) noexcept nogil:
    cdef const Problem* problem = schedule.problem
    cdef Tile tile = tile_at(schedule, number)
    cdef Rows sums = Rows(part_of(schedule, worker, SUMS), schedule.stride)
    cdef int64_t split, size = group_bytes(problem.accumulator)
    if schedule.splits != 1:
        tile.sums = Rows(part_of(schedule, worker, TOTALS), schedule.stride * 8 // size)
        memset(tile.sums.data, 0, schedule.mn_size[schedule.major] * tile.sums.stride)
        for split in range(schedule.splits):
            if schedule.partials:
                sums = partial_sums(schedule, number * schedule.splits + split)
            else:
                sum_split(schedule, &tile, split, sums, worker)
            fold(schedule, &tile, sums, tile.sums)
    elif problem.direct_result and problem.form == GEMM and not problem.rescales:
        sums = Rows(problem.direct_result, problem.mn_size[1] * size)
        sum_split(schedule, &tile, 0, rows_at(sums, tile.row, tile.column * size), worker)
        return
    else:
        tile.sums = sums
        sum_split(schedule, &tile, 0, sums, worker)
    finish(schedule, &tile, worker)


cdef void finish(const Schedule* schedule, Tile* tile, int worker) noexcept nogil:
    cdef const Problem* problem = schedule.problem
    cdef int size = problem.result.bits // 8
    cdef int64_t row, n = tile.rows if schedule.major else tile.columns
    cdef int64_t runs = tile.columns if schedule.major else tile.rows
    cdef int exponent = problem.operands[0].exponent + problem.operands[1].exponent
    cdef uint8_t* values
    cdef Rows flipped
    if problem.form == GEMM and problem.mn_size[1] <= SHORT_ROW:
        runs, n = 1, runs * tile.sums.stride // size
    for row in range(runs if problem.rescales else 0):
        values = rows_at(tile.sums, row, 0).data
        convert(&schedule.to_float, values, values, n, NULL)
        multiply(values, n, size, ldexp(1, exponent))
    if schedule.major:
        flipped = Rows(part_of(schedule, worker, FLIPPED), tile.columns * size)
        if tile.columns == 1:
            flipped.data = tile.sums.data
        else:
            transpose(tile.sums, tile.columns, tile.rows, size, flipped)
        tile.sums = flipped
    problem.epilogue(problem.context, tile, worker)


cdef void run_small(const Schedule* schedule, int64_t unit, int worker) noexcept nogil:
    """Whole matrices, or some rows of one."""
    cdef const Problem* problem = schedule.problem
    cdef int64_t k_size = problem.k_size, columns = problem.mn_size[1], matrices = 1
    cdef Tile tile = tile_at(schedule, unit * schedule.matrices)
    cdef int64_t item = tile.row // problem.mn_size[0], rows = tile.rows
    if schedule.matrices > 1:
        matrices = min(schedule.matrices, count(&problem.batch) - item)
    tile.rows *= matrices
    tile.sums = Rows(part_of(schedule, worker, SUMS), columns * group_bytes(problem.accumulator))
    cdef Matrix lhs = matrix_of(problem, 0, 0, 0), rhs = matrix_of(problem, 1, 0, 0)
    small.small[<int>problem.compute](
        read_dense(
            &lhs, &schedule.iterators[0], tile.row * k_size, tile.rows * k_size,
            part_of(schedule, worker, 0),
        ),
        read_dense(
            &rhs, &schedule.iterators[1], item * k_size * columns, matrices * k_size * columns,
            part_of(schedule, worker, 1),
        ),
        tile.sums.data, matrices, rows, columns, k_size,
    )
    problem.epilogue(problem.context, &tile, worker)


cdef void run_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Schedule* schedule = <Schedule*>context
    cdef int64_t unit, first = chunk * schedule.chunk_units
    for unit in range(first, min(first + schedule.chunk_units, schedule.units)):
        schedule.run_unit(schedule, unit, worker)


cdef void cut_small(Schedule* schedule, int64_t* sizes) noexcept nogil:
    cdef const Problem* problem = schedule.problem
    cdef int64_t rows = problem.mn_size[0], columns = problem.mn_size[1], k_size = problem.k_size
    cdef int64_t most_rows = small.small_values // max(k_size, columns)
    schedule.mn_size[0], schedule.mn_size[1] = min(rows, most_rows), columns
    schedule.tiles[0], schedule.tiles[1] = divide_up(rows, most_rows), 1
    schedule.matrices = max(1, min(most_rows // rows, small.small_values // (k_size * columns)))
    schedule.matrices = min(schedule.matrices, count(&problem.batch))
    schedule.units = divide_up(count(&problem.batch) * schedule.tiles[0], schedule.matrices)
    schedule.run_unit = run_small

    cdef int side, axis, axes = problem.batch.ndim, size = group_bytes(problem.accumulator)
    cdef const Operand* operand
    cdef StridedIterator* iterator
    for side in range(2):
        operand = &problem.operands[side]
        iterator = &schedule.iterators[side]
        iterator.data, iterator.bits = operand.codes.data, operand.codes.format.bits
        iterator.offset = operand.codes.offset + problem.terms[0].offsets[side]
        for axis in range(axes):
            iterator.dims.sizes[axis] = problem.batch.sizes[axis]
            iterator.strides[axis] = operand.codes.strides[axis]
        iterator.dims.sizes[axes + side] = problem.mn_size[side]
        iterator.dims.ndim, iterator.dims.sizes[axes + 1 - side] = axes + 2, k_size
        iterator.strides[axes + side] = operand.codes.strides[MN_AXIS]
        iterator.strides[axes + 1 - side] = operand.codes.strides[K_AXIS]
        merge_axes(iterator)
        sizes[side] = (schedule.matrices * schedule.mn_size[side] * k_size + kBlock) * size
    sizes[SUMS] = (schedule.matrices * schedule.mn_size[0] * columns + kBlock) * size


cdef void cut_side(Schedule* schedule, int side, int64_t counts, int64_t multiple) noexcept nogil:
    cdef int64_t mn_size = schedule.problem.mn_size[side]
    schedule.mn_size[side] = min(mn_size, round_up(divide_up(mn_size, counts), multiple))
    schedule.tiles[side] = divide_up(mn_size, schedule.mn_size[side])


cdef void cut_tiles(Schedule* schedule, int shrink, int64_t* sizes) noexcept nogil:
    """The largest tiles, divided by 2^shrink, that keep every thread busy to the end."""
    cdef const Problem* problem = schedule.problem
    cdef int side, skinny = problem.skinny, size = group_bytes(problem.accumulator)
    cdef bint is_gemm = problem.form == GEMM
    cdef int64_t counts[2]
    cdef TaskSize task = gemm_task_size(problem, shrink) if is_gemm else gemv_task_size(problem)
    for side in range(2):
        counts[side] = divide_up(problem.mn_size[side], task.most[side])
        cut_side(schedule, side, counts[side], task.multiples[side])
    while True:
        schedule.units = count(&problem.batch) * schedule.tiles[0] * schedule.tiles[1]
        side = 2 * schedule.mn_size[1] >= schedule.mn_size[0] if is_gemm else 1 - skinny
        if (
            round_up(schedule.units, schedule.threads) * 15 <= schedule.units * 16
            or schedule.mn_size[side] <= 2 * task.multiples[side]
        ):
            break
        counts[side] += 1
        cut_side(schedule, side, counts[side], task.multiples[side])

    schedule.run_unit = run_tile
    schedule.major = 0 if is_gemm else skinny
    schedule.stride = padded_stride(round_up(schedule.mn_size[1 - schedule.major], 128), size)
    if problem.form == GEMM and problem.mn_size[1] <= SHORT_ROW:
        schedule.stride = schedule.mn_size[1] * size
    (gemm_scratch_sizes if is_gemm else gemv_scratch_sizes)(problem, schedule.mn_size, sizes)
    sizes[SUMS] = schedule.mn_size[schedule.major] * schedule.stride + 8 * kBlock
    sizes[TOTALS] = sizes[SUMS] * 8 // size if schedule.splits != 1 else 0
    sizes[FLIPPED] = sizes[SUMS] * 8 // size + 8 * kBlock if schedule.major else 0


cdef void lay_out(Schedule* schedule) noexcept nogil:
    """Chooses the tiles, and with many threads smaller ones, to bound the memory of all."""
    cdef int64_t sizes[PARTS]
    cdef int part, shrink
    for shrink in range(3):
        memset(sizes, 0, sizeof(sizes))
        if schedule.problem.form == SMALL:
            cut_small(schedule, sizes)
        else:
            cut_tiles(schedule, shrink, sizes)
        schedule.offsets[0] = 0
        for part in range(PARTS):
            schedule.offsets[part + 1] = schedule.offsets[part] + round_up(sizes[part], 64)
        if schedule.threads * schedule.offsets[PARTS] <= SCRATCH_BYTES:
            return
    schedule.threads = max(1, SCRATCH_BYTES // schedule.offsets[PARTS])


cdef int run_units(Schedule* schedule, double work) except -1:
    if work < WORK_PER_THREAD:
        schedule.chunk_units = schedule.units
        run_briefly(<Task>run_chunk, schedule)
        return 0
    cdef double chunks = max(work / WORK_PER_CHUNK, 2.0 * schedule.threads)
    schedule.chunk_units = max(1, <int64_t>(schedule.units / chunks))
    return run_chunks(
        run_chunk, schedule, divide_up(schedule.units, schedule.chunk_units), schedule.threads
    )


cdef int run_problem(Problem* problem, int threads, const Allocator* allocator) except -1:
    """The result must not be empty. The epilogue's `worker` stays below `threads`."""
    cdef double rows = problem.mn_size[0], columns = problem.mn_size[1], k_size = problem.k_size
    cdef double work = rows * columns * k_size + WORK_PER_VALUE * (
        rows * columns + (rows + columns) * k_size
    )
    work += 0 if problem.form == SMALL else WORK_PER_TILE
    work *= count(&problem.batch) * problem.term_count

    cdef Schedule schedule
    schedule.problem = problem
    schedule.partials = NULL
    schedule.threads = max(1, <int>min(<double>usable_threads(threads), work / WORK_PER_THREAD))
    schedule.splits = divide_up(problem.k_size, problem.k_split)
    lay_out(&schedule)
    if problem.rescales:
        plan_conversion(
            &schedule.to_float, format_of(kI32 if schedule.splits == 1 else kI64), problem.result,
            kNearestEven, kNative,
        )

    cdef int64_t tiles = schedule.units, own = schedule.threads * schedule.offsets[PARTS]
    cdef int64_t shared = 0
    if schedule.splits > 1 and tiles < schedule.threads:
        shared = tiles * schedule.splits * schedule.mn_size[schedule.major] * schedule.stride
        shared = shared if shared <= PARTIAL_BYTES else 0
    schedule.memory = <uint8_t*>allocator.acquire(own + shared, False)
    if schedule.memory == NULL:
        raise MemoryError(f"cannot allocate {own + shared} bytes to form a matmul in")
    try:
        if shared:
            schedule.partials = schedule.memory + own
            schedule.run_unit, schedule.units = run_split, tiles * schedule.splits
            run_units(&schedule, work)
            schedule.run_unit, schedule.units, work = run_tile, tiles, shared
        return run_units(&schedule, work)
    finally:
        allocator.release(schedule.memory, own + shared)
