# kernels: matmul/gemv
"""One tile of a matmul with a small M or N (a GEMV), or of a batch of dot products.

The skinny operand, "the rows", is decoded first. The large one, "the weights", is read once: it is
decoded in registers if a kernel has a reader for it, and else through a small buffer.
"""

from libc.math cimport fabs, ldexp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, NO_READER, Matrix, Operand, Region, Rows, Runs, block_along, codes_of,
    deinterleave, divide_up, extent_of, group_bytes, group_size, has_blocks_along, have_headroom,
    kByteReader, kByteToInt16x2, kCodebookQuads, kCodebookReader, kF32, kIntegerCodes,
    kIntegerQuads, kNibbleReader, kOffsets, kScaled, kUnrounded, padded_stride, read_blocks,
    read_k_groups, round_up, rows_at, runs_of,
)
from tensorcore._backend.cpu.matmul.problem cimport (
    GEMV_NT, MAX_K_SPLIT, VECDOT, Form, Problem, Scratch, TaskSize,
)
from tensorcore._backend.cpu.runtime cimport ISA
from tensorcore._dtypes.format cimport Format, kFloat


cdef extern from *:
    int __builtin_ctzll(int64_t x) nogil


cdef const GemvKernels* nt = gemv_nt_kernels(ISA)
cdef const GemvKernels* nn = gemv_nn_kernels(ISA)
cdef const SmallKernels* small = small_kernels(ISA)
cdef const ByteDotKernels* int8 = byte_dot_kernels(ISA)

cdef int64_t most_scales = nt.tiles.runs * MAX_K_SPLIT // kMinScaleBlock + 128  # in one call

cdef enum:
    PREFETCH_RUNS = 4
    LONG_RUN_BYTES = 8192
    NEAR_BYTES = 384
    SCALED_LENGTH = 4096
    # The exponent range within which codes may be summed before scaling.
    LEAST_EXPONENT = -24
    LARGEST_EXPONENT = 16


# How the weights are read.
cdef struct Reading:
    GemvKernel kernel
    bint fused  # whether the kernel reads the weights in place
    bint scales_late  # whether a scale, or the reader's unit, is applied after multiplying
    bint by_column  # whether each column has one scale for all the K of a kernel call
    int run_axis


cdef const GemvTiles* gemv_tiles(Form form) noexcept nogil:
    return &nt.tiles if form == GEMV_NT else &nn.tiles


