"""Decides whether a quantized operand has an integer form, and describes it for the kernels."""

from libc.math cimport NAN, fabs, ldexp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.cpu.matmul.operands cimport K_AXIS, MN_AXIS, Matrix, Operand, Plane
from tensorcore._backend.cpu.matmul.quantized.kernels cimport (
    QuantizedMatrix, StoredPlane, kBfloats, kHalves, kPowersOfTwo, kShortestBlock, kSignedBytes,
    kSignedShorts, kSingles, kSmallFloats, kSmallIntegers, kWholeRow,
)
from tensorcore._dtypes.format cimport Format, kFinite, kFloat, kIeee, kInteger


cdef extern from *:
    int __builtin_ctzll(unsigned long long bits) nogil


cdef enum:
    # A table's values must be whole multiples of 2^-FRACTION_BITS, and below 2^FRACTION_BITS.
    FRACTION_BITS = 24


cdef int block_shift_of(int64_t block, int64_t k_size) noexcept nogil:
    """The block's length as the kernels take it, or -1 if they do not."""
    if block >= k_size:
        return kWholeRow
    return -1 if block & (block - 1) or block < 1 << kShortestBlock else __builtin_ctzll(block)


cdef inline bint is_ieee(const Format* format, int exponent_bits, int bits) noexcept nogil:
    return (
        format.specials == kIeee
        and format.is_signed
        and format.has_zero
        and format.bits == bits
        and format.exponent_bits == exponent_bits
        and format.bias == (1 << exponent_bits - 1) - 1
    )


cdef bint find_kind(StoredPlane* plane) noexcept nogil:
    cdef const Format* format = plane.format
    if format.kind == kInteger and format.is_signed and format.bits in (8, 16):
        plane.kind = kSignedBytes if format.bits == 8 else kSignedShorts
        return True
    if format.kind == kInteger:
        plane.kind = kSmallIntegers
        return format.bits <= 8
    if format.kind != kFloat:
        return False
    if not format.has_zero:
        plane.kind = kPowersOfTwo
        return format.bits == 8 and format.max_exponent == format.bias == 127
    if format.bits <= 8:
        plane.kind = kSmallFloats
        return format.fits_32 and 0 <= format.bias < 127 and format.max_exponent < 127
    if format.bits > 16:
        plane.kind = kSingles
        return is_ieee(format, 8, 32)
    plane.kind = kHalves if format.exponent_bits == 5 else kBfloats
    return is_ieee(format, 5, 16) or is_ieee(format, 8, 16)


cdef bint describe_plane(StoredPlane* to, const Plane* plane, bint is_one_entry) noexcept nogil:
    """Whether the plane is absent, or contiguous along K."""
    to.data = plane.data
    if plane.data == NULL:
        return True
    to.bytes, to.position, to.stride = plane.end >> 3, plane.offset, plane.strides[MN_AXIS]
    to.format = plane.format
    return is_one_entry or plane.strides[K_AXIS] == plane.format.bits


cdef inline bint describe_entries(StoredPlane* to, const Plane* plane, int shift) noexcept nogil:
    return describe_plane(to, plane, shift == kWholeRow) and (to.data == NULL or find_kind(to))


cdef double value_of(const Operand* operand, int code) noexcept nogil:
    cdef const Format* format = operand.codes.format
    if operand.codebook:
        return operand.codebook[code]
    cdef int sign = format.is_signed << format.bits - 1
    if format.kind == kInteger:
        return (code ^ sign) - sign
    if format.specials != kFinite or not format.has_zero:
        return NAN
    cdef int one = 1 << format.mantissa_bits, exponent = (code & ~sign) >> format.mantissa_bits
    cdef int digits = code % one + (one if exponent else 0)
    cdef int power = max(exponent, 1) - format.bias - format.mantissa_bits
    return ldexp(-digits if code & sign else digits, power)


cdef double tabulate(QuantizedMatrix* matrix, const Operand* operand) noexcept nogil:
    """Makes the codes' values the smallest integers. Returns their unit; 0 if they do not fit."""
    cdef int64_t numbers[128]
    cdef int64_t lowest = 0, highest = 0, digits = 0
    cdef int code, codes = 1 << operand.codes.format.bits
    cdef double value
    for code in range(codes):
        value = value_of(operand, code) * (1 << FRACTION_BITS)
        if not fabs(value) < <int64_t>1 << 2 * FRACTION_BITS or value != <int64_t>value:
            return 0
        numbers[code] = <int64_t>value
        lowest, highest = min(lowest, numbers[code]), max(highest, numbers[code])
        digits |= numbers[code]
    cdef int shift = __builtin_ctzll(digits)
    if highest - lowest >> shift > 255:
        return 0
    matrix.lowest, matrix.spread = lowest >> shift, highest - lowest >> shift
    memset(matrix.table, 0, sizeof(matrix.table))
    for code in range(codes):
        matrix.table[code] = <uint8_t>(numbers[code] - lowest >> shift)
    return ldexp(1, shift - FRACTION_BITS)


cdef double describe_matrix(
    QuantizedMatrix* matrix, const Operand* operand, int64_t k_size
) noexcept nogil:
    """Returns what a value is, over its integer times its block's scale; 0 for no integer form."""
    cdef const Format* format = operand.codes.format
    matrix.scaling = operand.scaling
    matrix.block_shift = matrix.super_shift = block_shift_of(operand.block, k_size)
    if operand.super_scales.data:
        matrix.super_shift = block_shift_of(operand.super_block, k_size)
    matrix.block_rows = operand.block_rows if operand.row_axis == MN_AXIS else 1
    matrix.has_table = operand.codebook != NULL or format.kind != kInteger
    if not (
        operand.blocked_axis == K_AXIS
        and format.bits + matrix.has_table <= 8
        and min(matrix.block_shift, matrix.super_shift) >= 0
        and describe_plane(&matrix.codes, &operand.codes, False)
        and describe_entries(&matrix.scales, &operand.scales, matrix.block_shift)
        and describe_entries(&matrix.zeros, &operand.zeros, matrix.block_shift)
        and describe_entries(&matrix.super_scales, &operand.super_scales, matrix.super_shift)
        and describe_entries(&matrix.super_offsets, &operand.super_offsets, matrix.super_shift)
    ):
        return 0
    if not matrix.has_table and format.bits > 4:
        matrix.lowest, matrix.spread = format.lowest, (1 << format.bits) - 1
        return operand.tensor_scale
    cdef double unit = tabulate(matrix, operand)
    # Zero points and offsets are not in the table's unit.
    return 0 if matrix.zeros.data and unit != 1 else unit * operand.tensor_scale


cdef void set_positions(QuantizedMatrix* to, const Matrix* matrix) noexcept nogil:
    """Makes it describe another matrix of its operand's batch."""
    to.codes.position, to.scales.position = matrix.codes, matrix.scales
    to.zeros.position = matrix.zeros
    to.super_scales.position, to.super_offsets.position = matrix.super_scales, matrix.super_offsets
