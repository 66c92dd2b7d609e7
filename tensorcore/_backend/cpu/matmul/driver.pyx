"""Runs a planned product: cuts it into tiles, shares them out, and hands each to the epilogue.

The depth is summed in spans, which are then added in order, in 64 bits. Threads change the tiles
and who sums which span, but never the order of one sum.
"""

from libc.math cimport ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from tensorcore._core.array cimport Allocator, count
from tensorcore._backend.cpu.matmul.gemm cimport line_multiple, measure_blocked, multiply_blocked
from tensorcore._backend.cpu.cast.conversion cimport Conversion, convert, plan_conversion
from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, NO_READER, Factor, Matrix, Region, Rows, divide_up, format_of, kF32, kF64, kI32,
    kI64, multiply, padded_stride, read_dense, round_up, rows_at, transpose, word_bytes,
)
from tensorcore._backend.cpu.matmul.problem cimport BLOCKED, DOTS, PAIRED, SMALL, Product, Scratch, Tile
from tensorcore._backend.cpu.runtime cimport Task, kBlock, run_briefly, run_chunks, usable_threads
from tensorcore._backend.cpu.matmul.gemv cimport (
    PAIRED_LINES, SMALL_VALUES, measure_thin, multiply_paired, multiply_small, multiply_thin,
)
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, merge_axes
from tensorcore._dtypes.format cimport kNative, kNearestEven

cdef enum:
    # Work counts the multiplications that would take as long.
    WORK_PER_THREAD = 1 << 18
    WORK_PER_CHUNK = 1 << 19
    WORK_PER_VALUE = 8  # read or written
    WORK_PER_TILE = 4096
    BLOCKED_ROWS = 1152
    BLOCKED_COLUMNS = 768
    NARROW_COLUMNS = 256
    SHORT_ROW = 128  # of sums; such rows are left unpadded, to be finished as one run
    DOT_LINES = 1024
    SWEEP_LINES = 8192
    SWEEP_SUMS = 48 << 10
    SCRATCH_BYTES = 40 << 20  # for all threads
    PARTIAL_BYTES = 16 << 20

# The parts of a worker's memory. The first three are a Scratch.
cdef enum:
    SUMS = 3
    TOTALS
    FLIPPED
    PARTS


cdef struct Schedule:
    const Product* product
    int threads
    int64_t lines[2]  # of a full tile
    int64_t tiles[2]  # in one matrix
    int64_t spans
    int major  # the factor whose lines are the rows of the sums
    int64_t stride  # of the sums; the totals' is twice that

    # A unit is a tile, or one span of one. A chunk is the units that a thread takes at once.
    void (*run_unit)(const Schedule* schedule, int64_t unit, int worker) noexcept nogil
    int64_t units
    int64_t chunk_units

    uint8_t* memory
    int64_t offsets[PARTS + 1]
    uint8_t* partials  # each span's sums, where threads share a tile
    Conversion to_float
    int64_t matrices  # in a unit of small products
    StridedIterator iterators[2]


cdef inline uint8_t* part_of(const Schedule* schedule, int worker, int part) noexcept nogil:
    return schedule.memory + worker * schedule.offsets[PARTS] + schedule.offsets[part]


cdef Matrix matrix_of(const Product* product, int side, int64_t item, int term) noexcept nogil:
    cdef const Factor* factor = &product.factors[side]
    cdef Matrix matrix = Matrix(
        factor, factor.codes.offset + product.terms[term].offsets[side], factor.scales.offset,
        factor.zeros.offset, product.terms[term].portions[side],
        product.terms[term].negated and side == product.few,
    )
    cdef int axis
    cdef int64_t index
    for axis in reversed(range(product.batch.ndim if item else 0)):
        item, index = item // product.batch.sizes[axis], item % product.batch.sizes[axis]
        matrix.codes += index * factor.codes.strides[axis]
        if factor.scales.data:
            index //= factor.block if axis == factor.blocked_axis else 1
            matrix.scales += index * factor.scales.strides[axis]
            matrix.zeros += index * factor.zeros.strides[axis] if factor.zeros.data else 0
    return matrix


cdef Tile tile_at(const Schedule* schedule, int64_t number) noexcept nogil:
    cdef const int64_t* lines = &schedule.product.lines[0]
    cdef int64_t band = number // schedule.tiles[1]
    cdef int64_t row = band % schedule.tiles[0] * schedule.lines[0]
    cdef Tile tile
    tile.row = band // schedule.tiles[0] * lines[0] + row
    tile.column = number % schedule.tiles[1] * schedule.lines[1]
    tile.rows = min(schedule.lines[0], lines[0] - row)
    tile.columns = min(schedule.lines[1], lines[1] - tile.column)
    return tile


