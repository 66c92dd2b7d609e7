# kernels: matmul/gemv
"""One tile of a matmul with a small M or N (a GEMV), or of a batch of small matmuls.

The skinny operand, "the rows", is decoded first. The large one, "the weights", is read once: it is
decoded in registers if a kernel has a reader for it, and else through a small buffer.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, NO_READER, Codes, Operand, Matrix, Region, Rows, Runs, block_along, codes_of,
    divide_up, kByteToInt16x2, kF32, kFloat8Reader, kIntegerCodes, kNibbleReader, kInt16x2, kUnrounded,
    padded_stride, read_blocks, read_k_groups, round_up, rows_at, runs_of, group_bytes, group_size,
)
from tensorcore._backend.cpu.matmul.problem cimport GEMV_NT, MAX_K_SPLIT, Problem, Scratch
from tensorcore._backend.cpu.runtime cimport ISA, Isa
from tensorcore._dtypes.format cimport Format, kFloat


cdef extern from "kernels/matmul/gemv/table.h" namespace "tc" nogil:
    ctypedef bint Bool "bool"

    enum:
        kTailBytes

    struct GemvCall:
        const uint8_t* rows
        int64_t row_count
        int64_t row_stride
        const uint8_t* data
        int64_t position
        int64_t run_stride
        int64_t runs
        int64_t length
        const uint8_t* upcoming
        int64_t upcoming_stride
        int upcoming_bits
        bint far_apart
        Codes codes
        const uint8_t* tail
        const uint8_t* padded_tail
        const float* scales
        const float* zeros
        int64_t scale_stride
        int64_t skipped
        int block_shift
        const float* column_scales
        uint8_t* sums
        int64_t sums_stride

    ctypedef void (*GemvFunction)(const GemvCall* problem) noexcept nogil
    ctypedef void (*SmallKernel)(
        const void* lhs, const void* rhs, void* sums, int64_t count, int64_t rows,
        int64_t columns, int64_t k_size,
    ) noexcept nogil

    struct ReaderShape:
        int step
        int ways

    struct DotKernels:
        ReaderShape shapes[1]
        GemvFunction dot[1][1]
        GemvFunction single_dot[1]

    struct SweepKernels:
        GemvFunction sweep[1][1]
        void (*deinterleave)(void* values, int64_t n, int size, int ways, bint undo) noexcept nogil
        SmallKernel small[1]
        GemvFunction vecdot[1]
        Bool (*has_headroom)(const float* values, int64_t n) noexcept nogil

    const DotKernels* dot_kernels(Isa isa)
    const SweepKernels* sweep_kernels(Isa isa)


cdef extern from "kernels/matmul/gemv/byte_dots.h" namespace "tc" nogil:
    enum:
        kLongestByteDot

    struct ByteDotKernels:
        GemvFunction dot

    const ByteDotKernels* byte_dot_kernels(Isa isa)


cdef extern from "kernels/dispatch.h" namespace "tc" nogil:
    const Isa kAvx2, kAvx512, kAvx512Bf16


cdef extern from *:
    int __builtin_ctzll(int64_t x) nogil


cdef const DotKernels* dots = dot_kernels(ISA)
cdef const SweepKernels* sweeps = sweep_kernels(ISA)
# AVX-512's readers take 32 codes under one scale, so blocks of 16 go to AVX2's, if those are built.
cdef bint has_narrower = kAvx512 <= ISA <= kAvx512Bf16 and dot_kernels(kAvx2) != NULL
cdef GemvFunction byte_dot = byte_dot_kernels(ISA).dot

cdef enum:
    SMALLEST_BLOCK = 16
    LONGEST_STEP = 128
    # The runs, and the values of each, that a kernel gets at once.
    DOT_RUNS = 24
    DOT_LENGTH = 1024
    SWEEP_RUNS = 8
    SHORT_RUN = 64  # values; eight such runs would not repay a call
    SHORT_RUNS = 512
    SHORT_DECODED_RUNS = 64  # these fit the first-level cache
    DECODED_LENGTH = 1024
    PASS_ROWS = 4  # that a kernel multiplies in one pass over the weights
    PREFETCH_RUNS = 4
    LONG_RUN_BYTES = 8192
    NEAR_BYTES = 384
    # Of codes that are summed before they are scaled.
    LEAST_EXPONENT = -24
    LARGEST_EXPONENT = 16
    SCALES = DOT_RUNS * MAX_K_SPLIT // SMALLEST_BLOCK + 128


# How the weights are read.
cdef struct Reading:
    GemvFunction kernel
    ReaderShape shape
    bint fused
    bint reads_tail
    bint pads_rows
    bint scales_late  # whether a scale, or the reader's unit, is applied after multiplying
    bint by_column  # whether each column has one scale for all the K of a kernel call
    int run_axis


cdef bint scales_suit(const Operand* weights, int run_axis, ReaderShape shape) noexcept nogil:
    if weights.blocked_axis != run_axis or weights.block & (weights.block - 1):
        return False
    return weights.block >= (SMALLEST_BLOCK if shape.ways > 1 else max(shape.step, SMALLEST_BLOCK))


cdef inline GemvFunction kernel_for(
    const Problem* problem, Isa isa, int reader, int scaling
) noexcept nogil:
    if problem.form == GEMV_NT:
        return dot_kernels(isa).dot[reader][scaling]
    return sweep_kernels(isa).sweep[reader][scaling]


cdef int64_t most_fused_rows(const Problem* problem, int reader, int scaling) noexcept nogil:
    """Each pass decodes the weights again. With more rows, a decoded block pays for itself."""
    if reader == kNibbleReader:
        return 3 if problem.form != GEMV_NT else PASS_ROWS * (1 if scaling == 2 else 3)
    if reader >= kIntegerCodes:
        return PASS_ROWS if problem.form == GEMV_NT else 2
    return PASS_ROWS if scaling or reader == kFloat8Reader else problem.mn_size[problem.skinny]


cdef bint suits_byte_dot(const Problem* problem) noexcept nogil:
    cdef const Operand* rows = &problem.operands[problem.skinny]
    cdef bint are_bytes = -128 <= rows.lowest and rows.highest < 128
    return byte_dot and are_bytes and problem.form == GEMV_NT and problem.k_split <= kLongestByteDot


cdef inline bint has_narrow_range(const Format* format) noexcept nogil:
    return format.kind != kFloat or (
        1 - format.bias - format.mantissa_bits >= LEAST_EXPONENT
        and format.max_exponent <= LARGEST_EXPONENT
    )


cdef Reading plan_reading(
    const Problem* problem, const Matrix* matrix, bint may_fuse
) noexcept nogil:
    cdef const Operand* weights = matrix.operand
    cdef const Format* format = weights.codes.format
    cdef int reader = weights.reader, compute = problem.compute
    cdef int scaling = (weights.scales.data != NULL) + (weights.zeros.data != NULL)
    cdef bint is_single = problem.form == GEMV_NT and problem.mn_size[1 - problem.skinny] == 1
    cdef Reading reading
    reading.run_axis = K_AXIS if problem.form == GEMV_NT else MN_AXIS
    reading.by_column = (
        scaling == 1
        and block_along(weights, K_AXIS) % (MAX_K_SPLIT if problem.form == GEMV_NT else SWEEP_RUNS) == 0
        and not (weights.blocked_axis == MN_AXIS and weights.scales.strides[<int>MN_AXIS])
        and reader > kInt16x2
    )
    reading.scales_late = compute == kF32 and (
        scaling or (reader >= kFloat8Reader and format.kind == kFloat and format.bits <= 8)
    )
    may_fuse = may_fuse and (not scaling or has_narrow_range(format))
    scaling -= reading.by_column
    may_fuse = may_fuse and reader != NO_READER
    cdef Isa isa = ISA
    if may_fuse and scaling and has_narrower and weights.block < dots.shapes[reader].step:
        isa = kAvx2 if dots.shapes[reader].ways == 1 else ISA
    reading.fused = (
        may_fuse
        and not is_single
        and matrix.rounding == kUnrounded
        and not matrix.negated
        and weights.codes.strides[reading.run_axis] == format.bits
        and kernel_for(problem, isa, reader, scaling) != NULL
        and (not scaling or scales_suit(weights, reading.run_axis, dot_kernels(isa).shapes[reader]))
        and problem.mn_size[problem.skinny] <= most_fused_rows(problem, reader, scaling)
    )
    if not reading.fused:
        isa, reader, scaling = ISA, compute, 0
    reading.kernel = kernel_for(problem, isa, reader, scaling)
    if is_single:
        reading.kernel = dots.single_dot[compute]
    if reader == kByteToInt16x2 and suits_byte_dot(problem):
        reading.kernel = byte_dot
    reading.shape, reading.reads_tail = dot_kernels(isa).shapes[reader], reader >= kIntegerCodes
    reading.pads_rows = problem.form == GEMV_NT and reader != compute
    return reading


cdef inline int64_t row_stride(const Problem* problem) noexcept nogil:
    cdef int64_t k_size = round_up(min(problem.k_split, problem.k_size), LONGEST_STEP)
    return padded_stride(k_size // group_size(problem.compute), group_bytes(problem.compute))


cdef void gemv_scratch_sizes(const Problem* problem, const int64_t* mn_size, int64_t* sizes) noexcept nogil:
    """The bytes of each buffer of a Scratch, for tiles of this M and N."""
    sizes[0] = problem.mn_size[problem.skinny] * row_stride(problem)
    sizes[1] = DOT_RUNS * padded_stride(DECODED_LENGTH, group_bytes(problem.compute))
    sizes[2] = 2 * SCALES * sizeof(float) if problem.operands[1 - problem.skinny].scales.data else 0


cdef bint have_headroom(Rows rows, Region region) noexcept nogil:
    cdef int64_t row
    for row in range(region.mn_size):
        if not sweeps.has_headroom(<float*>rows_at(rows, row, 0).data, region.k_size):
            return False
    return True


cdef void pad_and_deinterleave(
    const Problem* problem, Rows rows, Region region, ReaderShape shape
) noexcept nogil:
    cdef int size = group_bytes(problem.compute) // group_size(problem.compute)
    cdef int64_t row, length = round_up(region.k_size, shape.step)
    for row in range(region.mn_size):
        memset(rows_at(rows, row, region.k_size * size).data, 0, (length - region.k_size) * size)
        if shape.ways > 1:
            sweeps.deinterleave(rows_at(rows, row, 0).data, length, size, shape.ways, False)


cdef void point_at_scales(
    GemvCall* call, const Matrix* matrix, int run_axis, Region region, uint8_t* room
) noexcept nogil:
    cdef const Operand* weights = matrix.operand
    cdef Rows scales = Rows(room, 0), zeros = Rows(room + SCALES * sizeof(float), 0)
    read_blocks(matrix, &weights.scales, run_axis, region, &scales)
    if weights.zeros.data:
        read_blocks(matrix, &weights.zeros, run_axis, region, &zeros)
    call.scales, call.zeros = <float*>scales.data, <float*>zeros.data
    call.scale_stride = scales.stride // sizeof(float)
    call.block_shift = __builtin_ctzll(weights.block)
    call.skipped = (region.k if run_axis == K_AXIS else region.mn) % weights.block


cdef void point_at_column_scales(
    GemvCall* call, const Matrix* matrix, const Reading* reading, Region region, uint8_t* room
) noexcept nogil:
    cdef bint is_nn = reading.run_axis == MN_AXIS
    cdef ReaderShape shape = reading.shape
    if is_nn and call.column_scales and region.k % block_along(matrix.operand, K_AXIS):
        return
    cdef Rows scales = Rows(room, 0)
    region.k_size = 1
    read_blocks(matrix, &matrix.operand.scales, K_AXIS, region, &scales)
    if is_nn and shape.ways > 1:
        sweeps.deinterleave(room, round_up(region.mn_size, shape.step), sizeof(float), shape.ways, False)
    call.column_scales = <float*>room


cdef void copy_tail(GemvCall* call, const Operand* weights, uint8_t* room) noexcept nogil:
    cdef int64_t size = weights.codes.end // 8, kept = min(size, <int64_t>kTailBytes)
    call.tail, call.padded_tail = weights.codes.data + size - kept, room
    memset(room, 0, 2 * kTailBytes)
    memcpy(room, call.tail, kept)


cdef void add_region(
    const Reading* reading, GemvCall* call, const Matrix* matrix, Region region,
    Region upcoming, const Scratch* scratch,
) noexcept nogil:
    """Runs the kernel on this region of the weights. The call has its rows and sums."""
    cdef const Operand* weights = matrix.operand
    cdef Rows found
    cdef Runs runs = runs_of(matrix, reading.run_axis, region)
    call.runs, call.length = runs.count, runs.length
    if reading.fused:
        call.data, call.position, call.run_stride = runs.data, runs.position, runs.stride
        if reading.by_column:
            point_at_column_scales(call, matrix, reading, region, scratch.staging)
        elif weights.scales.data:
            point_at_scales(call, matrix, reading.run_axis, region, scratch.staging)
    else:
        found = Rows(scratch.rhs, padded_stride(call.length, group_bytes(weights.compute)))
        found = read_k_groups(matrix, reading.run_axis, region, found, False)
        call.data, call.position, call.run_stride = found.data, 0, 8 * found.stride
    look_ahead(reading, call, runs, runs_of(matrix, reading.run_axis, upcoming))
    reading.kernel(call)


cdef inline void look_ahead(
    const Reading* reading, GemvCall* call, Runs runs, Runs upcoming
) noexcept nogil:
    """Chooses what the kernel prefetches."""
    cdef int64_t position = upcoming.position
    call.far_apart = call.row_count <= 2 and call.length * call.upcoming_bits >= 8 * LONG_RUN_BYTES
    if call.far_apart:
        # When memory-bound, prefetching the next runs only adds competing streams.
        position = runs.position + 8 * NEAR_BYTES
    elif call.row_count <= 2 and not reading.fused:
        position = runs.position  # the decoder takes most of the time, so it prefetches
    elif reading.run_axis == MN_AXIS:
        # The addresses straight below those in use would map to the same, full, cache set.
        position += 8 * NEAR_BYTES
    elif call.row_count <= PASS_ROWS and reading.fused:
        position = runs.position + PREFETCH_RUNS * runs.stride
    call.upcoming, call.upcoming_stride = runs.data + (position >> 3), runs.stride >> 3


cdef inline Region following(Region whole, Region part, int run_axis) noexcept nogil:
    """The next part starts further along the same runs, or else at the start of the next ones."""
    if run_axis == K_AXIS:
        part.k += part.k_size
        if part.k == whole.k + whole.k_size:
            part.mn, part.k = part.mn + part.mn_size, whole.k
    else:
        part.mn += part.mn_size
        if part.mn == whole.mn + whole.mn_size:
            part.mn, part.k = whole.mn, part.k + part.k_size
    return part


cdef void gemv_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """`sums` has a row for each row of the skinny operand, whether that is lhs or rhs."""
    cdef const Matrix* weights = &matrices[1 - problem.skinny]
    cdef Region whole = regions[1 - problem.skinny], part = whole
    cdef Region skinny = regions[problem.skinny]
    cdef Reading reading = plan_reading(problem, weights, True)
    cdef Rows rows = read_k_groups(
        &matrices[problem.skinny], K_AXIS, skinny, Rows(scratch.lhs, row_stride(problem)),
        reading.pads_rows or skinny.mn_size > 4,
    )
    if reading.fused and reading.scales_late and not have_headroom(rows, skinny):
        reading = plan_reading(problem, weights, False)
    if reading.pads_rows:
        pad_and_deinterleave(problem, rows, skinny, reading.shape)
    cdef int size = group_bytes(problem.compute), group = group_size(problem.compute)
    cdef int64_t row, count = problem.mn_size[problem.skinny]
    cdef int64_t padded_n = round_up(whole.mn_size, reading.shape.step)
    cdef bint deinterleaved = problem.form != GEMV_NT and reading.shape.ways > 1
    for row in range(count):
        if not accumulate:
            memset(rows_at(sums, row, 0).data, 0, padded_n * size)
        elif deinterleaved:
            sweeps.deinterleave(rows_at(sums, row, 0).data, padded_n, size, reading.shape.ways, False)

    # With several rows, short runs keep the rows or the sums in the first-level cache.
    cdef int64_t mn_size = DOT_RUNS, k_size = SWEEP_RUNS
    if problem.form == GEMV_NT:
        k_size = DOT_LENGTH * group * (4 if count == 1 else 2 if count == 2 else 1)
        k_size = MAX_K_SPLIT if count == 1 and reading.shape.ways <= 2 else k_size
        if not reading.fused and problem.mn_size[1 - problem.skinny] > 1:
            mn_size, k_size = DOT_RUNS // 2, DECODED_LENGTH
    else:
        mn_size = whole.mn_size if reading.fused else DECODED_LENGTH
        if whole.mn_size <= SHORT_RUN and not weights.operand.scales.data:
            k_size = SHORT_RUNS if reading.fused else SHORT_DECODED_RUNS

    cdef GemvCall call
    call.row_count, call.row_stride, call.sums_stride = count, rows.stride, sums.stride
    call.codes, call.upcoming_bits = codes_of(weights.operand), weights.operand.codes.format.bits
    cdef uint8_t tail[2 * kTailBytes]
    if reading.reads_tail:
        copy_tail(&call, weights.operand, tail)
    call.block_shift = 0
    call.column_scales = NULL
    cdef Region upcoming = Region(whole.mn, 0, whole.k, 0)
    cdef int64_t end_mn = whole.mn + whole.mn_size, end = whole.k + whole.k_size
    while upcoming.mn < end_mn and upcoming.k < end:
        part = upcoming
        part.mn_size, part.k_size = min(mn_size, end_mn - part.mn), min(k_size, end - part.k)
        upcoming = following(whole, part, reading.run_axis)
        call.rows = rows.data + (part.k - whole.k) * size // group
        call.sums = sums.data + (part.mn - whole.mn) * size
        add_region(&reading, &call, weights, part, upcoming, scratch)
    for row in range(count if deinterleaved else 0):
        sweeps.deinterleave(rows_at(sums, row, 0).data, padded_n, size, reading.shape.ways, True)


cdef void vecdot_tile(
    const Problem* problem, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil:
    """One row of sums: sums[n] = sum over k of lhs[n, k] * rhs[n, k]."""
    cdef int size = group_bytes(problem.compute)
    cdef int64_t stride = padded_stride(PAIRED_LINES, size), step
    cdef Region part = whole
    cdef Rows lhs, rhs
    cdef GemvCall call
    if not accumulate:
        memset(sums.data, 0, round_up(whole.mn_size, LONGEST_STEP) * size)
    call.sums, call.length = sums.data, whole.mn_size
    for step in range(divide_up(whole.k_size, SWEEP_RUNS)):
        part.k = whole.k + step * SWEEP_RUNS
        call.runs = part.k_size = min(<int64_t>SWEEP_RUNS, whole.k_size - step * SWEEP_RUNS)
        lhs = Rows(scratch.rhs, stride)
        rhs = read_k_groups(&matrices[1], MN_AXIS, part, rows_at(lhs, SWEEP_RUNS, 0), False)
        lhs = read_k_groups(&matrices[0], MN_AXIS, part, lhs, False)
        call.rows, call.row_stride = lhs.data, lhs.stride
        call.data, call.run_stride = rhs.data, 8 * rhs.stride
        sweeps.vecdot[<int>problem.compute](&call)


cdef void small_matmuls(
    const Problem* problem, const void* lhs, const void* rhs, void* sums, int64_t count,
    int64_t rows,
) noexcept nogil:
    """`count` contiguous matmuls, each with M = `rows`."""
    cdef SmallKernel kernel = sweeps.small[<int>problem.compute]
    kernel(lhs, rhs, sums, count, rows, problem.mn_size[1], problem.k_size)