cdef TaskSize gemv_task_size(const Problem* problem) noexcept nogil:
    cdef const GemvTiles* tiles = gemv_tiles(problem.form)
    cdef int large = 1 - problem.skinny
    cdef TaskSize size
    size.most[1 - large] = size.multiples[1 - large] = problem.mn_size[1 - large]
    size.most[large] = min(tiles.task_n, tiles.task_sums // problem.mn_size[1 - large])
    size.multiples[large] = tiles.n_multiple
    if problem.form == VECDOT:
        size.most[large] = small.vecdot_length
    return size


cdef GemvKernel find_kernel(Form form, int reader, int scaling, int64_t block) noexcept nogil:
    """The table's row for this reader, and for scales in blocks of this length."""
    cdef const GemvKernels* table = nt if form == GEMV_NT else nn
    cdef const GemvKernels* narrower = NULL
    if scaling and block < table.by_reader[reader][scaling].min_block:
        narrower = (gemv_nt_kernels if form == GEMV_NT else gemv_nn_kernels)(table.narrower)
    return (narrower if narrower else table).by_reader[reader][scaling]


cdef bint scales_suit(const Operand* weights, int run_axis, int min_block) noexcept nogil:
    cdef int64_t block = extent_of(weights, &weights.scales, run_axis)
    return has_blocks_along(weights, run_axis) and not block & (block - 1) and block >= min_block


cdef bint suits_byte_dot(const Problem* problem) noexcept nogil:
    cdef const Operand* rows = &problem.operands[problem.skinny]
    cdef bint are_bytes = -128 <= rows.lowest and rows.highest < 128
    return int8.dot and are_bytes and problem.form == GEMV_NT and problem.k_split <= int8.max_k


cdef inline bint has_narrow_range(const Format* format) noexcept nogil:
    return format.kind != kFloat or (
        1 - format.bias - format.mantissa_bits >= LEAST_EXPONENT
        and format.max_exponent <= LARGEST_EXPONENT
    )


cdef bint codebook_has_narrow_range(const Operand* weights) noexcept nogil:
    """Of a codebook of up to 4 bits. The NaN that pads a short one passes."""
    cdef float entry
    for entry in weights.codebook[:16]:
        if 0 < fabs(entry) < ldexp(1, LEAST_EXPONENT) or fabs(entry) >= ldexp(2, LARGEST_EXPONENT):
            return False
    return True


cdef inline int digits_of(const Format* format) noexcept nogil:
    return format.mantissa_bits + 1 if format.kind == kFloat else format.bits


cdef bint has_exact_products(const Operand* weights) noexcept nogil:
    """Whether float32 holds each code times its scale, where there are offsets to add."""
    if weights.scaling != kOffsets or weights.codebook:
        return False
    cdef int digits = digits_of(weights.codes.format) + digits_of(weights.scales.format)
    if weights.super_scales.data:
        digits += digits_of(weights.super_scales.format)
    return digits <= 24


cdef bint suits_quads(const Problem* problem, const Operand* weights, int run_axis) noexcept nogil:
    """Whether integer weights are read faster by four codes to a lane than by their own reader."""
    if weights.scaling != kScaled:
        return weights.scaling == kOffsets
    if weights.reader == kByteReader or weights.blocked_axis != run_axis:
        return False
    if run_axis == K_AXIS:
        return weights.block < problem.k_size
    # In NN their own reader serves two rows in one pass, if a block fills its step.
    if problem.mn_size[problem.skinny] == 2 and weights.block > kMinScaleBlock:
        return False
    return weights.block < problem.mn_size[1 - problem.skinny]


cdef int register_reader(const Problem* problem, const Matrix* matrix, int run_axis) noexcept nogil:
    """The reader that would decode the weights in registers."""
    cdef const Operand* weights = matrix.operand
    cdef int reader = weights.reader
    cdef bint may_read_quads = (reader == kIntegerCodes or reader == kByteReader) and (
        (matrix.codes | weights.codes.strides[MN_AXIS + K_AXIS - run_axis]) % 8 == 0
    )
    if weights.codebook:
        if weights.codes.format.bits > 4 or not codebook_has_narrow_range(weights):
            return NO_READER
        if reader == kNibbleReader or reader == kCodebookReader:
            return reader
        return kCodebookQuads if may_read_quads else NO_READER
    return kIntegerQuads if may_read_quads and suits_quads(problem, weights, run_axis) else reader


cdef Reading plan_reading(
    const Problem* problem, const Matrix* matrix, bint may_fuse
) noexcept nogil:
    cdef const Operand* weights = matrix.operand
    cdef const Format* format = weights.codes.format
    cdef int compute = problem.compute, scaling = weights.scaling
    cdef bint is_single = problem.form == GEMV_NT and problem.mn_size[1 - problem.skinny] == 1
    cdef bint is_narrow_float = format.kind == kFloat and format.bits <= 8
    cdef Reading reading
    reading.run_axis = K_AXIS if problem.form == GEMV_NT else MN_AXIS
    cdef int reader = register_reader(problem, matrix, reading.run_axis)
    cdef int64_t call_k = MAX_K_SPLIT if problem.form == GEMV_NT else nn.tiles.runs
    reading.fused = (
        may_fuse
        and reader != NO_READER
        and not is_single
        and (not scaling or has_narrow_range(format))
        and matrix.rounding == kUnrounded
        and not matrix.negated
        and weights.codes.strides[reading.run_axis] == format.bits
    )
    reading.scales_late = compute == kF32 and (scaling or is_narrow_float)
    if reading.fused:
        reading.by_column = (
            scaling == kScaled
            and block_along(weights, K_AXIS) % call_k == 0
            and not (weights.blocked_axis == MN_AXIS and weights.scales.strides[<int>MN_AXIS])
            and find_kernel(problem.form, reader, 0, 0).decodes
        )
        scaling -= reading.by_column
        reading.kernel = find_kernel(
            problem.form, reader, scaling, extent_of(weights, &weights.scales, reading.run_axis)
        )
        reading.fused = problem.mn_size[problem.skinny] <= reading.kernel.max_m and (
            not scaling or scales_suit(weights, reading.run_axis, reading.kernel.min_block)
        )
    if not reading.fused:
        reading.kernel = find_kernel(problem.form, compute, 0, 0)
    if is_single:
        reading.kernel.multiply = small.dot[compute]
    elif reading.fused and reader == kByteToInt16x2 and suits_byte_dot(problem):
        reading.kernel.multiply = int8.dot
    return reading


cdef inline int64_t row_stride(const Problem* problem) noexcept nogil:
    cdef int64_t k_size = round_up(min(problem.k_split, problem.k_size), kMaxStep)
    return padded_stride(k_size // group_size(problem.compute), group_bytes(problem.compute))


cdef void gemv_scratch_sizes(
    const Problem* problem, const int64_t* mn_size, int64_t* sizes
) noexcept nogil:
    """The bytes of each buffer of a Scratch."""
    sizes[0] = problem.mn_size[problem.skinny] * row_stride(problem)
    # The NT call's size is also room enough for NN and VECDOT.
    sizes[1] = nt.tiles.runs * padded_stride(nt.tiles.buffer_length, group_bytes(problem.compute))
    sizes[2] = 8 * most_scales if problem.operands[1 - problem.skinny].scales.data else 0


cdef void pad_and_deinterleave(
    const Problem* problem, Rows rows, Region region, const GemvKernel* kernel
) noexcept nogil:
    cdef int size = group_bytes(problem.compute) // group_size(problem.compute)
    cdef int64_t row, length = round_up(region.k_size, kernel.step)
    for row in range(region.mn_size):
        memset(rows_at(rows, row, region.k_size * size).data, 0, (length - region.k_size) * size)
        if kernel.ways > 1:
            deinterleave(rows_at(rows, row, 0).data, length, size, kernel.ways, False)


cdef void point_at_scales(
    GemvCall* call, const Matrix* matrix, int run_axis, Region region, uint8_t* room
) noexcept nogil:
    cdef const Operand* weights = matrix.operand
    cdef Rows scales = Rows(room, 0), zeros = Rows(room + most_scales * sizeof(float), 0)
    read_blocks(matrix, &weights.scales, run_axis, region, &scales)
    if weights.zeros.data:
        read_blocks(matrix, &weights.zeros, run_axis, region, &zeros)
    call.scales, call.zeros_or_offsets = <float*>scales.data, <float*>zeros.data
    call.scale_stride = scales.stride // sizeof(float)
    cdef int64_t block = extent_of(weights, &weights.scales, run_axis)
    call.block_shift = __builtin_ctzll(block)
    call.skipped = (region.k if run_axis == K_AXIS else region.mn) % block


cdef void point_at_column_scales(
    GemvCall* call, const Matrix* matrix, const Reading* reading, Region region, uint8_t* room
) noexcept nogil:
    cdef bint is_nn = reading.run_axis == MN_AXIS
    cdef const GemvKernel* kernel = &reading.kernel
    if is_nn and call.column_scales and region.k % block_along(matrix.operand, K_AXIS):
        return
    cdef Rows scales = Rows(room, 0)
    region.k_size = 1
    read_blocks(matrix, &matrix.operand.scales, K_AXIS, region, &scales)
    if is_nn and kernel.ways > 1:
        deinterleave(room, round_up(region.mn_size, kernel.step), sizeof(float), kernel.ways, False)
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
    reading.kernel.multiply(call)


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
    elif call.row_count <= nt.tiles.pass_m and reading.fused:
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
    cdef bint is_nt = problem.form == GEMV_NT
    cdef Rows rows = read_k_groups(
        &matrices[problem.skinny], K_AXIS, skinny, Rows(scratch.lhs, row_stride(problem)),
        (is_nt and reading.kernel.decodes) or skinny.mn_size > nt.tiles.pass_m,
    )
    if reading.fused and reading.scales_late and not have_headroom(rows, skinny):
        reading = plan_reading(problem, weights, False)
    if is_nt and reading.kernel.decodes:
        pad_and_deinterleave(problem, rows, skinny, &reading.kernel)
    cdef int size = group_bytes(problem.compute), group = group_size(problem.compute)
    cdef int64_t row, count = problem.mn_size[problem.skinny]
    cdef int64_t padded_n = round_up(whole.mn_size, reading.kernel.step)
    cdef bint deinterleaved = not is_nt and reading.kernel.ways > 1
    for row in range(count):
        if not accumulate:
            memset(rows_at(sums, row, 0).data, 0, padded_n * size)
        elif deinterleaved:
            deinterleave(rows_at(sums, row, 0).data, padded_n, size, reading.kernel.ways, False)

    # With several rows, short runs keep the rows or the sums in the first-level cache.
    cdef const GemvTiles* tiles = gemv_tiles(problem.form)
    cdef int64_t runs = tiles.runs, length = tiles.length
    if not reading.fused and (not is_nt or problem.mn_size[1 - problem.skinny] > 1):
        runs, length = tiles.buffer_runs, tiles.buffer_length
    elif is_nt and count == 1 and reading.kernel.ways <= 2:
        length = MAX_K_SPLIT
    elif is_nt:
        length *= group * (4 if count == 1 else 2 if count == 2 else 1)
    else:
        length = whole.mn_size
    if is_nt and reading.fused and weights.operand.scales.data:
        # Each call decodes its scales, at a fixed cost that a few short runs would not repay.
        runs *= max(1, min(length, <int64_t>SCALED_LENGTH) // max(whole.k_size, kMaxStep))
    if count == 1 and reading.kernel.multiply == int8.dot:
        runs = whole.mn_size  # each call starts its streams with nothing prefetched
    if whole.mn_size <= tiles.short_length and not weights.operand.scales.data:
        runs = tiles.short_runs if reading.fused else tiles.short_buffer_runs
    cdef int64_t mn_size = runs if is_nt else length, k_size = length if is_nt else runs

    cdef GemvCall call
    call.row_count, call.row_stride, call.sums_stride = count, rows.stride, sums.stride
    call.codes, call.upcoming_bits = codes_of(weights.operand), weights.operand.codes.format.bits
    cdef uint8_t tail[2 * kTailBytes]
    if reading.kernel.needs_tail:
        copy_tail(&call, weights.operand, tail)
    call.block_shift = 0
    call.has_exact_products = has_exact_products(weights.operand)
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
        deinterleave(rows_at(sums, row, 0).data, padded_n, size, reading.kernel.ways, True)


cdef void vecdot_tile(
    const Problem* problem, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil:
    """One row of sums: sums[n] = sum over k of lhs[n, k] * rhs[n, k]."""
    cdef int size = group_bytes(problem.compute)
    cdef int64_t stride = padded_stride(small.vecdot_length, size), step, runs = small.vecdot_runs
    cdef Region part = whole
    cdef Rows lhs, rhs
    cdef GemvCall call
    if not accumulate:
        memset(sums.data, 0, round_up(whole.mn_size, kMaxStep) * size)
    call.sums, call.length = sums.data, whole.mn_size
    for step in range(divide_up(whole.k_size, runs)):
        part.k = whole.k + step * runs
        call.runs = part.k_size = min(runs, whole.k_size - step * runs)
        lhs = Rows(scratch.rhs, stride)
        rhs = read_k_groups(&matrices[1], MN_AXIS, part, rows_at(lhs, runs, 0), False)
        lhs = read_k_groups(&matrices[0], MN_AXIS, part, lhs, False)
        call.rows, call.row_stride = lhs.data, lhs.stride
        call.data, call.run_stride = rhs.data, 8 * rhs.stride
        small.vecdot[<int>problem.compute](&call)
