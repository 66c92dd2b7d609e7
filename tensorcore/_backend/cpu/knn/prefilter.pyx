# kernels: knn/prefilter
"""Estimates a block of scores by one matmul, and builds the int8 codes that an index keeps."""

cimport cython
from libc.stdint cimport INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.knn.distances cimport (
    DistanceComputer, Measure, Part, Segment, carve, kLessItsMean, load_rows, matrix_of, read_wide,
)
from tensorcore._backend.cpu.matmul.gemm cimport (
    has_byte_dot, gemm_scratch_sizes, gemm_tile, int8x4_offset,
)
from tensorcore._backend.cpu.matmul.gemv cimport gemv_scratch_sizes, gemv_tile
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, ComputeType, Operand, Matrix, Region, Rows, divide_up, first_matrix, kF32,
    kI32, kInt16x2, kInt8x4, kUnrounded, padded_stride, round_up,
)
from tensorcore._backend.cpu.matmul.problem cimport GEMM, GEMV_NT, Problem
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, run_chunks
from tensorcore._backend.plans.matmul_axes cimport NO_AXIS
from tensorcore._core.array cimport Array, first_byte
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format
from tensorcore._dtypes.registry cimport FLOAT32, dtype


cdef extern from "kernels/knn/prefilter/table.h" namespace "tc" nogil:
    const PrefilterKernels* prefilter_kernels(Isa isa)


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int is_write, int locality)


kernels = prefilter_kernels(ISA)

cdef const Format* FLOATS = &FLOAT32.format
cdef const Format* SHORTS = &(<DType>dtype("int16")).format
cdef const Format* BYTES = &(<DType>dtype("int8")).format

cdef enum:
    GEMV_QUERIES = 16
    CHUNK_VALUES = 1 << 17
    ROWS_AHEAD = 16  # that a gather prefetches


@cython.final
cdef class Origin:
    """The c and u of z = (x - c) u: a centre, as a loaded row, and a power of two."""

    def __init__(self, DistanceComputer computer not None, Array centre not None, double unit):
        cdef const Measure* measure = &computer.measure
        self.centre = centre
        self.frame = Frame(
            <double*>first_byte(centre), unit, measure.settings.width, measure.metric.geometry,
            measure.metric.preparation == kLessItsMean,
        )

    @property
    def unit(self):
        return self.frame.unit


cdef void start_dense(
    Operand* operand, const Format* format, int64_t length, ComputeType compute
) noexcept nogil:
    """Describes contiguous rows in a workspace, where reading a block past the end is safe."""
    operand.codes.data, operand.codes.end = <uint8_t*>operand, INT64_MAX
    operand.codes.format = format
    operand.codes.strides[<int>MN_AXIS] = length * format.bits
    operand.codes.strides[<int>K_AXIS] = format.bits
    operand.blocked_axis, operand.block, operand.tensor_scale = NO_AXIS, 1, 1
    operand.row_axis = NO_AXIS
    operand.integral = compute != kF32
    operand.lowest, operand.highest = format.lowest, format.highest
    set_compute_type(operand, compute, False)


cdef void start_problem(
    Problem* problem, const Prefilter* prefilter, ComputeType compute
) noexcept nogil:
    memset(problem, 0, sizeof(Problem))
    problem.mn_size[0], problem.mn_size[1] = prefilter.group, max(prefilter.block, 2)
    problem.k_size = prefilter.frame.width
    problem.k_split = kSplitColumns * (1 if compute == kF32 else 4)
    problem.compute, problem.accumulator = compute, kF32 if compute == kF32 else kI32
    cdef bint is_gemv = prefilter.group <= GEMV_QUERIES and 8 * prefilter.group <= problem.k_size
    problem.form = GEMV_NT if is_gemv else GEMM


