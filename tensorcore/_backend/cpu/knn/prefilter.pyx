# kernels: knn/prefilter
"""Estimates a block of keys by one matrix product, and builds the copies that an index keeps."""

cimport cython
from libc.stdint cimport INT64_MAX, int8_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.matmul.gemm cimport has_byte_dot, gemm_scratch_sizes, gemm_tile, int8x4_offset
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, ComputeType, Operand, Matrix, Region, Rows, divide_up, kF32, kI32, kInt16x2,
    kInt8x4, kUnrounded, padded_stride, round_up,
)
from tensorcore._backend.cpu.knn.distances cimport (
    Measure, Part, RowSet, Ruler, carve, first_byte, kLessItsMean, load_rows, matrix_of, read_wide,
)
from tensorcore._backend.cpu.matmul.problem cimport GEMM, GEMV_NT, Problem
from tensorcore._backend.plans.matmul_axes cimport NO_AXIS
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks
from tensorcore._backend.cpu.matmul.gemv cimport gemv_scratch_sizes, gemv_tile
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format
from tensorcore._dtypes.registry cimport FLOAT32, dtype


cdef extern from "kernels/knn/prefilter/table.h" namespace "tc" nogil:
    const ScreenKernels* screen_kernels(Isa isa)


kernels = screen_kernels(ISA)
WIDEST = kWidestScreen

cdef const Format* FLOATS = &FLOAT32.format
cdef const Format* SHORTS = &(<DType>dtype("int16")).format
cdef const Format* BYTES = &(<DType>dtype("int8")).format

cdef enum:
    THIN_QUERIES = 16
    CHUNK_VALUES = 1 << 17


@cython.final
cdef class Origin:
    """The centre, as a loaded row, and the unit that rows are measured from."""

    def __init__(self, Ruler ruler not None, Array centre not None, double unit):
        cdef const Measure* measure = &ruler.measure
        self.centre = centre
        self.frame = Frame(
            <double*>first_byte(centre), unit, measure.settings.width, measure.metric.geometry,
            measure.metric.preparation == kLessItsMean,
        )


cdef void start_dense(
    Operand* factor, const Format* format, int64_t length, ComputeType compute
) noexcept nogil:
    """Rows of this length in our own memory, which always has a block to spare after them."""
    factor.codes.data, factor.codes.end, factor.codes.format = <uint8_t*>factor, INT64_MAX, format
    factor.codes.strides[<int>MN_AXIS] = length * format.bits
    factor.codes.strides[<int>K_AXIS] = format.bits
    factor.blocked_axis, factor.block, factor.tensor_scale = NO_AXIS, 1, 1
    factor.integral = compute != kF32
    factor.lowest, factor.highest = format.lowest, format.highest
    set_compute_type(factor, compute, False)


cdef void start_product(Problem* product, const Screen* screen, ComputeType compute) noexcept nogil:
    memset(product, 0, sizeof(Problem))
    product.mn_size[0], product.mn_size[1] = screen.group, max(screen.block, 2)
    product.k_size, product.k_split = screen.frame.width, kSpan * (1 if compute == kF32 else 4)
    product.compute, product.accumulator = compute, kF32 if compute == kF32 else kI32
    cdef bint is_thin = screen.group <= THIN_QUERIES and 8 * screen.group <= product.k_size
    product.form = GEMV_NT if is_thin else GEMM


cdef void start_screen(
    Screen* screen, const Measure* measure, const Frame* frame, int64_t group, int64_t block
) noexcept nogil:
    """Without a frame there are no products, and only rows are loaded."""
    screen.measure, screen.frame, screen.group, screen.block = measure, frame, group, block
    screen.padded_width = round_up(measure.settings.width, kBlock) if frame else 0
    screen.sums_stride = padded_stride(round_up(block, 128), 4)
    if not frame:
        return
    start_product(&screen.floats, screen, kF32)
    start_dense(&screen.floats.operands[0], FLOATS, screen.padded_width, kF32)
    start_dense(&screen.floats.operands[1], FLOATS, frame.width, kF32)
    # Byte codes halve the multiplying but double the doubt, and few queries wait on memory anyway.
    cdef ComputeType compute = kInt8x4 if has_byte_dot() and screen.floats.form == GEMM else kInt16x2
    cdef Operand* queries = &screen.integers.operands[0]
    start_product(&screen.integers, screen, compute)
    start_dense(queries, BYTES if compute == kInt8x4 else SHORTS, screen.padded_width, compute)
    start_dense(&screen.integers.operands[1], BYTES, frame.width, compute)
    if compute == kInt8x4:
        queries.integers.offset = int8x4_offset(queries)


