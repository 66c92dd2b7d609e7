"""Describes an array as a matmul operand, and chooses the reader that decodes its codes."""

from libc.math cimport ldexp
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from tensorcore._backend.cpu.cast.conversion cimport convert, plan_conversion
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, NO_READER, ComputeType, Operand, Plane, format_of, group_size, kBfloat16Reader,
    kByteReader, kByteToInt16x2, kByteToInt8x4, kCodebookReader, kCodesToInt16x2, kF32, kF64,
    kFiniteCodes, kFloat16Reader, kFloat8Reader, kHalvedCodes, kInt16x2, kIntegerCodes,
    kNibbleReader, kNibbleToInt16x2, kNibbleToInt8x4, kOffsets, kPowerReader, kScaled, kShortReader,
    kShortToInt16x2, kSpecialCodes, kUnscaled, kWideCodes, kZeroPoints,
)
from tensorcore._backend.cpu.runtime cimport kBlock
from tensorcore._backend.plans.matmul_axes cimport NO_AXIS
from tensorcore._core.array cimport Array
from tensorcore._dtypes.format cimport (
    Format, kFinite, kFloat, kIeee, kInteger, kNative, kNearestEven,
)

from struct import pack

cdef enum:
    # Two exponents within this leave integer sums, once scaled, in float32's normal range.
    EXPONENT_LIMIT = 30
    LARGEST_HALF_BIAS = 31  # the bias is applied to the sums, which must not overflow before that


cdef inline int64_t stride_of(Array array, int axis) noexcept:
    return array.strides[axis] if axis != NO_AXIS and array.dims.sizes[axis] > 1 else 0


cdef void start_plane(Plane* plane, Array array, const int* axes, int batch_axes) noexcept:
    """`axes` maps each of the matmul's axes to the array's. An absent plane is None."""
    cdef int axis
    if array is None:
        return
    plane.data, plane.end, plane.offset = array.storage.data, 8 * array.storage.nbytes, array.offset
    plane.format = &array.dtype.real.format
    for axis in range(batch_axes):
        plane.strides[axis] = stride_of(array, axes[axis])
    plane.strides[MN_AXIS] = stride_of(array, axes[MN_AXIS])
    plane.strides[K_AXIS] = stride_of(array, axes[K_AXIS])


cdef void start_operand(Operand* operand, Array codes, const int* axes, int batch_axes) noexcept:
    """An operand without scales. For complex codes, it addresses the real parts."""
    start_plane(&operand.codes, codes, axes, batch_axes)
    operand.scales.data = operand.zeros.data = NULL
    operand.super_scales.data = operand.super_offsets.data = NULL
    operand.codebook = NULL
    operand.scaling, operand.is_affine = kUnscaled, False
    operand.row_axis = NO_AXIS
    operand.blocked_axis, operand.block, operand.tensor_scale = NO_AXIS, 1, 1
    operand.integers.offset = 0
    find_range(operand, operand.codes.format)