cdef void sum_span(
    const Schedule* schedule, const Tile* tile, int64_t span, Rows sums, int worker
) noexcept nogil:
    cdef const Product* product = schedule.product
    cdef int64_t start = span * product.span, depth = min(product.span, product.depth - start)
    cdef int64_t item = tile.row // product.lines[0]
    cdef Region regions[2]
    cdef Matrix matrices[2]
    cdef Scratch scratch = Scratch(
        part_of(schedule, worker, 0), part_of(schedule, worker, 1), part_of(schedule, worker, 2)
    )
    regions[0] = Region(tile.row % product.lines[0], tile.rows, start, depth)
    regions[1] = Region(tile.column, tile.columns, start, depth)
    cdef int term
    for term in range(product.term_count):
        matrices[0] = matrix_of(product, 0, item, term)
        matrices[1] = matrix_of(product, 1, item, term)
        if product.form == BLOCKED:
            multiply_blocked(product, matrices, regions, sums, term > 0, &scratch)
        elif product.form == PAIRED:
            multiply_paired(product, matrices, regions[1], sums, term > 0, &scratch)
        else:
            multiply_thin(product, matrices, regions, sums, term > 0, &scratch)


cdef void fold(const Schedule* schedule, const Tile* tile, Rows sums, Rows totals) noexcept nogil:
    cdef int64_t row, i, n = tile.rows if schedule.major else tile.columns
    cdef uint8_t* source
    cdef uint8_t* to
    for row in range(tile.columns if schedule.major else tile.rows):
        source, to = rows_at(sums, row, 0).data, rows_at(totals, row, 0).data
        if schedule.product.sums == kF32:
            for i in range(n):
                (<double*>to)[i] += (<float*>source)[i]
        elif schedule.product.sums == kF64:
            for i in range(n):
                (<double*>to)[i] += (<double*>source)[i]
        elif schedule.product.sums == kI32:
            for i in range(n):
                (<uint64_t*>to)[i] += (<int32_t*>source)[i]
        else:
            for i in range(n):
                (<uint64_t*>to)[i] += (<uint64_t*>source)[i]


cdef inline Rows partial_sums(const Schedule* schedule, int64_t unit) noexcept nogil:
    cdef Rows partials = Rows(schedule.partials, schedule.stride)
    return rows_at(partials, unit * schedule.lines[schedule.major], 0)