cdef void carve_queries(Queries* queries, const Screen* screen, uint8_t** memory) noexcept nogil:
    queries.first = -1
    queries.room = carve(memory, screen.group * screen.measure.row_bytes)
    queries.floats = <float*>carve(memory, screen.group * screen.padded_width * 4)
    queries.codes = carve(memory, screen.group * screen.padded_width * 2)
    queries.terms = <QueryTerms*>carve(memory, screen.group * sizeof(QueryTerms))


cdef void measure_scratch(const Problem* product, int64_t* sizes) noexcept nogil:
    """Raises the sizes to what this product needs, even if its rows have block scales."""
    cdef Problem scaled = product[0]
    cdef int64_t needed[3]
    cdef int i
    scaled.operands[1].scales.data = <uint8_t*>product
    (gemm_scratch_sizes if product.form == GEMM else gemv_scratch_sizes)(&scaled, scaled.mn_size, needed)
    for i in range(3):
        sizes[i] = max(sizes[i], needed[i])


cdef void carve_bench(Bench* bench, const Screen* screen, uint8_t** memory) noexcept nogil:
    """The sums also have room for the keys of a tile."""
    cdef const Measure* measure = screen.measure
    cdef int64_t sizes[3]
    bench.loaded = carve(memory, min(measure.tile_rows, screen.block) * measure.row_bytes)
    bench.sums = carve(
        memory, screen.group * max(8 * measure.tile_rows, screen.sums_stride if screen.frame else 0)
    )
    if not screen.frame:
        return
    bench.copies = carve(memory, (screen.block * screen.frame.width + 2 * kBlock) * 4)
    bench.z = <float*>carve(memory, screen.padded_width * 4)
    bench.terms = <float*>carve(memory, kRowTerms * (screen.block + kBlock) * 4)
    bench.lengths = <float*>carve(memory, (screen.block + kBlock) * 4)
    memset(sizes, 0, sizeof(sizes))
    measure_scratch(&screen.floats, sizes)
    measure_scratch(&screen.integers, sizes)
    bench.scratch.lhs = carve(memory, sizes[0])
    bench.scratch.rhs = carve(memory, sizes[1])
    bench.scratch.staging = carve(memory, sizes[2])


cdef void load_queries(
    const Screen* screen, Queries* queries, const Part* part, int64_t first, int64_t count
) noexcept nogil:
    cdef int64_t i
    if queries.first == first:
        return
    queries.first, queries.count = first, count
    queries.loaded = load_rows(screen.measure, part, first, count, queries.room)
    if not screen.frame:
        return
    cdef int bits = screen.integers.operands[0].codes.format.bits
    for i in range(count):
        kernels.encode_query(
            screen.frame, <double*>(queries.room + i * queries.loaded.stride),
            queries.floats + i * screen.padded_width,
            queries.codes + i * screen.padded_width * bits // 8, bits, &queries.terms[i],
        )


# Where `encode_rows` writes. Each row's copy spills up to a block into the next one's.
cdef struct Encoding:
    Copy copy
    uint8_t* copies
    float* terms
    int64_t term_stride
    int term_count


cdef void encode_rows(
    const Screen* screen, const Part* part, int64_t row, int64_t n, Encoding to, const Bench* bench
) noexcept nogil:
    cdef const Measure* measure = screen.measure
    cdef int64_t i, term, width = screen.frame.width
    cdef float terms[kRowTerms]
    for i in range(n):
        if i % measure.tile_rows == 0:
            read_wide(measure, part, row + i, min(measure.tile_rows, n - i), bench.loaded)
        kernels.encode_row(
            screen.frame, <double*>(bench.loaded + i % measure.tile_rows * measure.row_bytes),
            <float*>to.copies + i * width if to.copy == CENTRED else bench.z,
            <int8_t*>to.copies + i * width if to.copy == CODES else NULL, terms,
        )
        for term in range(to.term_count):
            to.terms[term * to.term_stride + i] = terms[term]


cdef inline Matrix matrix_at(Operand* factor, const Operand* like, const void* data) noexcept nogil:
    factor[0] = like[0]
    factor.codes.data = <uint8_t*>data
    return Matrix(factor, 0, 0, 0, kUnrounded, False)


cdef void multiply(
    const Problem* product, const Matrix* matrices, Region* regions, Rows sums, const Bench* bench
) noexcept nogil:
    cdef Problem shorter
    cdef int64_t start = 0
    if product.form == GEMV_NT and regions[0].mn_size < product.mn_size[0]:
        shorter = product[0]
        shorter.mn_size[0] = regions[0].mn_size
        product = &shorter
    while start < product.k_size:
        regions[0].k = regions[1].k = start
        regions[0].k_size = regions[1].k_size = min(product.k_split, product.k_size - start)
        if product.form == GEMM:
            gemm_tile(product, matrices, regions, sums, start > 0, &bench.scratch)
        else:
            gemv_tile(product, matrices, regions, sums, start > 0, &bench.scratch)
        start += product.k_split