cdef bytes set_scales(
    Operand* operand, object view, double tensor_scale, const int* axes, int batch_axes
):
    """Adds the planes of a `BlockView`, in stored order. The result must outlive the operand."""
    cdef int axis, step, blocked
    cdef Array scales, zeros, supers, offsets, super_offsets
    cdef tuple entries
    # Reading each field by its name would take a tenth of a small product's time.
    (
        _, scales, zeros, _, _, blocked, operand.block, supers, offsets, super_offsets, _, entries,
        operand.super_block, operand.block_rows,
    ) = <tuple>view
    operand.integral, operand.tensor_scale = False, tensor_scale
    operand.scaling = kOffsets if offsets is not None else kScaled if zeros is None else kZeroPoints
    operand.is_affine = entries is not None or offsets is not None or supers is not None
    start_plane(&operand.scales, scales, axes, batch_axes)
    start_plane(&operand.zeros, zeros if offsets is None else offsets, axes, batch_axes)
    if supers is not None:
        start_plane(&operand.super_scales, supers, axes, batch_axes)
        start_plane(&operand.super_offsets, super_offsets, axes, batch_axes)
    for step in range(batch_axes + 2):
        axis = step if step < batch_axes else MN_AXIS + step - batch_axes
        if axes[axis] == blocked:
            operand.blocked_axis = axis
        elif operand.block_rows > 1 and axes[axis] == view.row_axis:
            operand.row_axis = axis
    if entries is None:
        return None
    entries *= max(1, 16 // len(entries))
    cdef bytes codebook = pack(f"{len(entries)}f", *entries)
    operand.codebook = <const float*><const char*>codebook
    return codebook


cdef void find_range(Operand* operand, const Format* format) noexcept nogil:
    operand.integral, operand.exponent = format.kind != kFloat, 0
    if operand.integral:
        operand.lowest, operand.highest = format.lowest, format.highest
        return
    cdef int64_t one = <int64_t>1 << format.mantissa_bits
    cdef int binade = format.max_code >> format.mantissa_bits
    operand.exponent = 1 - format.bias - format.mantissa_bits
    operand.integral = format.specials == kFinite and abs(operand.exponent) <= EXPONENT_LIMIT
    operand.highest = ldexp(one + format.max_code % one, binade - 1) if binade else format.max_code
    operand.lowest = -operand.highest if format.is_signed else 0


cdef void set_compute_type(Operand* operand, ComputeType compute, bint is_large) noexcept nogil:
    """Chooses the operand's readers. `is_large` says whether a lookup table is worth building."""
    cdef bint is_grouped = group_size(compute) > 1
    cdef const Format* values = format_of(kF32 if is_grouped or operand.is_affine else compute)
    cdef int64_t mn_stride = llabs(operand.codes.strides[MN_AXIS])
    cdef int64_t k_stride = llabs(operand.codes.strides[K_AXIS])
    operand.run_axis = MN_AXIS if mn_stride and not 0 < k_stride <= mn_stride else K_AXIS
    operand.compute, operand.integers.scale = compute, 1
    operand.scaled_in = kF64 if compute == kF64 and not operand.is_affine else kF32
    if is_grouped:
        operand.integers.scale = ldexp(1, -operand.exponent)
    plan_plane(&operand.codes, values)
    plan_plane(&operand.scales, values)
    plan_plane(&operand.super_scales, values)
    plan_plane(&operand.zeros, values)
    plan_plane(&operand.super_offsets, values)
    if operand.codebook:
        fill_table(operand, operand.codebook)
    operand.reader = operand.value_reader = NO_READER
    if not operand.codes.conversion.length:
        operand.reader = compute
    elif values == format_of(kF32):
        operand.value_reader = float32_reader(operand, is_large)
        if compute != kF64:
            operand.reader = integer_reader(operand) if is_grouped else operand.value_reader


cdef int float32_reader(Operand* operand, bint is_large) noexcept nogil:
    cdef const Format* format = operand.codes.format
    if format.bits == 4 and operand.codebook:
        return kNibbleReader if are_finite_bfloat16(operand.codebook) else kCodebookReader
    if format.bits == 4 and format.fits_32 and is_large and tabulate_format(operand):
        return kNibbleReader
    if format.bits > 16 or not format.fits_32:
        return NO_READER
    if format.kind == kInteger and format.bits < 8:
        return kIntegerCodes
    if format.kind == kInteger:
        return kByteReader if format.bits == 8 else kShortReader
    return reader_of_floats(format) if format.kind == kFloat else NO_READER


cdef int reader_of_floats(const Format* format) noexcept nogil:
    cdef int exponent_bits = format.exponent_bits
    if not format.has_zero:
        return kPowerReader
    if format.is_signed and format.bits == 16 and format.specials == kIeee:
        if exponent_bits == 8 and format.bias == 127:
            return kBfloat16Reader
        if exponent_bits == 5 and format.bias == 15:
            return kFloat16Reader
    if format.bits > 8 or exponent_bits > 5 or not 0 <= format.bias <= LARGEST_HALF_BIAS:
        return kWideCodes if format.bias >= 0 else NO_READER
    # The rest are decoded through float16, whose top exponent means infinity or NaN.
    if exponent_bits == 5 and format.specials != kIeee:
        return kHalvedCodes
    if format.is_signed and format.bits == 8 and (exponent_bits == 5 or format.specials != kIeee):
        return kFloat8Reader
    return kFiniteCodes if format.specials == kFinite else kSpecialCodes


cdef int integer_reader(const Operand* operand) noexcept nogil:
    cdef bint is_int16x2 = operand.compute == kInt16x2
    if operand.value_reader == kByteReader:
        return kByteToInt16x2 if is_int16x2 else kByteToInt8x4
    if operand.value_reader == kNibbleReader and operand.highest < 128:
        return kNibbleToInt16x2 if is_int16x2 else kNibbleToInt8x4
    if is_int16x2 and operand.value_reader == kIntegerCodes:
        return kCodesToInt16x2
    return kShortToInt16x2 if is_int16x2 and operand.value_reader == kShortReader else NO_READER


cdef inline void plan_plane(Plane* plane, const Format* values) noexcept nogil:
    if plane.data:
        plan_conversion(&plane.conversion, plane.format, values, kNearestEven, kNative)


cdef bint are_finite_bfloat16(const float* values) noexcept nogil:
    cdef uint32_t bits
    cdef int code
    for code in range(16):
        memcpy(&bits, &values[code], 4)
        if bits & 0xffff or values[code] - values[code] != 0:
            return False
    return True


cdef void fill_table(Operand* operand, const float* values) noexcept nogil:
    cdef int code, part
    memcpy(operand.table.values, values, sizeof(operand.table.values))
    for code in range(16):
        for part in range(4):
            operand.table.bytes[part][code] = (<const uint8_t*>values)[4 * code + part]


cdef bint tabulate_format(Operand* operand) noexcept nogil:
    """Fills the table of a 4-bit format. False if a value is not a finite bfloat16."""
    cdef uint8_t codes[kBlock]
    cdef float values[kBlock]
    cdef int code
    for code in range(kBlock):
        codes[code] = code & 15
    convert(&operand.codes.conversion, codes, values, kBlock, NULL)
    if not are_finite_bfloat16(values):
        return False
    fill_table(operand, values)
    for code in range(16 if group_size(operand.compute) > 1 else 0):
        operand.table.integers[code] = <int8_t><int>(values[code] * operand.integers.scale)
    return True
