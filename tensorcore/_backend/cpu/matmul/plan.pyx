"""Chooses a matmul's form, and the narrowest compute type that is as accurate as was asked for.

The choice rests on shapes, strides and formats, never on threads or values.
"""

from libc.math cimport ldexp
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from tensorcore._backend.cpu.matmul.gemm cimport has_byte_dot, int8x4_offset
from tensorcore._backend.cpu.matmul.gemv cimport GemvTiles, gemv_tiles
from tensorcore._backend.cpu.matmul.operand_plan cimport set_compute_type
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, ComputeType, Operand, format_of, group_size, kF32, kF64, kI32, kI64, kInt16x2,
    kInt8x4, kUnrounded, varies_in_scale,
)
from tensorcore._backend.cpu.matmul.problem cimport (
    GEMM, GEMV_NN, GEMV_NT, MAX_K_SPLIT, SMALL, VECDOT, Form, Problem,
)
from tensorcore._core.array cimport count
from tensorcore._dtypes.format cimport Format, kFloat

cdef enum:
    # Where one form or compute type overtakes another.
    MIN_INT8X4_M = 6  # from here, int8x4 wins back the cost of packing
    CACHED_VALUES = 1 << 20
    SMALL_RHS_VALUES = 256
    SMALL_K = 32
    MIN_K_SPLIT = 256
    FEWEST_SAFE_STEPS = 4  # with fewer, widening makes int8x4 slower than int16x2
    TABLE_VALUES = 1024


cdef bint can_join(const Problem* problem, int side, int axis) noexcept nogil:
    """Whether a batch axis can be folded into one operand's M or N, the other being broadcast."""
    cdef const Operand* own = &problem.operands[side]
    cdef const Operand* other = &problem.operands[1 - side]
    cdef int64_t mn_size = problem.mn_size[side]
    return (
        (side == 0 or problem.mn_size[0] == 1)
        and not own.scales.data
        and (mn_size == 1 or own.codes.strides[axis] == mn_size * own.codes.strides[MN_AXIS])
        and not other.codes.strides[axis]
        and not varies_in_scale(other, axis)
    )


cdef void join_batches(Problem* problem) noexcept nogil:
    """Folds matmuls that share an operand into one. The result's row-major order is unchanged."""
    cdef int axis, side
    cdef int64_t* strides
    for axis in reversed(range(problem.batch.ndim)):
        if problem.batch.sizes[axis] > 1:
            side = not can_join(problem, 0, axis)
            if not can_join(problem, side, axis):
                return
            strides = problem.operands[side].codes.strides
            strides[MN_AXIS] = strides[axis if problem.mn_size[side] == 1 else MN_AXIS]
            problem.mn_size[side] *= problem.batch.sizes[axis]
        problem.batch.ndim = axis


cdef bint make_vecdot(Problem* problem) noexcept nogil:
    """Makes the last batch axis N, if this is a batch of dot products contiguous along it."""
    cdef int side, axis = problem.batch.ndim - 1
    cdef Operand* operand
    if axis < 0 or problem.mn_size[0] * problem.mn_size[1] > 1 or problem.batch.sizes[axis] < 8:
        return False
    for side in range(2):
        operand = &problem.operands[side]
        if operand.scales.data or operand.codes.strides[axis] != operand.codes.format.bits:
            return False
    for side in range(2):
        problem.operands[side].codes.strides[MN_AXIS] = problem.operands[side].codes.strides[axis]
    problem.mn_size[1], problem.batch.ndim = problem.batch.sizes[axis], axis
    return True


cdef inline int nn_limit(const Problem* problem) noexcept nogil:
    """The greatest M or N for NN. M may double if weights are uncached and cheap to decode."""
    if problem.skinny:
        return gemv_tiles(GEMV_NN).max_n
    cdef bint is_large = <double>problem.mn_size[1] * problem.k_size > CACHED_VALUES
    return gemv_tiles(GEMV_NN).max_m << (is_large and problem.operands[1].codes.format.bits >= 16)


cdef Form choose_form(const Problem* problem) noexcept nogil:
    cdef const Operand* weights = &problem.operands[1 - problem.skinny]
    cdef int64_t mn_stride = llabs(weights.codes.strides[MN_AXIS])
    cdef int64_t k_stride = llabs(weights.codes.strides[K_AXIS])
    if (
        problem.term_count == 1
        and not (problem.operands[0].scales.data or problem.operands[1].scales.data)
        and 0 < problem.k_size <= SMALL_RHS_VALUES // problem.mn_size[1]
        and (problem.k_size <= SMALL_K or problem.mn_size[0] <= 4)
    ):
        return SMALL
    cdef const GemvTiles* tiles = gemv_tiles(GEMV_NT)
    if problem.mn_size[problem.skinny] > (tiles.max_n if problem.skinny else tiles.max_m):
        return GEMM
    if problem.skinny == 0 and problem.mn_size[0] >= MIN_INT8X4_M and safe_steps(problem):
        return GEMM
    if mn_stride and not 0 < k_stride <= mn_stride:
        return GEMM if problem.mn_size[problem.skinny] > nn_limit(problem) else GEMV_NN
    # An NT GEMV ends each dot product with a horizontal sum, which a short K does not repay.
    return GEMM if problem.k_size < 12 * problem.mn_size[problem.skinny] else GEMV_NT