cdef void run_span(const Schedule* schedule, int64_t unit, int worker) noexcept nogil:
    cdef Tile tile = tile_at(schedule, unit // schedule.spans)
    sum_span(schedule, &tile, unit % schedule.spans, partial_sums(schedule, unit), worker)


cdef void run_tile(const Schedule* schedule, int64_t number, int worker) noexcept nogil:
    cdef const Product* product = schedule.product
    cdef Tile tile = tile_at(schedule, number)
    cdef Rows sums = Rows(part_of(schedule, worker, SUMS), schedule.stride)
    cdef int64_t span, size = word_bytes(product.sums)
    if schedule.spans != 1:
        tile.sums = Rows(part_of(schedule, worker, TOTALS), schedule.stride * 8 // size)
        memset(tile.sums.data, 0, schedule.lines[schedule.major] * tile.sums.stride)
        for span in range(schedule.spans):
            if schedule.partials:
                sums = partial_sums(schedule, number * schedule.spans + span)
            else:
                sum_span(schedule, &tile, span, sums, worker)
            fold(schedule, &tile, sums, tile.sums)
    elif product.packed_result and product.form == BLOCKED and not product.rescales:
        sums = Rows(product.packed_result, product.lines[1] * size)
        sum_span(schedule, &tile, 0, rows_at(sums, tile.row, tile.column * size), worker)
        return
    else:
        tile.sums = sums
        sum_span(schedule, &tile, 0, sums, worker)
    finish(schedule, &tile, worker)


cdef void finish(const Schedule* schedule, Tile* tile, int worker) noexcept nogil:
    cdef const Product* product = schedule.product
    cdef int size = product.result.bits // 8
    cdef int64_t row, n = tile.rows if schedule.major else tile.columns
    cdef int64_t runs = tile.columns if schedule.major else tile.rows
    cdef int exponent = product.factors[0].exponent + product.factors[1].exponent
    cdef uint8_t* values
    cdef Rows flipped
    if product.form == BLOCKED and product.lines[1] <= SHORT_ROW:
        runs, n = 1, runs * tile.sums.stride // size
    for row in range(runs if product.rescales else 0):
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
    product.epilogue(product.context, tile, worker)


cdef void run_small(const Schedule* schedule, int64_t unit, int worker) noexcept nogil:
    """Whole matrices, or some rows of one."""
    cdef const Product* product = schedule.product
    cdef int64_t depth = product.depth, columns = product.lines[1], matrices = 1
    cdef Tile tile = tile_at(schedule, unit * schedule.matrices)
    cdef int64_t item = tile.row // product.lines[0], rows = tile.rows
    if schedule.matrices > 1:
        matrices = min(schedule.matrices, count(&product.batch) - item)
    tile.rows *= matrices
    tile.sums = Rows(part_of(schedule, worker, SUMS), columns * word_bytes(product.sums))
    cdef Matrix left = matrix_of(product, 0, 0, 0), right = matrix_of(product, 1, 0, 0)
    multiply_small(
        product,
        read_dense(
            &left, &schedule.iterators[0], tile.row * depth, tile.rows * depth,
            part_of(schedule, worker, 0),
        ),
        read_dense(
            &right, &schedule.iterators[1], item * depth * columns, matrices * depth * columns,
            part_of(schedule, worker, 1),
        ),
        tile.sums.data, matrices, rows,
    )
    product.epilogue(product.context, &tile, worker)


cdef void run_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Schedule* schedule = <Schedule*>context
    cdef int64_t unit, first = chunk * schedule.chunk_units
    for unit in range(first, min(first + schedule.chunk_units, schedule.units)):
        schedule.run_unit(schedule, unit, worker)


cdef void cut_small(Schedule* schedule, int64_t* sizes) noexcept nogil:
    cdef const Product* product = schedule.product
    cdef int64_t rows = product.lines[0], columns = product.lines[1], depth = product.depth
    cdef int64_t most_rows = SMALL_VALUES // max(depth, columns)
    schedule.lines[0], schedule.lines[1] = min(rows, most_rows), columns
    schedule.tiles[0], schedule.tiles[1] = divide_up(rows, most_rows), 1
    schedule.matrices = max(1, min(most_rows // rows, SMALL_VALUES // (depth * columns)))
    schedule.matrices = min(schedule.matrices, count(&product.batch))
    schedule.units = divide_up(count(&product.batch) * schedule.tiles[0], schedule.matrices)
    schedule.run_unit = run_small

    cdef int side, axis, axes = product.batch.ndim, size = word_bytes(product.sums)
    cdef const Factor* factor
    cdef StridedIterator* iterator
    for side in range(2):
        factor = &product.factors[side]
        iterator = &schedule.iterators[side]
        iterator.data, iterator.bits = factor.codes.data, factor.codes.format.bits
        iterator.offset, iterator.dims.ndim = factor.codes.offset + product.terms[0].offsets[side], axes + 2
        for axis in range(axes):
            iterator.dims.sizes[axis] = product.batch.sizes[axis]
            iterator.strides[axis] = factor.codes.strides[axis]
        iterator.dims.sizes[axes + side], iterator.dims.sizes[axes + 1 - side] = product.lines[side], depth
        iterator.strides[axes + side] = factor.codes.strides[LINE]
        iterator.strides[axes + 1 - side] = factor.codes.strides[DEPTH]
        merge_axes(iterator)
        sizes[side] = (schedule.matrices * schedule.lines[side] * depth + kBlock) * size
    sizes[SUMS] = (schedule.matrices * schedule.lines[0] * columns + kBlock) * size


cdef void cut_side(Schedule* schedule, int side, int64_t pieces, int64_t multiple) noexcept nogil:
    cdef int64_t lines = schedule.product.lines[side]
    schedule.lines[side] = min(lines, round_up(divide_up(lines, pieces), multiple))
    schedule.tiles[side] = divide_up(lines, schedule.lines[side])


cdef inline bint has_cheap_rows(const Product* product) noexcept nogil:
    cdef const Factor* left = &product.factors[0]
    return left.run_axis == DEPTH and left.reader != NO_READER and not left.scales.data


cdef void cut_tiles(Schedule* schedule, int shrink, int64_t* sizes) noexcept nogil:
    """The largest tiles, over 2^shrink, that keep every thread busy to the end."""
    cdef const Product* product = schedule.product
    cdef int side, few = product.few, size = word_bytes(product.sums), threads = schedule.threads
    cdef int64_t most[2]
    cdef int64_t multiples[2]
    cdef int64_t pieces[2]
    if product.form == BLOCKED:
        # Each tile decodes its rows again. Where that is cheap, narrow tiles share out the work
        # more evenly.
        most[0], most[1] = BLOCKED_ROWS >> shrink, BLOCKED_COLUMNS >> shrink
        if product.lines[0] > most[0] // 4 and has_cheap_rows(product):
            most[1] = NARROW_COLUMNS
        multiples[0], multiples[1] = line_multiple(product, 0), line_multiple(product, 1)
    else:
        most[few] = multiples[few] = product.lines[few]
        most[1 - few] = min(<int64_t>SWEEP_LINES, SWEEP_SUMS // most[few])
        most[1 - few] = DOT_LINES if product.form == DOTS else most[1 - few]
        most[1 - few] = PAIRED_LINES if product.form == PAIRED else most[1 - few]
        multiples[1 - few] = 12 if product.form == DOTS else 128
    for side in range(2):
        pieces[side] = divide_up(product.lines[side], most[side])
        cut_side(schedule, side, pieces[side], multiples[side])
    while True:
        schedule.units = count(&product.batch) * schedule.tiles[0] * schedule.tiles[1]
        side = 2 * schedule.lines[1] >= schedule.lines[0] if product.form == BLOCKED else 1 - few
        if (
            round_up(schedule.units, threads) * 15 <= schedule.units * 16
            or schedule.lines[side] <= 2 * multiples[side]
        ):
            break
        pieces[side] += 1
        cut_side(schedule, side, pieces[side], multiples[side])

    schedule.run_unit = run_tile
    schedule.major = few if product.form != BLOCKED else 0
    schedule.stride = padded_stride(round_up(schedule.lines[1 - schedule.major], 128), size)
    if product.form == BLOCKED and product.lines[1] <= SHORT_ROW:
        schedule.stride = schedule.lines[1] * size
    (measure_blocked if product.form == BLOCKED else measure_thin)(product, schedule.lines, sizes)
    sizes[SUMS] = schedule.lines[schedule.major] * schedule.stride + 8 * kBlock
    sizes[TOTALS] = sizes[SUMS] * 8 // size if schedule.spans != 1 else 0
    sizes[FLIPPED] = sizes[SUMS] * 8 // size + 8 * kBlock if schedule.major else 0


cdef void lay_out(Schedule* schedule) noexcept nogil:
    """Chooses the tiles, and with many threads smaller ones, to bound the memory of all."""
    cdef int64_t sizes[PARTS]
    cdef int part, shrink
    for shrink in range(3):
        memset(sizes, 0, sizeof(sizes))
        if schedule.product.form == SMALL:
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


cdef int run_product(Product* product, int threads, const Allocator* allocator) except -1:
    """The result must not be empty. The epilogue's `worker` stays below `threads`."""
    cdef double rows = product.lines[0], columns = product.lines[1], depth = product.depth
    cdef double work = rows * columns * depth + WORK_PER_VALUE * (
        rows * columns + (rows + columns) * depth
    )
    work += 0 if product.form == SMALL else WORK_PER_TILE
    work *= count(&product.batch) * product.term_count

    cdef Schedule schedule
    schedule.product = product
    schedule.partials = NULL
    schedule.threads = max(1, <int>min(<double>usable_threads(threads), work / WORK_PER_THREAD))
    schedule.spans = divide_up(product.depth, product.span)
    lay_out(&schedule)
    if product.rescales:
        plan_conversion(
            &schedule.to_float, format_of(kI32 if schedule.spans == 1 else kI64), product.result,
            kNearestEven, kNative,
        )

    cdef int64_t tiles = schedule.units, own = schedule.threads * schedule.offsets[PARTS]
    cdef int64_t shared = 0
    if schedule.spans > 1 and tiles < schedule.threads:
        shared = tiles * schedule.spans * schedule.lines[schedule.major] * schedule.stride
        shared = shared if shared <= PARTIAL_BYTES else 0
    schedule.memory = <uint8_t*>allocator.acquire(own + shared, False)
    if schedule.memory == NULL:
        raise MemoryError(f"cannot allocate {own + shared} bytes to form a matrix product in")
    try:
        if shared:
            schedule.partials = schedule.memory + own
            schedule.run_unit, schedule.units = run_span, tiles * schedule.spans
            run_units(&schedule, work)
            schedule.run_unit, schedule.units, work = run_tile, tiles, shared
        return run_units(&schedule, work)
    finally:
        allocator.release(schedule.memory, own + shared)
