"""Chooses a product's loops, and the narrowest arithmetic that gives the sums asked for.

The choice rests on shapes, strides and the formats' descriptors, never on threads or values.
"""

from libc.math cimport ldexp
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from tensorcore._core.array cimport count
from tensorcore._backend.cpu.matmul.gemm cimport has_byte_dot, quad_offset
from tensorcore._backend.cpu.matmul.operand_plan cimport choose_carrier
from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, Carrier, Factor, format_of, kF32, kF64, kI32, kI64, kPairs, kQuads, kWhole,
    word_values,
)
from tensorcore._backend.cpu.matmul.problem cimport (
    BLOCKED, DOTS, MAX_SPAN, PAIRED, SMALL, SWEEPS, Form, Product,
)
from tensorcore._dtypes.format cimport Format, kFloat

cdef enum:
    THIN_ROWS = 24
    THIN_COLUMNS = 12
    QUAD_ROWS = 6  # from here, quads win back the cost of packing
    SWEEP_ROWS = 8  # twice as many for weights that come from memory and need little decoding
    CACHED_VALUES = 1 << 20
    SMALL_RIGHT = 256  # values in the right factor
    SMALL_DEPTH = 32
    SHORTEST_SPAN = 256
    FEWEST_SAFE_STEPS = 4  # with fewer, widening makes quads slower than pairs
    TABLE_VALUES = 1024


cdef bint can_join(const Product* product, int side, int axis) noexcept nogil:
    """Whether a batch axis continues one factor's lines, and repeats the other factor."""
    cdef const Factor* own = &product.factors[side]
    cdef const Factor* other = &product.factors[1 - side]
    cdef int64_t lines = product.lines[side]
    return (
        (side == 0 or product.lines[0] == 1)
        and not own.scales.data
        and (lines == 1 or own.codes.strides[axis] == lines * own.codes.strides[LINE])
        and not other.codes.strides[axis]
        and not (other.scales.data and other.scales.strides[axis])
        and not (other.zeros.data and other.zeros.strides[axis])
    )


cdef void join_batches(Product* product) noexcept nogil:
    """Makes one large product of those that share a factor. Row-major order stays as it is."""
    cdef int axis, side
    cdef int64_t* strides
    for axis in reversed(range(product.batch.ndim)):
        if product.batch.sizes[axis] > 1:
            side = not can_join(product, 0, axis)
            if not can_join(product, side, axis):
                return
            strides = product.factors[side].codes.strides
            strides[LINE] = strides[axis if product.lines[side] == 1 else LINE]
            product.lines[side] *= product.batch.sizes[axis]
        product.batch.ndim = axis


cdef bint pair_up(Product* product) noexcept nogil:
    """Makes lines of the last batch axis, if dot products lie closer along it than in depth."""
    cdef int side, axis = product.batch.ndim - 1
    cdef Factor* factor
    if axis < 0 or product.lines[0] * product.lines[1] > 1 or product.batch.sizes[axis] < 8:
        return False
    for side in range(2):
        factor = &product.factors[side]
        if factor.scales.data or factor.codes.strides[axis] != factor.codes.format.bits:
            return False
    for side in range(2):
        product.factors[side].codes.strides[LINE] = product.factors[side].codes.strides[axis]
    product.lines[1], product.batch.ndim = product.batch.sizes[axis], axis
    return True


cdef inline int sweep_rows(const Product* product) noexcept nogil:
    cdef bint is_large = <double>product.lines[1] * product.depth > CACHED_VALUES
    return SWEEP_ROWS << (is_large and product.factors[1].codes.format.bits >= 16)


cdef Form choose_form(const Product* product) noexcept nogil:
    cdef const Factor* weights = &product.factors[1 - product.few]
    cdef int64_t line = llabs(weights.codes.strides[LINE])
    cdef int64_t depth = llabs(weights.codes.strides[DEPTH])
    if (
        product.term_count == 1
        and not (product.factors[0].scales.data or product.factors[1].scales.data)
        and 0 < product.depth <= SMALL_RIGHT // product.lines[1]
        and (product.depth <= SMALL_DEPTH or product.lines[0] <= 4)
    ):
        return SMALL
    if product.lines[product.few] > (THIN_COLUMNS if product.few else THIN_ROWS):
        return BLOCKED
    if product.few == 0 and product.lines[0] >= QUAD_ROWS and safe_steps(product):
        return BLOCKED
    if line and (line < depth or not depth):
        return BLOCKED if product.few == 0 and product.lines[0] > sweep_rows(product) else SWEEPS
    # Adding up the lanes of each dot product costs as much as a short depth.
    return BLOCKED if product.depth < 12 * product.lines[product.few] else DOTS