cdef inline double magnitude(const Operand* operand) noexcept nogil:
    return max(-operand.lowest, operand.highest)


cdef inline bint fits(const Operand* operand, int bits) noexcept nogil:
    cdef double limit = ldexp(1, bits - 1)
    return operand.integral and -limit <= operand.lowest and operand.highest < limit


cdef inline int64_t k_split_within(const Problem* problem, int bits) noexcept nogil:
    """A K-split whose sum is sure to stay below 2^bits; 0 if that is too short to use."""
    cdef int64_t k_split = MAX_K_SPLIT
    while k_split >= MIN_K_SPLIT and k_split * problem.peak >= ldexp(1, bits):
        k_split //= 2
    return k_split if k_split >= MIN_K_SPLIT else 0


cdef int safe_steps(const Problem* problem) noexcept nogil:
    """How many int8x4 steps an accumulator can take before it is widened; 0 rules int8x4 out."""
    cdef const Operand* lhs = &problem.operands[0]
    cdef double spread = lhs.highest - lhs.lowest
    if not (lhs.integral and spread <= 255 and fits(&problem.operands[1], 8)):
        return 0
    if has_byte_dot():
        return MAX_K_SPLIT
    cdef int steps = <int>(32767 / (2 * spread * magnitude(&problem.operands[1])))
    return steps if steps >= FEWEST_SAFE_STEPS else 0


cdef bint reads_floats_faster(const Problem* problem) noexcept nogil:
    """Among narrow floats, only 4-bit ones have a reader that gives int16x2 in registers."""
    cdef const Format* format = problem.operands[1 - problem.skinny].codes.format
    return (
        problem.form == GEMV_NT
        and problem.mn_size[1 - problem.skinny] > 1
        and format.kind == kFloat
        and format.bits != 4
        and format.bits <= 8
    )


cdef ComputeType choose_compute_type(Problem* problem, ComputeType wanted) noexcept nogil:
    cdef bint fit_int16 = fits(&problem.operands[0], 16) and fits(&problem.operands[1], 16)
    cdef bint is_plain = problem.term_count == 1 and problem.terms[0].roundings[0] == kUnrounded
    cdef int64_t k_split
    problem.k_split = MAX_K_SPLIT
    if wanted == kF64 or not (fit_int16 and is_plain):
        return wanted
    if problem.form == SMALL or problem.form == VECDOT:
        return kI32 if wanted == kI64 and k_split_within(problem, 31) == MAX_K_SPLIT else wanted
    if problem.form == GEMV_NN:
        # int16x2 would need two runs interleaved. Small sums are exact in float32, and as fast.
        k_split = k_split_within(problem, 24)
        if wanted != kI64 or not k_split or problem.peak * problem.k_size >= ldexp(1, 53):
            return wanted
        problem.k_split = k_split
        return kF32
    if wanted == kF32 and reads_floats_faster(problem):
        return wanted
    k_split = MAX_K_SPLIT if wanted == kI32 else k_split_within(problem, 31)
    if not k_split:
        return wanted
    problem.k_split, problem.safe_steps = k_split, safe_steps(problem)
    if problem.form != GEMM or not problem.safe_steps:
        return kInt16x2
    problem.operands[0].integers.offset = int8x4_offset(&problem.operands[0])
    return kInt8x4


cdef void plan_problem(Problem* problem, ComputeType wanted) noexcept nogil:
    """Fills in the plan. The sums will be as accurate as with `wanted` as the accumulator.

    So floats may be summed as integers, or integers in a narrower type, where that is exact.
    """
    join_batches(problem)
    problem.skinny = problem.mn_size[1] < problem.mn_size[0]
    problem.form = VECDOT if make_vecdot(problem) else choose_form(problem)
    problem.peak = magnitude(&problem.operands[0]) * magnitude(&problem.operands[1])
    problem.compute = choose_compute_type(problem, wanted)
    problem.accumulator = kI32 if group_size(problem.compute) > 1 else problem.compute
    problem.rescales = wanted == kF32 and problem.accumulator == kI32

    cdef bint folds = not 0 < problem.k_size <= problem.k_split
    if problem.rescales or problem.accumulator == kF32 or problem.accumulator == kF64:
        problem.result = format_of(kF64 if folds or problem.accumulator == kF64 else kF32)
    else:
        problem.result = format_of(kI64 if folds else problem.accumulator)
    cdef int side
    cdef double values
    for side in range(2):
        values = <double>count(&problem.batch) * problem.mn_size[side] * problem.k_size
        set_compute_type(&problem.operands[side], problem.compute, values >= TABLE_VALUES)
