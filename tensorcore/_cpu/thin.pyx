"""One tile of a product in which one factor has few lines.

Those lines, the rows, are decoded first. The other factor, the weights, is read once: in registers
if a kernel has a reader for it, and through a small decoded block if not.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tensorcore._cpu.factors cimport (
    DEPTH, LINE, NO_READER, Codes, Factor, Matrix, Region, Rows, Runs, codes_of, divide_up,
    kF32, kNibbleReader, kPackedFloatReader, kPackedIntegerReader, kPairs, kWhole, padded_stride,
    read_blocks, read_words, round_up, rows_at, runs_of, word_bytes, word_values,
)
from tensorcore._cpu.product cimport DOTS, MAX_SPAN, Product, Scratch
from tensorcore._cpu.runtime cimport ISA, Isa
from tensorcore._dtypes.format cimport Format, kFinite, kFloat, kIeee, kInteger


cdef extern from "kernels/thin/table.h" namespace "tc" nogil:
    enum:
        kIntegerCodes
        kPairCodes
        kFiniteCodes
        kSpecialCodes
        kHalvedCodes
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
        int64_t ahead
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

    const DotKernels* dot_kernels(Isa isa)
    const SweepKernels* sweep_kernels(Isa isa)


cdef extern from *:
    int __builtin_ctzll(int64_t x) nogil


cdef const DotKernels* dots = dot_kernels(ISA)
cdef const SweepKernels* sweeps = sweep_kernels(ISA)

cdef enum:
    SMALLEST_BLOCK = 16
    LONGEST_STEP = 128
    # The runs, and the values of each, that a kernel gets at once.
    DOT_RUNS = 24
    DOT_LENGTH = 1024
    SWEEP_RUNS = 8
    DECODED_LENGTH = 512
    PREFETCH_RUNS = 4
    LONG_RUN_BYTES = 8192
    NEAR_BYTES = 384
    LARGEST_BIAS = 31  # it is applied to the sums, which must stay in range until then
    SCALES = DOT_RUNS * MAX_SPAN // SMALLEST_BLOCK + 128


# How the weights are read.
cdef struct Reading:
    ThinKernel kernel
    ReaderShape shape
    bint fused
    bint reads_tail
    bint by_column  # whether a sweep's scales change from run to run only between blocks
    int run_axis


cdef bint scales_suit(const Factor* weights, int run_axis, ReaderShape shape) noexcept nogil:
    if weights.blocked_axis != run_axis or weights.block & (weights.block - 1):
        return False
    return weights.block >= (SMALLEST_BLOCK if shape.ways > 1 else max(shape.step, SMALLEST_BLOCK))


cdef inline ThinKernel kernel_for(const Product* product, int reader, int scaling) noexcept nogil:
    return dots.dot[reader][scaling] if product.form == DOTS else sweeps.sweep[reader][scaling]


cdef int choose_reader(const Product* product, const Factor* weights) noexcept nogil:
    """The format's own reader if the thin kernels have it, or else one for any width."""
    cdef const Format* format = weights.codes.format
    if weights.reader not in (NO_READER, kPackedFloatReader, kPackedIntegerReader):
        return weights.reader
    # With more rows, a decoded block is used often enough to pay for itself.
    if weights.carrier == kF32 and product.lines[product.few] > (4 if product.form == DOTS else 2):
        return NO_READER
    if format.kind == kInteger and format.bits < 8 and weights.carrier in (kF32, kPairs):
        return kIntegerCodes if weights.carrier == kF32 else kPairCodes
    if format.kind != kFloat or format.bits > 8 or weights.carrier != kF32:
        return NO_READER
    if format.exponent_bits > 5 or not format.has_zero or not 0 <= format.bias <= LARGEST_BIAS:
        return NO_READER
    if format.exponent_bits == 5 and format.specials != kIeee:
        return kHalvedCodes
    return kFiniteCodes if format.specials == kFinite else kSpecialCodes


cdef Reading plan_reading(const Product* product, const Matrix* matrix) noexcept nogil:
    cdef const Factor* weights = matrix.factor
    cdef int reader = choose_reader(product, weights), carrier = product.carrier
    cdef int scaling = (weights.scales.data != NULL) + (weights.zeros.data != NULL)
    cdef bint is_single = product.form == DOTS and product.lines[1 - product.few] == 1
    cdef Reading reading
    reading.run_axis = DEPTH if product.form == DOTS else LINE
    reading.by_column = (
        product.form != DOTS
        and scaling == 1
        and weights.blocked_axis == DEPTH
        and weights.block % SWEEP_RUNS == 0
        and reader > kPairs
    )
    scaling -= reading.by_column
    reading.fused = (
        reader != NO_READER
        and not is_single
        and matrix.portion == kWhole
        and not matrix.negated
        and weights.codes.strides[reading.run_axis] == weights.codes.format.bits
        and kernel_for(product, reader, scaling) != NULL
        and (not scaling or scales_suit(weights, reading.run_axis, dots.shapes[reader]))
        # A sweep would decode nibbles again for each row.
        and (product.form == DOTS or reader != kNibbleReader or product.lines[product.few] <= 4)
    )
    if not reading.fused:
        reader, scaling = carrier, 0
    reading.kernel = dots.single_dot[carrier] if is_single else kernel_for(product, reader, scaling)
    reading.shape, reading.reads_tail = dots.shapes[reader], reader >= kIntegerCodes
    return reading