cdef void start_prefilter(
    Prefilter* prefilter, const Measure* measure, const Frame* frame, int64_t group, int64_t block
) noexcept nogil:
    """Without a frame there is no matmul, and rows are only loaded."""
    prefilter.measure, prefilter.frame = measure, frame
    prefilter.group, prefilter.block = group, block
    prefilter.padded_width = round_up(measure.settings.width, kBlock) if frame else 0
    prefilter.sums_stride = padded_stride(round_up(block, 128), 4)
    if not frame:
        return
    start_problem(&prefilter.floats, prefilter, kF32)
    start_dense(&prefilter.floats.operands[0], FLOATS, prefilter.padded_width, kF32)
    start_dense(&prefilter.floats.operands[1], FLOATS, frame.width, kF32)
    # int8 queries run twice as fast as int16 ones, but double the error bound. GEMV is bound by
    # memory, so it keeps int16.
    cdef bint uses_int8 = has_byte_dot() and prefilter.floats.form == GEMM
    cdef ComputeType compute = kInt8x4 if uses_int8 else kInt16x2
    cdef Operand* queries = &prefilter.integers.operands[0]
    start_problem(&prefilter.integers, prefilter, compute)
    start_dense(queries, BYTES if compute == kInt8x4 else SHORTS, prefilter.padded_width, compute)
    start_dense(&prefilter.integers.operands[1], BYTES, frame.width, compute)
    if compute == kInt8x4:
        queries.integers.offset = int8x4_offset(queries)


cdef void carve_queries(
    Queries* queries, const Prefilter* prefilter, uint8_t** memory
) noexcept nogil:
    queries.first = -1
    queries.scratch = carve(memory, prefilter.group * prefilter.measure.row_bytes)
    queries.floats = <float*>carve(memory, prefilter.group * prefilter.padded_width * 4)
    queries.codes = carve(memory, prefilter.group * prefilter.padded_width * 2)
    queries.terms = <QueryTerms*>carve(memory, prefilter.group * sizeof(QueryTerms))


cdef void measure_scratch(const Problem* problem, int64_t* sizes) noexcept nogil:
    """Raises the sizes to what this matmul needs, even if its rows have block scales."""
    cdef Problem scaled = problem[0]
    cdef int64_t needed[3]
    cdef int i
    scaled.operands[1].scales.data = <uint8_t*>problem
    (gemm_scratch_sizes if problem.form == GEMM else gemv_scratch_sizes)(
        &scaled, scaled.mn_size, needed
    )
    for i in range(3):
        sizes[i] = max(sizes[i], needed[i])


cdef void carve_workspace(
    Workspace* space, const Prefilter* prefilter, uint8_t** memory
) noexcept nogil:
    """`sums` holds a matmul's output, or the exact scores of a tile."""
    cdef const Measure* measure = prefilter.measure
    cdef int64_t sizes[3]
    space.loaded = carve(memory, min(measure.tile_rows, prefilter.block) * measure.row_bytes)
    space.sums = carve(
        memory, prefilter.group * max(
            8 * measure.tile_rows, prefilter.sums_stride if prefilter.frame else 0
        )
    )
    if not prefilter.frame:
        return
    space.copies = carve(memory, (prefilter.block * prefilter.frame.width + 2 * kBlock) * 4)
    space.z = <float*>carve(memory, prefilter.padded_width * 4)
    space.terms = <float*>carve(memory, kRowTerms * (prefilter.block + kBlock) * 4)
    space.lengths = <float*>carve(memory, (prefilter.block + kBlock) * 4)
    memset(sizes, 0, sizeof(sizes))
    measure_scratch(&prefilter.floats, sizes)
    measure_scratch(&prefilter.integers, sizes)
    space.scratch.lhs = carve(memory, sizes[0])
    space.scratch.rhs = carve(memory, sizes[1])
    space.scratch.staging = carve(memory, sizes[2])