cdef inline double magnitude(const Factor* factor) noexcept nogil:
    return max(-factor.lowest, factor.highest)


cdef inline bint fits(const Factor* factor, int bits) noexcept nogil:
    cdef double limit = ldexp(1, bits - 1)
    return factor.integral and -limit <= factor.lowest and factor.highest < limit


cdef inline int64_t span_within(const Product* product, int bits) noexcept nogil:
    """A depth whose sum is sure to stay below 2^bits; 0 if that is too short to use."""
    cdef int64_t span = MAX_SPAN
    while span >= SHORTEST_SPAN and span * product.peak >= ldexp(1, bits):
        span //= 2
    return span if span >= SHORTEST_SPAN else 0


cdef int safe_steps(const Product* product) noexcept nogil:
    """How many quads a sum can take before it is widened; 0 if quads are of no use."""
    cdef const Factor* left = &product.factors[0]
    cdef double spread = left.highest - left.lowest
    if not (left.integral and spread <= 255 and fits(&product.factors[1], 8)):
        return 0
    if has_byte_dot():
        return MAX_SPAN
    cdef int steps = <int>(32767 / (2 * spread * magnitude(&product.factors[1])))
    return steps if steps >= FEWEST_SAFE_STEPS else 0


cdef bint reads_floats_faster(const Product* product) noexcept nogil:
    """Of float weights, only those of 4 bits become pairs in registers."""
    cdef const Format* format = product.factors[1 - product.few].codes.format
    return (
        product.form == DOTS
        and product.lines[1 - product.few] > 1
        and format.kind == kFloat
        and format.bits != 4
        and format.bits <= 8
    )


cdef Carrier plan_arithmetic(Product* product, Carrier wanted) noexcept nogil:
    cdef bint are_pairs = fits(&product.factors[0], 16) and fits(&product.factors[1], 16)
    cdef bint is_plain = product.term_count == 1 and product.terms[0].portions[0] == kWhole
    cdef int64_t span
    product.span = MAX_SPAN
    if wanted == kF64 or not (are_pairs and is_plain):
        return wanted
    if product.form == SMALL or product.form == PAIRED:
        return kI32 if wanted == kI64 and span_within(product, 31) == MAX_SPAN else wanted
    if product.form == SWEEPS:
        # Pairs would need two runs interleaved. Small sums are exact in float32, and as fast.
        span = span_within(product, 24)
        if wanted != kI64 or not span or product.peak * product.depth >= ldexp(1, 53):
            return wanted
        product.span = span
        return kF32
    if wanted == kF32 and reads_floats_faster(product):
        return wanted
    span = MAX_SPAN if wanted == kI32 else span_within(product, 31)
    if not span:
        return wanted
    product.span, product.safe_steps = span, safe_steps(product)
    if product.form != BLOCKED or not product.safe_steps:
        return kPairs
    product.factors[0].integers.offset = quad_offset(&product.factors[0])
    return kQuads


cdef void plan_product(Product* product, Carrier wanted) noexcept nogil:
    """Fills in the plan. The sums will be as good as those formed in `wanted`.

    So floats may be summed as integers, or integers in a narrower type, where that is exact.
    """
    join_batches(product)
    product.few = product.lines[1] < product.lines[0]
    product.form = PAIRED if pair_up(product) else choose_form(product)
    product.peak = magnitude(&product.factors[0]) * magnitude(&product.factors[1])
    product.carrier = plan_arithmetic(product, wanted)
    product.sums = kI32 if word_values(product.carrier) > 1 else product.carrier
    product.rescales = wanted == kF32 and product.sums == kI32

    cdef bint folds = not 0 < product.depth <= product.span
    if product.rescales or product.sums == kF32 or product.sums == kF64:
        product.result = format_of(kF64 if folds or product.sums == kF64 else kF32)
    else:
        product.result = format_of(kI64 if folds else product.sums)
    cdef int side
    cdef double values
    for side in range(2):
        values = <double>count(&product.batch) * product.lines[side] * product.depth
        choose_carrier(&product.factors[side], product.carrier, values >= TABLE_VALUES)
