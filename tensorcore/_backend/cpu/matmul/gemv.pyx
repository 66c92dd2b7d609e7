# kernels: matmul/gemv
"""One tile of a product in which one factor has few lines.

Those lines, the rows, are decoded first. The other factor, the weights, is read once: in registers
if a kernel has a reader for it, and through a small decoded block if not.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, NO_READER, Codes, Factor, Matrix, Region, Rows, Runs, block_along, codes_of,
    divide_up, kBytePairReader, kF32, kFloat8Reader, kIntegerCodes, kNibbleReader, kPairs, kWhole,
    padded_stride, read_blocks, read_words, round_up, rows_at, runs_of, word_bytes, word_values,
)
from tensorcore._backend.cpu.matmul.problem cimport DOTS, MAX_SPAN, Product, Scratch
from tensorcore._backend.cpu.runtime cimport ISA, Isa
from tensorcore._dtypes.format cimport Format, kFloat


cdef extern from "kernels/matmul/gemv/table.h" namespace "tc" nogil:
    ctypedef bint Bool "bool"

    enum:
        kTailBytes

    struct ThinProduct:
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

    ctypedef void (*ThinKernel)(const ThinProduct* product) noexcept nogil
    ctypedef void (*SmallKernel)(
        const void* left, const void* right, void* sums, int64_t count, int64_t rows,
        int64_t columns, int64_t depth,
    ) noexcept nogil

    struct ReaderShape:
        int step
        int ways

    struct DotKernels:
        ReaderShape shapes[1]
        ThinKernel dot[1][1]
        ThinKernel single_dot[1]

    struct SweepKernels:
        ThinKernel sweep[1][1]
        void (*deal)(void* values, int64_t n, int size, int ways, bint undo) noexcept nogil
        SmallKernel small[1]
        ThinKernel paired[1]
        Bool (*has_headroom)(const float* values, int64_t n) noexcept nogil

    const DotKernels* dot_kernels(Isa isa)
    const SweepKernels* sweep_kernels(Isa isa)


cdef extern from "kernels/matmul/gemv/byte_dots.h" namespace "tc" nogil:
    enum:
        kLongestByteDot

    struct ByteDotKernels:
        ThinKernel dot

    const ByteDotKernels* byte_dot_kernels(Isa isa)


cdef extern from "kernels/dispatch.h" namespace "tc" nogil:
    const Isa kAvx2, kAvx512, kAvx512Bf16


cdef extern from *:
    int __builtin_ctzll(int64_t x) nogil


cdef const DotKernels* dots = dot_kernels(ISA)
cdef const SweepKernels* sweeps = sweep_kernels(ISA)
# AVX-512's readers take 32 codes under one scale, so blocks of 16 go to AVX2's, if those are built.
cdef bint has_narrower = kAvx512 <= ISA <= kAvx512Bf16 and dot_kernels(kAvx2) != NULL
cdef ThinKernel byte_dot = byte_dot_kernels(ISA).dot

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
    SCALES = DOT_RUNS * MAX_SPAN // SMALLEST_BLOCK + 128


# How the weights are read.
cdef struct Reading:
    ThinKernel kernel
    ReaderShape shape
    bint fused
    bint reads_tail
    bint pads_rows
    bint scales_late  # whether a scale, or the reader's unit, may come after the multiplication
    bint by_column  # whether the scales stay the same all through the depth of a kernel's call
    int run_axis


cdef bint scales_suit(const Factor* weights, int run_axis, ReaderShape shape) noexcept nogil:
    if weights.blocked_axis != run_axis or weights.block & (weights.block - 1):
        return False
    return weights.block >= (SMALLEST_BLOCK if shape.ways > 1 else max(shape.step, SMALLEST_BLOCK))


cdef inline ThinKernel kernel_for(
    const Product* product, Isa isa, int reader, int scaling
) noexcept nogil:
    if product.form == DOTS:
        return dot_kernels(isa).dot[reader][scaling]
    return sweep_kernels(isa).sweep[reader][scaling]


cdef int64_t most_fused_rows(const Product* product, int reader, int scaling) noexcept nogil:
    """Each pass decodes the weights again. With more rows, a decoded block pays for itself."""
    if reader == kNibbleReader:
        return 3 if product.form != DOTS else PASS_ROWS * (1 if scaling == 2 else 3)
    if reader >= kIntegerCodes:
        return PASS_ROWS if product.form == DOTS else 2
    return PASS_ROWS if scaling or reader == kFloat8Reader else product.lines[product.few]


cdef bint suits_byte_dot(const Product* product) noexcept nogil:
    cdef const Factor* rows = &product.factors[product.few]
    cdef bint are_bytes = -128 <= rows.lowest and rows.highest < 128
    return byte_dot and are_bytes and product.form == DOTS and product.span <= kLongestByteDot


cdef inline bint has_narrow_range(const Format* format) noexcept nogil:
    return format.kind != kFloat or (
        1 - format.bias - format.mantissa_bits >= LEAST_EXPONENT
        and format.max_exponent <= LARGEST_EXPONENT
    )


cdef Reading plan_reading(
    const Product* product, const Matrix* matrix, bint may_fuse
) noexcept nogil:
    cdef const Factor* weights = matrix.factor
    cdef const Format* format = weights.codes.format
    cdef int reader = weights.reader, carrier = product.carrier
    cdef int scaling = (weights.scales.data != NULL) + (weights.zeros.data != NULL)
    cdef bint is_single = product.form == DOTS and product.lines[1 - product.few] == 1
    cdef Reading reading
    reading.run_axis = DEPTH if product.form == DOTS else LINE
    reading.by_column = (
        scaling == 1
        and block_along(weights, DEPTH) % (MAX_SPAN if product.form == DOTS else SWEEP_RUNS) == 0
        and not (weights.blocked_axis == LINE and weights.scales.strides[<int>LINE])
        and reader > kPairs
    )
    reading.scales_late = carrier == kF32 and (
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
        and matrix.portion == kWhole
        and not matrix.negated
        and weights.codes.strides[reading.run_axis] == format.bits
        and kernel_for(product, isa, reader, scaling) != NULL
        and (not scaling or scales_suit(weights, reading.run_axis, dot_kernels(isa).shapes[reader]))
        and product.lines[product.few] <= most_fused_rows(product, reader, scaling)
    )
    if not reading.fused:
        isa, reader, scaling = ISA, carrier, 0
    reading.kernel = kernel_for(product, isa, reader, scaling)
    if is_single:
        reading.kernel = dots.single_dot[carrier]
    if reader == kBytePairReader and suits_byte_dot(product):
        reading.kernel = byte_dot
    reading.shape, reading.reads_tail = dot_kernels(isa).shapes[reader], reader >= kIntegerCodes
    reading.pads_rows = product.form == DOTS and reader != carrier
    return reading


cdef inline int64_t row_stride(const Product* product) noexcept nogil:
    cdef int64_t depth = round_up(min(product.span, product.depth), LONGEST_STEP)
    return padded_stride(depth // word_values(product.carrier), word_bytes(product.carrier))


cdef void measure_thin(const Product* product, const int64_t* lines, int64_t* sizes) noexcept nogil:
    """The bytes of each part of a Scratch, for tiles of this many lines."""
    sizes[0] = product.lines[product.few] * row_stride(product)
    sizes[1] = DOT_RUNS * padded_stride(DECODED_LENGTH, word_bytes(product.carrier))
    sizes[2] = 2 * SCALES * sizeof(float) if product.factors[1 - product.few].scales.data else 0


cdef bint have_headroom(Rows rows, Region region) noexcept nogil:
    cdef int64_t row
    for row in range(region.lines):
        if not sweeps.has_headroom(<float*>rows_at(rows, row, 0).data, region.depth):
            return False
    return True


cdef void pad_and_deal(
    const Product* product, Rows rows, Region region, ReaderShape shape
) noexcept nogil:
    cdef int size = word_bytes(product.carrier) // word_values(product.carrier)
    cdef int64_t row, length = round_up(region.depth, shape.step)
    for row in range(region.lines):
        memset(rows_at(rows, row, region.depth * size).data, 0, (length - region.depth) * size)
        if shape.ways > 1:
            sweeps.deal(rows_at(rows, row, 0).data, length, size, shape.ways, False)


cdef void point_at_scales(
    ThinProduct* call, const Matrix* matrix, int run_axis, Region region, uint8_t* room
) noexcept nogil:
    cdef const Factor* weights = matrix.factor
    cdef Rows scales = Rows(room, 0), zeros = Rows(room + SCALES * sizeof(float), 0)
    read_blocks(matrix, &weights.scales, run_axis, region, &scales)
    if weights.zeros.data:
        read_blocks(matrix, &weights.zeros, run_axis, region, &zeros)
    call.scales, call.zeros = <float*>scales.data, <float*>zeros.data
    call.scale_stride = scales.stride // sizeof(float)
    call.block_shift = __builtin_ctzll(weights.block)
    call.skipped = (region.start if run_axis == DEPTH else region.line) % weights.block


cdef void point_at_column_scales(
    ThinProduct* call, const Matrix* matrix, const Reading* reading, Region region, uint8_t* room
) noexcept nogil:
    cdef bint is_sweep = reading.run_axis == LINE
    cdef ReaderShape shape = reading.shape
    if is_sweep and call.column_scales and region.start % block_along(matrix.factor, DEPTH):
        return
    cdef Rows scales = Rows(room, 0)
    region.depth = 1
    read_blocks(matrix, &matrix.factor.scales, DEPTH, region, &scales)
    if is_sweep and shape.ways > 1:
        sweeps.deal(room, round_up(region.lines, shape.step), sizeof(float), shape.ways, False)
    call.column_scales = <float*>room


cdef void copy_tail(ThinProduct* call, const Factor* weights, uint8_t* room) noexcept nogil:
    cdef int64_t size = weights.codes.end // 8, kept = min(size, <int64_t>kTailBytes)
    call.tail, call.padded_tail = weights.codes.data + size - kept, room
    memset(room, 0, 2 * kTailBytes)
    memcpy(room, call.tail, kept)


cdef void add_region(
    const Reading* reading, ThinProduct* call, const Matrix* matrix, Region region,
    Region upcoming, const Scratch* scratch,
) noexcept nogil:
    """Runs the kernel on this region of the weights. The call has its rows and sums."""
    cdef const Factor* weights = matrix.factor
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
        found = Rows(scratch.right, padded_stride(call.length, word_bytes(weights.carrier)))
        found = read_words(matrix, reading.run_axis, region, found, False)
        call.data, call.position, call.run_stride = found.data, 0, 8 * found.stride
    look_ahead(reading, call, runs, runs_of(matrix, reading.run_axis, upcoming))
    reading.kernel(call)


cdef inline void look_ahead(
    const Reading* reading, ThinProduct* call, Runs runs, Runs upcoming
) noexcept nogil:
    """Chooses what the kernel prefetches."""
    cdef int64_t position = upcoming.position
    call.far_apart = call.row_count <= 2 and call.length * call.upcoming_bits >= 8 * LONG_RUN_BYTES
    if call.far_apart:
        # At the speed of memory, fetching the next runs only adds streams that compete.
        position = runs.position + 8 * NEAR_BYTES
    elif call.row_count <= 2 and not reading.fused:
        position = runs.position  # the decoder takes most of the time, so it does the fetching
    elif reading.run_axis == LINE:
        # Lines right below those in use would fall into the same full set of the cache.
        position += 8 * NEAR_BYTES
    elif call.row_count <= PASS_ROWS and reading.fused:
        position = runs.position + PREFETCH_RUNS * runs.stride
    call.upcoming, call.upcoming_stride = runs.data + (position >> 3), runs.stride >> 3


cdef inline Region following(Region whole, Region part, int run_axis) noexcept nogil:
    """The next part starts further along the same runs, or else at the start of the next ones."""
    if run_axis == DEPTH:
        part.start += part.depth
        if part.start == whole.start + whole.depth:
            part.line, part.start = part.line + part.lines, whole.start
    else:
        part.line += part.lines
        if part.line == whole.line + whole.lines:
            part.line, part.start = whole.line, part.start + part.depth
    return part


cdef void multiply_thin(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """The sums have a row for each of the few lines, whichever factor has them."""
    cdef const Matrix* weights = &matrices[1 - product.few]
    cdef Region whole = regions[1 - product.few], part = whole
    cdef Region few = regions[product.few]
    cdef Reading reading = plan_reading(product, weights, True)
    cdef Rows rows = read_words(
        &matrices[product.few], DEPTH, few, Rows(scratch.left, row_stride(product)),
        reading.pads_rows or few.lines > 4,
    )
    if reading.fused and reading.scales_late and not have_headroom(rows, few):
        reading = plan_reading(product, weights, False)
    if reading.pads_rows:
        pad_and_deal(product, rows, few, reading.shape)
    cdef int size = word_bytes(product.carrier), group = word_values(product.carrier)
    cdef int64_t row, count = product.lines[product.few]
    cdef int64_t padded_lines = round_up(whole.lines, reading.shape.step)
    cdef bint dealt = product.form != DOTS and reading.shape.ways > 1
    for row in range(count):
        if not accumulate:
            memset(rows_at(sums, row, 0).data, 0, padded_lines * size)
        elif dealt:
            sweeps.deal(rows_at(sums, row, 0).data, padded_lines, size, reading.shape.ways, False)

    # With several rows, short runs keep the rows or the sums in the first-level cache.
    cdef int64_t lines = DOT_RUNS, depth = SWEEP_RUNS
    if product.form == DOTS:
        depth = DOT_LENGTH * group * (4 if count == 1 else 2 if count == 2 else 1)
        depth = MAX_SPAN if count == 1 and reading.shape.ways <= 2 else depth
        if not reading.fused and product.lines[1 - product.few] > 1:
            lines, depth = DOT_RUNS // 2, DECODED_LENGTH
    else:
        lines = whole.lines if reading.fused else DECODED_LENGTH
        if whole.lines <= SHORT_RUN and not weights.factor.scales.data:
            depth = SHORT_RUNS if reading.fused else SHORT_DECODED_RUNS

    cdef ThinProduct call
    call.row_count, call.row_stride, call.sums_stride = count, rows.stride, sums.stride
    call.codes, call.upcoming_bits = codes_of(weights.factor), weights.factor.codes.format.bits
    cdef uint8_t tail[2 * kTailBytes]
    if reading.reads_tail:
        copy_tail(&call, weights.factor, tail)
    call.block_shift = 0
    call.column_scales = NULL
    cdef Region upcoming = Region(whole.line, 0, whole.start, 0)
    cdef int64_t end_line = whole.line + whole.lines, end = whole.start + whole.depth
    while upcoming.line < end_line and upcoming.start < end:
        part = upcoming
        part.lines, part.depth = min(lines, end_line - part.line), min(depth, end - part.start)
        upcoming = following(whole, part, reading.run_axis)
        call.rows = rows.data + (part.start - whole.start) * size // group
        call.sums = sums.data + (part.line - whole.line) * size
        add_region(&reading, &call, weights, part, upcoming, scratch)
    for row in range(count if dealt else 0):
        sweeps.deal(rows_at(sums, row, 0).data, padded_lines, size, reading.shape.ways, True)


cdef void multiply_paired(
    const Product* product, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil:
    """One row of sums, where each line of the left factor meets only its own of the right."""
    cdef int size = word_bytes(product.carrier)
    cdef int64_t stride = padded_stride(PAIRED_LINES, size), step
    cdef Region part = whole
    cdef Rows left, right
    cdef ThinProduct call
    if not accumulate:
        memset(sums.data, 0, round_up(whole.lines, LONGEST_STEP) * size)
    call.sums, call.length = sums.data, whole.lines
    for step in range(divide_up(whole.depth, SWEEP_RUNS)):
        part.start = whole.start + step * SWEEP_RUNS
        call.runs = part.depth = min(<int64_t>SWEEP_RUNS, whole.depth - step * SWEEP_RUNS)
        left = Rows(scratch.right, stride)
        right = read_words(&matrices[1], LINE, part, rows_at(left, SWEEP_RUNS, 0), False)
        left = read_words(&matrices[0], LINE, part, left, False)
        call.rows, call.row_stride = left.data, left.stride
        call.data, call.run_stride = right.data, 8 * right.stride
        sweeps.paired[<int>product.carrier](&call)


cdef void multiply_small(
    const Product* product, const void* left, const void* right, void* sums, int64_t count,
    int64_t rows,
) noexcept nogil:
    """`count` dense products, each with this many rows."""
    cdef SmallKernel kernel = sweeps.small[<int>product.carrier]
    kernel(left, right, sums, count, rows, product.lines[1], product.depth)
