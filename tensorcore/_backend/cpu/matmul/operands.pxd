from libc.stdint cimport int8_t, int64_t, uint8_t

from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._backend.plans.matmul_axes cimport K_AXIS, MN_AXIS
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/matmul/operands/table.h" namespace "tc" nogil:
    enum ComputeType:
        kF32, kF64, kI32, kI64, kInt16x2, kInt8x4

    enum OperandRounding:
        kUnrounded, kTf32, kBfloat16, kBig, kSmall, kBigAndSmall, kFiniteBig

    struct IntegerMap:
        float scale
        int offset

    enum Scaling:
        kUnscaled, kScaled, kZeroPoints, kOffsets

    struct NibbleTable:
        float values[16]
        uint8_t bytes[4][16]
        int8_t integers[16]

    struct Codes:
        const Format* format
        const NibbleTable* table
        int offset

    struct Runs:
        const uint8_t* data
        int64_t position
        int64_t stride
        int64_t count
        int64_t length

    enum:
        kBfloat16Reader, kFloat16Reader, kFloat8Reader, kByteReader, kNibbleReader
        kByteToInt16x2, kNibbleToInt16x2, kShortToInt16x2, kByteToInt8x4, kNibbleToInt8x4
        kShortReader, kPowerReader, kIntegerCodes, kCodesToInt16x2, kFiniteCodes, kSpecialCodes
        kHalvedCodes, kWideCodes, kCodebookReader, kIntegerQuads, kCodebookQuads


cdef enum:
    NO_READER = -1


# One array of an operand. Positions and strides count bits.
cdef struct Plane:
    uint8_t* data  # NULL if the operand has none
    int64_t end  # of the storage
    int64_t offset
    int64_t strides[K_AXIS + 1]
    const Format* format
    Conversion conversion


cdef struct Operand:
    Plane codes
    Plane scales
    Plane super_scales
    Plane zeros  # the zero points or the offsets, as `scaling` says
    Plane super_offsets
    Scaling scaling
    const float* codebook  # or NULL. It repeats, if need be, to fill 16 entries
    double tensor_scale
    int blocked_axis
    int64_t block
    int64_t super_block
    int row_axis  # of tiles; NO_AXIS if blocks have one dimension
    int64_t block_rows
    bint is_affine  # whether its values are what float32 arithmetic gives, in any compute type
    int run_axis  # MN_AXIS or K_AXIS, whichever has the smaller stride

    # If `integral`, every value is an integer in this range, times 2^exponent.
    bint integral
    double lowest
    double highest
    int exponent

    ComputeType compute
    ComputeType scaled_in  # kF32 or kF64
    IntegerMap integers
    NibbleTable table
    int reader  # decodes codes along K into K-groups of the compute type
    int value_reader  # decodes them into plain values: float32 for int16x2 and int8x4


# One matrix of an operand's batch, as one term reads it.
cdef struct Matrix:
    const Operand* operand
    int64_t codes
    int64_t scales
    int64_t super_scales
    int64_t zeros
    int64_t super_offsets
    OperandRounding rounding
    bint negated


# A block of a matrix: where it starts along M or N and along K, and its sizes.
cdef struct Region:
    int64_t mn
    int64_t mn_size
    int64_t k
    int64_t k_size


cdef struct Rows:
    uint8_t* data
    int64_t stride  # bytes


cdef const Format* format_of(ComputeType compute) noexcept nogil
cdef Runs runs_of(const Matrix* matrix, int run_axis, Region region) noexcept nogil
cdef Rows read_k_groups(
    const Matrix* matrix, int run_axis, Region region, Rows room, bint must_copy
) noexcept nogil
cdef void read_blocks(
    const Matrix* matrix, const Plane* plane, int run_axis, Region region, Rows* room
) noexcept nogil
cdef const void* read_dense(
    const Matrix* matrix, const StridedIterator* iterator, int64_t start, int64_t n, void* room
) noexcept nogil
cdef void transpose(Rows source, int64_t rows, int64_t columns, int size, Rows to) noexcept nogil
cdef void deinterleave(void* values, int64_t n, int size, int ways, bint undo) noexcept nogil
cdef bint have_headroom(Rows rows, Region region) noexcept nogil
cdef void multiply(void* values, int64_t n, int size, double scale) noexcept nogil


cdef inline int group_bytes(ComputeType compute) noexcept nogil:
    return 8 if compute == kF64 or compute == kI64 else 4


cdef inline int group_size(ComputeType compute) noexcept nogil:
    return 4 if compute == kInt8x4 else 2 if compute == kInt16x2 else 1


cdef inline int64_t divide_up(int64_t n, int64_t step) noexcept nogil:
    return (n + step - 1) // step


cdef inline int64_t round_up(int64_t n, int64_t step) noexcept nogil:
    return divide_up(n, step) * step


cdef inline int64_t padded_stride(int64_t k_groups, int size) noexcept nogil:
    """Whole blocks of 64, and one more cache line, which spreads rows over the cache's sets."""
    return round_up(k_groups, 64) * size + 64


cdef inline Codes codes_of(const Operand* operand) noexcept nogil:
    return Codes(operand.codes.format, &operand.table, operand.integers.offset)


cdef inline Matrix first_matrix(const Operand* operand, OperandRounding rounding) noexcept nogil:
    return Matrix(
        operand, operand.codes.offset, operand.scales.offset, operand.super_scales.offset,
        operand.zeros.offset, operand.super_offsets.offset, rounding, False,
    )


cdef inline bint varies_in_scale(const Operand* operand, int axis) noexcept nogil:
    return (
        (operand.scales.data and operand.scales.strides[axis])
        or (operand.super_scales.data and operand.super_scales.strides[axis])
        or (operand.zeros.data and operand.zeros.strides[axis])
        or (operand.super_offsets.data and operand.super_offsets.strides[axis])
    )


cdef inline bint has_blocks_along(const Operand* operand, int axis) noexcept nogil:
    return axis == operand.blocked_axis or axis == operand.row_axis


cdef inline int64_t extent_of(const Operand* operand, const Plane* plane, int axis) noexcept nogil:
    """How many indices on this axis have one entry of a plane other than the codes."""
    if axis != operand.blocked_axis:
        return operand.block_rows if axis == operand.row_axis else 1
    if plane == &operand.super_scales or plane == &operand.super_offsets:
        return operand.super_block
    return operand.block


cdef inline int64_t block_along(const Operand* operand, int axis) noexcept nogil:
    """How many consecutive values on this axis share a scale."""
    if operand.blocked_axis == axis or varies_in_scale(operand, axis):
        return extent_of(operand, &operand.scales, axis)
    return <int64_t>1 << 62


cdef inline Rows rows_at(Rows rows, int64_t row, int64_t byte) noexcept nogil:
    return Rows(rows.data + row * rows.stride + byte, rows.stride)
