# kernels: matmul/quantized
"""Runs a product of quantized operands on the integer kernels, if the pair has an integer form.

One operand, the rows, is brought to int8 and laid out for the kernel, some row blocks at a time.
Threads then take tiles: a row block by some columns, which are rows of the other operand, the
weights. A tile has all of K, so the thread count never changes the order of a sum.
"""

from libc.float cimport FLT_MAX, FLT_MIN
from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.matmul.batches cimport move_to_item
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, Matrix, Operand, Region, Rows, divide_up, first_matrix, kF32, kScaled, kUnrounded,
    read_k_groups, round_up, rows_at, transpose, varies_in_scale,
)
from tensorcore._backend.cpu.matmul.problem cimport Problem, Tile
from tensorcore._backend.cpu.matmul.quantized.kernels cimport (
    ProductForm, ProductTile, QuantizedKernels, QuantizedMatrix, QuantizedProduct, kShortestBlock,
    kSpan, quantized_kernels,
)
from tensorcore._backend.cpu.matmul.quantized.matrices cimport (
    block_shift_of, describe_matrix, set_positions,
)
from tensorcore._backend.cpu.runtime cimport ISA, kBlock, run_briefly, run_chunks, usable_threads
from tensorcore._core.array cimport Allocator, count

cdef const QuantizedKernels* kernels = quantized_kernels(ISA)

cdef enum:
    # Outside these, the float kernels are as fast. They also take K in splits of bounded memory.
    MIN_K = 32
    MAX_K = 1 << 17
    MIN_COLUMNS = 8
    MANY_ROWS = 64  # from here, arithmetic takes longer than reading the weights

    BLOCK_ROWS = 256
    TILE_PANELS = 4  # the most in a GEMM's tile
    TILE_WEIGHTS = 1 << 19  # in a GEMV's tile
    TILE_COLUMNS = 4096
    PREPARED_BYTES = 16 << 20
    SCRATCH_BYTES = 32 << 20  # for all threads

    # Work is measured in a GEMM's multiply-adds, or the time that they take.
    WORK_PER_THREAD = 1 << 20
    WORK_PER_WEIGHT = 16
    WORK_PER_ROW_VALUE = 64

# The parts of a worker's memory.
cdef enum:
    VALUES
    CODES
    SCALES
    SUMS
    FLIPPED
    PARTS


cdef struct Job:
    const Problem* problem
    const RowQuantizer* quantizer
    int side  # which operand is the rows
    QuantizedMatrix rows
    QuantizedProduct product
    const ProductForm* form

    # If the rows are the lhs and all share their weights, the batch is one item of more rows.
    int64_t items, row_count, columns
    int64_t block_rows, blocks_per_item, block_bytes
    int64_t tile_columns, tiles_per_block
    int threads

    int64_t first_block  # of those that are prepared
    uint8_t* prepared
    uint8_t* scratch
    int64_t offsets[PARTS + 1]

    # A unit is a row to prepare, or a tile. A chunk is the units that a thread takes at once.
    bint (*run_unit)(const Job* job, int64_t unit, int worker) noexcept nogil
    int64_t units, chunk_units
    bint failed


cdef bint shares_weights(const Problem* problem) noexcept nogil:
    cdef const Operand* rhs = &problem.operands[1]
    cdef int axis
    for axis in range(problem.batch.ndim):
        if rhs.codes.strides[axis] or varies_in_scale(rhs, axis):
            return False
    return True


cdef bint choose_rows(Job* job) noexcept nogil:
    """Gives the operands their roles. One yet to be quantized gets the role it would have then."""
    cdef const Problem* problem = job.problem
    cdef const RowQuantizer* quantizer = job.quantizer
    cdef QuantizedMatrix matrices[2]
    cdef double units[2]
    cdef bint can_be_rows[2]
    cdef int side, plain = -1
    cdef QuantizedMatrix* matrix
    for side in range(2):
        matrix = &matrices[side]
        if problem.operands[side].scales.data:
            units[side] = describe_matrix(matrix, &problem.operands[side], problem.k_size)
        else:
            plain, units[side] = side, quantizer.params.tensor_scale
            memset(matrix, 0, sizeof(QuantizedMatrix))
            matrix.block_shift = block_shift_of(quantizer.block, problem.k_size)
            matrix.scaling, matrix.lowest = kScaled, <int>quantizer.params.element.lowest
            matrix.spread = <int>quantizer.params.element.highest - matrix.lowest
        if units[side] == 0 or matrix.block_shift < 0:
            return False
        can_be_rows[side] = (
            matrix.scaling == kScaled
            and -128 <= matrix.lowest < 128 - matrix.spread
            and problem.mn_size[1 - side] >= MIN_COLUMNS
        )

    cdef int64_t joined = count(&problem.batch) if shares_weights(problem) else 1
    cdef int64_t m = joined * problem.mn_size[0], n = problem.mn_size[1]
    side = n < m if min(m, n) < MANY_ROWS else matrices[1].spread > matrices[0].spread
    job.side = side = side if can_be_rows[side] else 1 - side
    if not can_be_rows[side] or plain == 1 - side or not FLT_MIN <= units[0] * units[1] <= FLT_MAX:
        return False
    job.rows, job.product.weights = matrices[side], matrices[1 - side]
    job.product.k_size, job.product.row_block_shift = problem.k_size, job.rows.block_shift
    job.product.factor = units[0] * units[1]
    job.row_count, job.columns = (n, problem.mn_size[0]) if side else (m, n)
    job.items = count(&problem.batch) // (1 if side else joined)
    return True