cdef void load_queries(
    const Prefilter* prefilter, Queries* queries, const Part* part, int64_t first, int64_t count
) noexcept nogil:
    cdef int64_t i
    if queries.first == first:
        return
    queries.first, queries.count = first, count
    queries.loaded = load_rows(prefilter.measure, part, first, count, queries.scratch)
    if not prefilter.frame:
        return
    cdef int bits = prefilter.integers.operands[0].codes.format.bits
    for i in range(count):
        kernels.encode_query(
            prefilter.frame, <double*>(queries.scratch + i * queries.loaded.stride),
            queries.floats + i * prefilter.padded_width,
            queries.codes + i * prefilter.padded_width * bits // 8, bits, &queries.terms[i],
        )


# Where `encode_rows` writes. Writing a row may overwrite up to a block of the next.
cdef struct Encoding:
    Copy copy
    uint8_t* copies
    float* terms
    int64_t term_stride
    int term_count


cdef void encode_rows(
    const Prefilter* prefilter, const Part* part, int64_t row, int64_t n, const int64_t* positions,
    Encoding to, const Workspace* space
) noexcept nogil:
    cdef const Measure* measure = prefilter.measure
    cdef int64_t i, term, width = prefilter.frame.width
    cdef float terms[kRowTerms]
    cdef uint8_t* loaded
    for i in range(n):
        loaded = space.loaded + i % measure.tile_rows * measure.row_bytes
        if positions:
            read_wide(measure, part, positions[row + i], 1, loaded)
        elif i % measure.tile_rows == 0:
            read_wide(measure, part, row + i, min(measure.tile_rows, n - i), loaded)
        kernels.encode_row(
            prefilter.frame, <double*>loaded,
            <float*>to.copies + i * width if to.copy == CENTRED else space.z,
            <int8_t*>to.copies + i * width if to.copy == CODES else NULL, terms,
        )
        for term in range(to.term_count):
            to.terms[term * to.term_stride + i] = terms[term]


cdef void gather_codes(
    const Part* part, const int64_t* positions, int64_t n, int64_t width, Encoding to
) noexcept nogil:
    cdef int64_t i, term
    cdef const uint8_t* ahead
    cdef const uint8_t* end
    for i in range(n):
        if i + ROWS_AHEAD < n:
            ahead = part.codes + positions[i + ROWS_AHEAD] * width
            end = ahead + width
            while ahead < end:
                __builtin_prefetch(ahead, 0, 2)
                ahead += 64
        memcpy(to.copies + i * width, part.codes + positions[i] * width, width)
    for term in range(kCentredError):
        if term == kBias or term >= kCodeGain:
            for i in range(n):
                to.terms[term * to.term_stride + i] = (
                    part.terms[term * part.term_stride + positions[i]]
                )


cdef void carve_codes(Part* to, int64_t rows, int64_t width, uint8_t** memory) noexcept nogil:
    to.count, to.term_stride = rows, rows + kBlock
    to.codes = carve(memory, rows * width + 2 * kBlock)
    to.terms = <float*>carve(memory, kCentredError * to.term_stride * 4)
    to.lengths = <float*>carve(memory, to.term_stride * 4)


cdef void copy_codes(
    const Prefilter* prefilter, const Part* part, int64_t row, int64_t n, const int64_t* positions,
    const Part* to, const Workspace* space,
) noexcept nogil:
    """Gathers or makes the codes of up to a block of rows, in a part that `carve_codes` made."""
    cdef int64_t width = prefilter.frame.width
    cdef uint8_t* codes = to.codes + row * width
    cdef Encoding rows = Encoding(CODES, codes, to.terms + row, to.term_stride, kCentredError)
    if part.codes:
        gather_codes(part, positions + row, n, width, rows)
    else:
        rows.copies = space.copies
        encode_rows(prefilter, part, row, n, positions, rows, space)
        memcpy(codes, rows.copies, n * width)
    if prefilter.integers.compute == kInt8x4:
        kernels.measure_codes(
            <int8_t*>codes, width, n, rows.terms + kCodeGain * to.term_stride, to.lengths + row
        )