cdef Estimates estimate(
    const Screen* screen, const Queries* queries, const Part* part, int64_t row, int64_t n,
    Copy copy, const Bench* bench,
) noexcept nogil:
    """For the first query; the others' products follow, `sums_stride` apart.

    STORED needs the part's terms. Other copies are made here unless the part has them.
    """
    cdef const Problem* product = &screen.integers if copy == CODES else &screen.floats
    cdef Encoding rows = Encoding(copy, bench.copies, bench.terms, screen.block + kBlock, kRowTerms)
    if copy == STORED or (copy == CODES and part.codes):
        rows.terms, rows.term_stride = part.terms + row, part.term_stride
        rows.copies = part.codes + row * screen.frame.width if copy == CODES else NULL
    else:
        encode_rows(screen, part, row, n, rows, bench)

    cdef Operand operands[2]
    cdef Matrix matrices[2]
    cdef Region regions[2]
    cdef const void* left = <void*>queries.codes if copy == CODES else <void*>queries.floats
    matrices[0] = matrix_at(&operands[0], &product.operands[0], left)
    regions[0], regions[1] = Region(0, queries.count, 0, 0), Region(0, n, 0, 0)
    if copy == STORED:
        matrices[1], regions[1].mn = matrix_of(screen.measure, part, &part.narrow), row
    else:
        matrices[1] = matrix_at(&operands[1], &product.operands[1], rows.copies)
    multiply(product, matrices, regions, Rows(bench.sums, screen.sums_stride), bench)

    cdef Estimates found = Estimates(bench.sums, rows.terms, NULL, NULL, NULL, n, copy == CODES)
    cdef int64_t gain = kCodeGain if copy == CODES else kStoredGain
    if copy == CENTRED:
        found.slacks = rows.terms + kCentredSlack * rows.term_stride
    else:
        found.gains = rows.terms + gain * rows.term_stride
        found.slacks = found.gains + rows.term_stride
    if product.compute == kInt8x4:
        kernels.measure_codes(
            <int8_t*>rows.copies, screen.frame.width, n, found.gains, bench.lengths
        )
        found.lengths = bench.lengths
    return found


cdef struct Summary:
    Screen screen
    Part* part
    uint8_t* memory
    int64_t worker_bytes


cdef void summarise_block(void* context, int64_t block, int worker) noexcept nogil:
    cdef const Summary* job = <Summary*>context
    cdef const Part* part = job.part
    cdef Bench bench
    cdef uint8_t* memory = job.memory + worker * job.worker_bytes
    cdef int64_t row = block * job.screen.block, n = min(job.screen.block, part.count - row)
    carve_bench(&bench, &job.screen, &memory)
    cdef Encoding to = Encoding(STORED, bench.copies, part.terms + row, part.term_stride, kCodeGain)
    if part.codes:
        to.copy, to.term_count = CODES, kCentredSlack
    encode_rows(&job.screen, part, row, n, to, &bench)
    if part.codes:
        memcpy(part.codes + row * job.screen.frame.width, bench.copies, n * job.screen.frame.width)


def summarise(Ruler ruler not None, Origin origin not None, RowSet rows not None, double budget):
    """Gives fresh `rows` as many of their terms and codes as fit this many bytes a row."""
    cdef Summary job
    cdef Part* part = &rows.part
    cdef int64_t width = origin.frame.width
    cdef bint has_codes = width + 4 * kCentredSlack <= budget
    cdef int term_count = kCentredSlack if has_codes else kCodeGain
    if 4 * term_count > budget or not part.narrows_safely:
        return
    part.term_stride = part.count + kBlock
    rows.owned = [ruler.memory(4 * term_count * part.term_stride)]
    part.terms = <float*>first_byte(rows.owned[0])
    if has_codes:
        rows.owned.append(ruler.memory(part.count * width + 2 * kBlock))
        part.codes = first_byte(rows.owned[1])

    start_screen(&job.screen, &ruler.measure, &origin.frame, 1, divide_up(CHUNK_VALUES, width + 32))
    cdef int64_t blocks = divide_up(part.count, job.screen.block)
    cdef int threads = ruler.threads_for(1, part.count)
    cdef uint8_t* end = NULL
    cdef Bench bench
    carve_bench(&bench, &job.screen, &end)
    job.part, job.worker_bytes = part, <size_t>end
    memory = ruler.memory(threads * job.worker_bytes)
    job.memory = first_byte(memory)
    run_chunks(summarise_block, &job, blocks, threads)