cdef void cut_tiles(Job* job) noexcept nogil:
    """The largest tiles that stay in the cache, and that keep every thread busy to the end."""
    cdef int64_t multiple = job.form.row_multiple, width = job.form.column_multiple
    cdef int64_t most = PREPARED_BYTES // job.form.prepared_bytes(&job.product, multiple) * multiple
    cdef int64_t blocks = divide_up(job.row_count, min(most, <int64_t>BLOCK_ROWS))
    cdef int64_t tiles, panels = divide_up(job.columns, width)
    if multiple == 1:  # a GEMV
        # A tile starts with nothing prefetched, so large weights get larger tiles.
        most = max(TILE_WEIGHTS // job.product.k_size, job.columns // (32 * job.threads))
        most = min(<int64_t>TILE_COLUMNS, most)
        tiles = divide_up(job.columns, most)
        if job.threads > job.items:
            tiles = round_up(tiles, 2 * job.threads)
    else:
        tiles = divide_up(panels, TILE_PANELS if job.row_count >= MANY_ROWS else 1)
        tiles = min(panels, max(tiles, divide_up(8 * job.threads, job.items * blocks)))
        blocks = max(blocks, divide_up(job.threads, job.items * tiles))
    job.block_rows = round_up(divide_up(job.row_count, blocks), multiple)
    job.blocks_per_item = divide_up(job.row_count, job.block_rows)
    job.block_bytes = job.form.prepared_bytes(&job.product, job.block_rows)
    job.tile_columns = divide_up(panels, tiles) * width
    job.tiles_per_block = divide_up(job.columns, job.tile_columns)


cdef void lay_out_scratch(Job* job) noexcept nogil:
    cdef int64_t k_size = round_up(job.product.k_size, kSpan)
    cdef int64_t sizes[PARTS]
    cdef int part
    sizes[<int>VALUES] = k_size * sizeof(float) if job.quantizer else 0
    sizes[<int>CODES] = k_size
    sizes[<int>SCALES] = ((k_size >> kShortestBlock) + kSpan) * sizeof(float)
    sizes[<int>SUMS] = (job.block_rows * job.tile_columns + 2 * kBlock) * sizeof(float)
    sizes[<int>FLIPPED] = sizes[<int>SUMS] if job.side else 0
    job.offsets[0] = 0
    for part in range(PARTS):
        job.offsets[part + 1] = job.offsets[part] + round_up(sizes[part], 64)
    job.threads = min(<int64_t>job.threads, SCRATCH_BYTES // job.offsets[<int>PARTS])


cdef inline uint8_t* part_of(const Job* job, int worker, int part) noexcept nogil:
    return job.scratch + worker * job.offsets[<int>PARTS] + job.offsets[part]


cdef struct RowBlock:
    int64_t item, first_row, rows
    uint8_t* prepared


cdef inline RowBlock block_at(const Job* job, int64_t number) noexcept nogil:
    """Numbered from the first of those that are prepared."""
    cdef int64_t block = job.first_block + number
    cdef int64_t first = block % job.blocks_per_item * job.block_rows
    return RowBlock(
        block // job.blocks_per_item, first, min(job.block_rows, job.row_count - first),
        job.prepared + number * job.block_bytes,
    )


cdef inline Matrix matrix_at(const Job* job, int side, int64_t item) noexcept nogil:
    cdef Matrix matrix = first_matrix(&job.problem.operands[side], kUnrounded)
    move_to_item(&matrix, &job.problem.batch, item)
    return matrix


cdef bint prepare_row(const Job* job, int64_t unit, int worker) noexcept nogil:
    cdef RowBlock block = block_at(job, unit // job.block_rows)
    cdef int64_t row = unit % job.block_rows, k_size = job.product.k_size
    if row >= block.rows:
        return True
    cdef int64_t mn_size = job.problem.mn_size[job.side]
    cdef int64_t place = block.item * job.row_count + block.first_row + row
    cdef Matrix matrix = matrix_at(job, job.side, place // mn_size)
    cdef Region region = Region(place % mn_size, 1, 0, k_size)
    cdef int8_t* codes = <int8_t*>part_of(job, worker, CODES)
    cdef float* scales = <float*>part_of(job, worker, SCALES)
    cdef Rows values = Rows(part_of(job, worker, VALUES), 0)
    cdef QuantizedMatrix rows
    if job.quantizer:
        values = read_k_groups(&matrix, K_AXIS, region, values, False)
        if not kernels.quantize_row(
            &job.quantizer.params, &job.quantizer.rule, <const float*>values.data, k_size,
            job.rows.block_shift, codes, scales,
        ):
            return False
    else:
        rows = job.rows
        set_positions(&rows, &matrix)
        kernels.decode_row(&rows, region.mn, k_size, codes, scales)
    job.form.prepare(&job.product, codes, scales, row, block.rows, block.prepared)
    return True


cdef void store(const Problem* problem, const Tile* tile, int worker) noexcept nogil:
    if problem.direct_result == NULL or tile.columns == problem.mn_size[1]:
        problem.epilogue(problem.context, tile, worker)
        return
    # The epilogue takes as long to place a short row as the kernel does to sum it.
    cdef float* to = <float*>problem.direct_result + tile.row * problem.mn_size[1] + tile.column
    cdef int64_t row, size = tile.columns * sizeof(float)
    for row in range(tile.rows):
        memcpy(to + row * problem.mn_size[1], rows_at(tile.sums, row, 0).data, size)


cdef bint run_tile(const Job* job, int64_t unit, int worker) noexcept nogil:
    cdef RowBlock block = block_at(job, unit // job.tiles_per_block)
    cdef int64_t column = unit % job.tiles_per_block * job.tile_columns
    cdef int64_t columns = min(job.tile_columns, job.columns - column)
    cdef Rows sums = Rows(part_of(job, worker, SUMS), job.tile_columns * sizeof(float))
    cdef int64_t size = round_up(block.rows, job.form.row_multiple) * job.tile_columns
    cdef ProductTile work = ProductTile(
        block.prepared, block.rows, column, columns, <float*>sums.data, job.tile_columns
    )
    cdef QuantizedProduct product = job.product
    cdef Matrix weights = matrix_at(job, 1 - job.side, block.item)
    set_positions(&product.weights, &weights)
    memset(sums.data, 0, (size + kBlock) * sizeof(float))
    job.form.multiply(&product, &work)
    if not kernels.are_finite(work.sums, size):
        return False
    cdef Tile tile
    tile.row, tile.column = block.item * job.row_count + block.first_row, column
    tile.rows, tile.columns, tile.sums = block.rows, columns, sums
    if job.side:
        tile.row, tile.column = block.item * job.columns + column, block.first_row
        tile.rows, tile.columns = columns, block.rows
        tile.sums = Rows(part_of(job, worker, FLIPPED), block.rows * sizeof(float))
        transpose(sums, block.rows, columns, sizeof(float), tile.sums)
    store(job.problem, &tile, worker)
    return True


cdef void run_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t unit, first = chunk * job.chunk_units
    for unit in range(first, min(first + job.chunk_units, job.units)):
        if job.failed or not job.run_unit(job, unit, worker):
            job.failed = True
            return


cdef int run_units(Job* job, int64_t units, double work) except -1:
    job.units = job.chunk_units = units
    if work < WORK_PER_THREAD:
        run_briefly(run_chunk, job)
        return 0
    job.chunk_units = max(1, <int64_t>(units * <double>WORK_PER_THREAD / (2 * work)))
    return run_chunks(run_chunk, job, divide_up(units, job.chunk_units), job.threads)


cdef bint run_quantized(
    Problem* problem, const RowQuantizer* quantizer, int threads, const Allocator* allocator
) except -1:
    """Passes float32 sums to the epilogue. Without a `quantizer`, both operands have scales.

    Returns False if the float kernels must do the work. They also take over from a sum that is not
    finite, since a partial sum may have overflowed here that would not there.
    """
    cdef Job job
    job.problem, job.quantizer, job.failed = problem, quantizer, False
    if not kernels.form_for or not MIN_K <= problem.k_size <= MAX_K or not choose_rows(&job):
        return False
    if quantizer:
        set_compute_type(&problem.operands[job.side], kF32, False)
    job.form = kernels.form_for(&job.product.weights, job.row_count)
    cdef double weights = <double>job.columns * problem.k_size
    cdef double work = job.items * weights * (job.row_count + WORK_PER_WEIGHT)
    job.threads = max(1, <int>min(<double>usable_threads(threads), work / WORK_PER_THREAD))
    cut_tiles(&job)
    lay_out_scratch(&job)

    cdef int64_t blocks = job.items * job.blocks_per_item
    cdef int64_t step = min(blocks, PREPARED_BYTES // job.block_bytes)
    cdef int64_t n, size = step * job.block_bytes + job.threads * job.offsets[<int>PARTS]
    job.prepared = <uint8_t*>allocator.acquire(size, False)
    if job.prepared == NULL:
        raise MemoryError(f"cannot allocate {size} bytes to form a matmul in")
    job.scratch, job.first_block = job.prepared + step * job.block_bytes, 0
    try:
        while job.first_block < blocks and not job.failed:
            n = min(step, blocks - job.first_block)
            job.run_unit = prepare_row
            run_units(
                &job, n * job.block_rows, n * job.block_rows * problem.k_size * WORK_PER_ROW_VALUE
            )
            job.run_unit = run_tile
            run_units(&job, n * job.tiles_per_block, work * n / blocks)
            job.first_block += n
    finally:
        allocator.release(job.prepared, size)
    return not job.failed