cdef inline Matrix matrix_at(
    Operand* operand, const Operand* like, const void* data
) noexcept nogil:
    operand[0] = like[0]
    operand.codes.data = <uint8_t*>data
    return first_matrix(operand, kUnrounded)


cdef const float* in_stored_order(
    const Prefilter* prefilter, const Queries* queries, const Part* part, float* to
) noexcept nogil:
    """Permutes the queries as the part's columns are, so that its rows are read in place."""
    cdef int64_t i, j, stride = prefilter.padded_width
    for i in range(queries.count):
        for j in range(prefilter.frame.width):
            to[i * stride + j] = queries.floats[i * stride + part.columns[j]]
    return to


cdef void multiply(
    const Problem* problem, const Matrix* matrices, Region* regions, Rows sums,
    const Workspace* space
) noexcept nogil:
    cdef Problem shorter
    cdef int64_t start = 0
    if problem.form == GEMV_NT and regions[0].mn_size < problem.mn_size[0]:
        shorter = problem[0]
        shorter.mn_size[0] = regions[0].mn_size
        problem = &shorter
    while start < problem.k_size:
        regions[0].k = regions[1].k = start
        regions[0].k_size = regions[1].k_size = min(problem.k_split, problem.k_size - start)
        if problem.form == GEMM:
            gemm_tile(problem, matrices, regions, sums, start > 0, &space.scratch)
        else:
            gemv_tile(problem, matrices, regions, sums, start > 0, &space.scratch)
        start += problem.k_split


cdef void multiply_copies(
    const Prefilter* prefilter, const Queries* queries, const Part* part, int64_t row, int64_t n,
    Encoding rows, const Workspace* space,
) noexcept nogil:
    cdef Copy copy = rows.copy
    cdef const Problem* problem = &prefilter.integers if copy == CODES else &prefilter.floats
    cdef Operand operands[2]
    cdef Matrix matrices[2]
    cdef Region regions[2]
    cdef const void* lhs = <void*>queries.codes if copy == CODES else <void*>queries.floats
    if copy == STORED and part.columns:
        lhs = in_stored_order(prefilter, queries, part, <float*>space.copies)
    matrices[0] = matrix_at(&operands[0], &problem.operands[0], lhs)
    regions[0], regions[1] = Region(0, queries.count, 0, 0), Region(0, n, 0, 0)
    if copy == STORED:
        matrices[1], regions[1].mn = matrix_of(prefilter.measure, part, &part.narrow), row
    else:
        matrices[1] = matrix_at(&operands[1], &problem.operands[1], rows.copies)
    multiply(problem, matrices, regions, Rows(space.sums, prefilter.sums_stride), space)


cdef Estimates estimate(
    const Prefilter* prefilter, const Queries* queries, const Part* part, int64_t row, int64_t n,
    const int64_t* positions, Copy copy, const Workspace* space,
) noexcept nogil:
    """Runs the matmul. Returns the first query's estimates; the rest are `sums_stride` apart.

    With `positions`, `row` counts those. STORED takes none, and needs the part's terms. Other
    copies are made here unless the part has them.
    """
    cdef const Problem* problem = &prefilter.integers if copy == CODES else &prefilter.floats
    cdef Encoding rows = Encoding(
        copy, space.copies, space.terms, prefilter.block + kBlock, kRowTerms
    )
    if positions and copy == CODES and part.codes:
        gather_codes(part, positions + row, n, prefilter.frame.width, rows)
    elif copy == STORED or (copy == CODES and part.codes):
        rows.terms, rows.term_stride = part.terms + row, part.term_stride
        rows.copies = part.codes + row * prefilter.frame.width if copy == CODES else NULL
    else:
        encode_rows(prefilter, part, row, n, positions, rows, space)

    if problem.compute == kInt16x2 and queries.count == 1:
        kernels.multiply_codes(
            <int16_t*>queries.codes, <int8_t*>rows.copies, prefilter.frame.width, n,
            <int32_t*>space.sums,
        )
    else:
        multiply_copies(prefilter, queries, part, row, n, rows, space)

    cdef Estimates found = Estimates(space.sums, rows.terms, NULL, NULL, NULL, n, copy == CODES)
    cdef int64_t gain = kCodeGain if copy == CODES else kStoredGain
    if copy == CENTRED:
        found.errors = rows.terms + kCentredError * rows.term_stride
    else:
        found.gains = rows.terms + gain * rows.term_stride
        found.errors = found.gains + rows.term_stride
    if problem.compute == kInt8x4 and part.lengths:
        found.lengths = part.lengths + row
    elif problem.compute == kInt8x4:
        kernels.measure_codes(
            <int8_t*>rows.copies, prefilter.frame.width, n, found.gains, space.lengths
        )
        found.lengths = space.lengths
    return found