cdef inline int64_t row_stride(const Product* product) noexcept nogil:
    cdef int64_t depth = round_up(min(product.span, product.depth), LONGEST_STEP)
    return padded_stride(depth // word_values(product.carrier), word_bytes(product.carrier))


cdef void measure_thin(const Product* product, const int64_t* lines, int64_t* sizes) noexcept nogil:
    """The bytes of each part of a Scratch, for tiles of this many lines."""
    sizes[0] = product.lines[product.few] * row_stride(product)
    sizes[1] = DOT_RUNS * padded_stride(DOT_LENGTH, word_bytes(product.carrier))
    sizes[2] = 2 * SCALES * sizeof(float) if product.factors[1 - product.few].scales.data else 0


cdef Rows read_rows(
    const Product* product, const Matrix* matrix, Region region, ReaderShape shape, uint8_t* room
) noexcept nogil:
    """The few lines, as a kernel with this shape of reader wants them."""
    cdef int size = word_bytes(product.carrier) // word_values(product.carrier)
    cdef bint padded = shape.step > dots.shapes[<int>product.carrier].step and product.form == DOTS
    cdef Rows rows = read_words(
        matrix, DEPTH, region, Rows(room, row_stride(product)), padded or region.lines > 4
    )
    cdef int64_t row, length = round_up(region.depth, shape.step)
    for row in range(region.lines if padded else 0):
        memset(rows_at(rows, row, region.depth * size).data, 0, (length - region.depth) * size)
        if shape.ways > 1:
            sweeps.deal(rows_at(rows, row, 0).data, length, size, shape.ways, False)
    return rows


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
    ThinProduct* call, const Matrix* matrix, ReaderShape shape, Region region, uint8_t* room
) noexcept nogil:
    if call.column_scales and region.start % matrix.factor.block:
        return
    cdef Rows scales = Rows(room, 0)
    region.depth = 1
    read_blocks(matrix, &matrix.factor.scales, DEPTH, region, &scales)
    if shape.ways > 1:
        sweeps.deal(room, round_up(region.lines, shape.step), sizeof(float), shape.ways, False)
    call.column_scales = <float*>room


cdef void copy_tail(ThinProduct* call, const Factor* weights, uint8_t* room) noexcept nogil:
    cdef int64_t size = weights.codes.end // 8, kept = min(size, <int64_t>kTailBytes)
    call.tail, call.padded_tail = weights.codes.data + size - kept, room
    memset(room, 0, 2 * kTailBytes)
    memcpy(room, call.tail, kept)


cdef void add_region(
    const Reading* reading, ThinProduct* call, const Matrix* matrix, Region region,
    const Scratch* scratch,
) noexcept nogil:
    """Runs the kernel on this region of the weights. The call has its rows and sums."""
    cdef const Factor* weights = matrix.factor
    cdef bint along_depth = reading.run_axis == DEPTH
    cdef Rows found
    cdef Runs runs = runs_of(matrix, reading.run_axis, region)
    call.runs, call.length = runs.count, runs.length
    if reading.fused:
        call.data, call.position, call.run_stride = runs.data, runs.position, runs.stride
        if reading.by_column:
            point_at_column_scales(call, matrix, reading.shape, region, scratch.staging)
        elif weights.scales.data:
            point_at_scales(call, matrix, reading.run_axis, region, scratch.staging)
    else:
        found = Rows(scratch.right, padded_stride(call.length, word_bytes(weights.carrier)))
        found = read_words(matrix, reading.run_axis, region, found, False)
        call.data, call.position, call.run_stride = found.data, 0, 8 * found.stride
    # On long runs at the speed of memory, fetching the next ones only adds streams that compete.
    call.ahead = call.run_stride // 8 * (PREFETCH_RUNS if along_depth else SWEEP_RUNS)
    if call.row_count <= 2 and call.length * weights.codes.format.bits >= 8 * LONG_RUN_BYTES:
        call.ahead = NEAR_BYTES
    reading.kernel(call)


cdef void multiply_thin(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil:
    """The sums have a row for each of the few lines, whichever factor has them."""
    cdef const Matrix* weights = &matrices[1 - product.few]
    cdef Region whole = regions[1 - product.few], part = whole
    cdef Reading reading = plan_reading(product, weights)
    cdef Rows rows = read_rows(
        product, &matrices[product.few], regions[product.few], reading.shape, scratch.left
    )
    cdef int size = word_bytes(product.carrier), group = word_values(product.carrier)
    cdef int64_t row, line, start, count = product.lines[product.few]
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

    cdef ThinProduct call
    call.row_count, call.row_stride, call.sums_stride = count, rows.stride, sums.stride
    call.codes = codes_of(weights.factor)
    cdef uint8_t tail[2 * kTailBytes]
    if reading.reads_tail:
        copy_tail(&call, weights.factor, tail)
    call.block_shift = 0
    call.column_scales = NULL
    cdef int64_t step, across = divide_up(whole.lines, lines), down = divide_up(whole.depth, depth)
    for step in range(across * down):
        if product.form == DOTS:
            line, start = step // down * lines, step % down * depth
        else:
            line, start = step % across * lines, step // across * depth
        part.line, part.lines = whole.line + line, min(lines, whole.lines - line)
        part.start, part.depth = whole.start + start, min(depth, whole.depth - start)
        call.rows, call.sums = rows.data + start * size // group, sums.data + line * size
        add_region(&reading, &call, weights, part, scratch)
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
