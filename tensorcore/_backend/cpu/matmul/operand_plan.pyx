"""Describes an array as a product's factor, and chooses how its codes will be decoded."""

from libc.math cimport ldexp
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.cast.conversion cimport convert, plan_conversion
from tensorcore._backend.cpu.matmul.operands cimport (
    DEPTH, LINE, NO_AXIS, NO_READER, Carrier, Factor, Plane, format_of, kBfloat16Reader,
    kBytePairReader, kByteQuadReader, kByteReader, kF32, kFiniteCodes, kFloat8Reader,
    kFloat16Reader, kHalvedCodes, kIntegerCodes, kNibblePairReader, kNibbleQuadReader,
    kNibbleReader, kPairCodes, kPairs, kPowerReader, kShortPairReader, kShortReader, kSpecialCodes,
    kWideCodes, word_values,
)
from tensorcore._backend.cpu.runtime cimport kBlock
from tensorcore._dtypes.format cimport (
    Format, kFinite, kFloat, kIeee, kInteger, kNative, kNearestEven,
)

cdef enum:
    # Two exponents within this leave integer sums, once scaled, in float32's normal range.
    EXPONENT_LIMIT = 30
    LARGEST_HALF_BIAS = 31  # it is applied to the sums, which must stay in range until then


cdef inline int64_t stride_of(Array array, int axis) noexcept:
    return array.strides[axis] if axis != NO_AXIS and array.dims.sizes[axis] > 1 else 0


cdef void start_plane(Plane* plane, Array array, const int* axes, int batch_axes) noexcept:
    """`axes` gives the array's axis for each of the product's."""
    cdef int axis
    plane.data, plane.end, plane.offset = array.storage.data, 8 * array.storage.nbytes, array.offset
    plane.format = &array.dtype.real.format
    for axis in range(batch_axes):
        plane.strides[axis] = stride_of(array, axes[axis])
    plane.strides[LINE] = stride_of(array, axes[LINE])
    plane.strides[DEPTH] = stride_of(array, axes[DEPTH])


cdef void start_factor(Factor* factor, Array codes, const int* axes, int batch_axes) noexcept:
    """A factor without scales. Of complex codes it has the real parts."""
    start_plane(&factor.codes, codes, axes, batch_axes)
    factor.scales.data = factor.zeros.data = NULL
    factor.blocked_axis, factor.block, factor.tensor_scale = NO_AXIS, 1, 1
    factor.integers.offset = 0
    find_range(factor, factor.codes.format)


cdef void find_range(Factor* factor, const Format* format) noexcept nogil:
    factor.integral, factor.exponent = format.kind != kFloat, 0
    if factor.integral:
        factor.lowest, factor.highest = format.lowest, format.highest
        return
    cdef int64_t one = <int64_t>1 << format.mantissa_bits
    cdef int binade = format.max_code >> format.mantissa_bits
    factor.exponent = 1 - format.bias - format.mantissa_bits
    factor.integral = format.specials == kFinite and abs(factor.exponent) <= EXPONENT_LIMIT
    factor.highest = ldexp(one + format.max_code % one, binade - 1) if binade else format.max_code
    factor.lowest = -factor.highest if format.is_signed else 0


cdef void choose_carrier(Factor* factor, Carrier carrier, bint is_large) noexcept nogil:
    """Makes the factor ready to read. `is_large` says whether a table would pay."""
    cdef const Format* values = format_of(kF32 if word_values(carrier) > 1 else carrier)
    cdef int64_t line = llabs(factor.codes.strides[LINE])
    cdef int64_t depth = llabs(factor.codes.strides[DEPTH])
    factor.run_axis = LINE if line and (line < depth or not depth) else DEPTH
    factor.carrier, factor.integers.scale = carrier, 1
    if word_values(carrier) > 1:
        factor.integers.scale = ldexp(1, -factor.exponent)
    plan_plane(&factor.codes, values)
    plan_plane(&factor.scales, values)
    plan_plane(&factor.zeros, values)
    factor.reader = factor.value_reader = NO_READER
    if not factor.codes.conversion.length:
        factor.reader = carrier
    elif values == format_of(kF32):
        factor.value_reader = float32_reader(factor, is_large)
        factor.reader = integer_reader(factor) if word_values(carrier) > 1 else factor.value_reader


cdef int float32_reader(Factor* factor, bint is_large) noexcept nogil:
    cdef const Format* format = factor.codes.format
    if format.bits == 4 and format.fits_32 and is_large and fill_table(factor):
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
    # The rest go by way of float16, whose top exponent means what only IEEE's does.
    if exponent_bits == 5 and format.specials != kIeee:
        return kHalvedCodes
    if format.is_signed and format.bits == 8 and (exponent_bits == 5 or format.specials != kIeee):
        return kFloat8Reader
    return kFiniteCodes if format.specials == kFinite else kSpecialCodes


cdef int integer_reader(const Factor* factor) noexcept nogil:
    cdef bint in_pairs = factor.carrier == kPairs
    if factor.value_reader == kByteReader:
        return kBytePairReader if in_pairs else kByteQuadReader
    if factor.value_reader == kNibbleReader and factor.highest < 128:
        return kNibblePairReader if in_pairs else kNibbleQuadReader
    if in_pairs and factor.value_reader == kIntegerCodes:
        return kPairCodes
    return kShortPairReader if in_pairs and factor.value_reader == kShortReader else NO_READER


cdef inline void plan_plane(Plane* plane, const Format* values) noexcept nogil:
    if plane.data:
        plan_conversion(&plane.conversion, plane.format, values, kNearestEven, kNative)


cdef bint fill_table(Factor* factor) noexcept nogil:
    """False if a value is not a finite bfloat16."""
    cdef uint8_t codes[kBlock]
    cdef float values[kBlock]
    cdef uint32_t bits
    cdef int code
    for code in range(kBlock):
        codes[code] = code & 15
    convert(&factor.codes.conversion, codes, values, kBlock, NULL)
    for code in range(16):
        memcpy(&bits, &values[code], 4)
        if bits & 0xffff or values[code] - values[code] != 0:
            return False
        factor.table.low[code], factor.table.high[code] = bits >> 16 & 0xff, bits >> 24
        if word_values(factor.carrier) > 1:
            factor.table.integers[code] = <int8_t><int>(values[code] * factor.integers.scale)
    return True