cdef struct EncodeJob:
    Prefilter prefilter
    Part* part
    uint8_t* memory
    int64_t worker_bytes


cdef void encode_block(void* context, int64_t block, int worker) noexcept nogil:
    cdef const EncodeJob* job = <EncodeJob*>context
    cdef const Part* part = job.part
    cdef Workspace space
    cdef uint8_t* memory = job.memory + worker * job.worker_bytes
    cdef int64_t row = block * job.prefilter.block, n = min(job.prefilter.block, part.count - row)
    carve_workspace(&space, &job.prefilter, &memory)
    cdef Encoding to = Encoding(STORED, space.copies, part.terms + row, part.term_stride, kCodeGain)
    if part.codes:
        to.copy, to.term_count = CODES, kCentredError
    encode_rows(&job.prefilter, part, row, n, NULL, to, &space)
    if part.codes:
        memcpy(
            part.codes + row * job.prefilter.frame.width, space.copies, n *
            job.prefilter.frame.width
        )


def attach_prefilter(Segment rows not None, dict arrays not None):
    """Gives a new segment the contiguous "terms", and perhaps "codes", of `encode_segment`."""
    cdef Part* part = &rows.part
    if not part.narrows_safely:
        return
    rows.prefilter, part.term_stride = arrays, part.count + kBlock
    part.terms = <float*>first_byte(arrays["terms"])
    if "codes" in arrays:
        part.codes = first_byte(arrays["codes"])


def encode_segment(
    DistanceComputer computer not None, Origin origin not None, Segment rows not None, double budget
):
    """Stores a new segment's error bounds, and its int8 codes if all fit `budget` bytes a row."""
    cdef EncodeJob job
    cdef Part* part = &rows.part
    cdef int64_t width = origin.frame.width
    cdef bint has_codes = width + 4 * kCentredError <= budget
    cdef int term_count = kCentredError if has_codes else kCodeGain
    if 4 * term_count > budget or not part.narrows_safely:
        return
    arrays = {"terms": computer.allocate(FLOAT32, (term_count, part.count + kBlock))}
    if has_codes:
        arrays["codes"] = computer.allocate(dtype("int8"), part.count * width + 2 * kBlock)
    attach_prefilter(rows, arrays)
    # Kernels read the padding and ignore it, but it is saved with the rest.
    cdef int term
    for term in range(term_count):
        memset(part.terms + term * part.term_stride + part.count, 0, kBlock * sizeof(float))
    if has_codes:
        memset(part.codes + part.count * width, 0, 2 * kBlock)

    start_prefilter(
        &job.prefilter, &computer.measure, &origin.frame, 1, divide_up(CHUNK_VALUES, width + 32)
    )
    cdef int64_t blocks = divide_up(part.count, job.prefilter.block)
    cdef int threads = computer.threads_for(1, part.count)
    cdef uint8_t* end = NULL
    cdef Workspace space
    carve_workspace(&space, &job.prefilter, &end)
    job.part, job.worker_bytes = part, <size_t>end
    memory = computer.memory(threads * job.worker_bytes)
    job.memory = first_byte(memory)
    run_chunks(encode_block, &job, blocks, threads)
