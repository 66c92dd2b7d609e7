# kernels: cast
"""Plans a conversion as a short chain of vector steps, which between them round once.

A source is decoded exactly into a compute type: int32, int64, uint64, float32 or float64. That is
encoded into the target. A float64 that must pass through float32 on the way is rounded to odd.
"""

from libc.stdint cimport int64_t, uint32_t

from tensorcore._backend.cpu.runtime cimport ISA, Isa
from tensorcore._dtypes.fitting cimport always_fits, same_values
from tensorcore._dtypes.format cimport (
    Format, Overflow, Rounding, kBool, kFloat, kIeee, kInteger, kNative, kNearestEven, kRaise,
    kSaturate, kStochastic,
)


cdef extern from "kernels/cast/table.h" namespace "tc" nogil:
    struct ConversionKernels:
        Step extend_byte
        Step wrap_byte
        Step integer_to_i32[2]
        Step integer_to_f32[2]
        Step i32_to_i64
        Step u32_to_i64
        Step float_to_f32[2]
        Step float_to_f64
        Step bfloat16_to_f32
        Step float16_to_f32
        Step small_float_to_f32
        Step f32_to_float16
        Step i32_to_f32
        Step i32_to_f64
        Step i64_to_f64[2]
        Step f32_to_f64
        Step f64_to_f32
        Step f64_to_f32_odd
        Step f32_to_bfloat16
        Step f32_to_float_nearest[2]
        Step f32_to_float[2]
        Step bfloat16_to_small_float
        Step float16_to_small_float
        Step f64_to_float
        Step saturate_f32
        Step saturate_f64
        Step f32_to_integer[3]
        Step f64_to_integer[2]
        Step i32_to_integer[3]
        Step i64_to_integer[2][2]
        Step codes_to_i32[2]
        Step i32_to_codes[2]
        Step nonzero_32
        Step nonzero_64

    const ConversionKernels* conversion_kernels(Isa isa)


cdef const ConversionKernels* kernels = conversion_kernels(ISA)

cdef enum ComputeType:
    I32
    I64
    U64
    F32
    F64


cdef inline void add(Conversion* plan, Step step) noexcept nogil:
    plan.steps[plan.length] = step
    plan.length += 1


cdef inline bint is_ieee(const Format* format, int exponent_bits, int mantissa_bits) noexcept nogil:
    return (
        format.specials == kIeee
        and format.is_signed
        and format.exponent_bits == exponent_bits
        and format.mantissa_bits == mantissa_bits
        and format.bias == (1 << (exponent_bits - 1)) - 1
    )


cdef bint same_codes(const Format* a, const Format* b, Overflow overflow) noexcept nogil:
    if a.kind == b.kind == kInteger and overflow == kNative:
        return a.bits == b.bits
    return same_values(a, b) and not (
        overflow == kSaturate and a.kind == kFloat and a.specials == kIeee
    )


cdef ComputeType decode(Conversion* plan, const Format* format, ComputeType wanted) noexcept nogil:
    """`wanted` is the compute type to use for a short integer."""
    cdef int size = format.bits > 8
    if format.kind != kFloat:
        if format.bits == 64:
            return I64 if format.is_signed else U64
        if format.bits <= 16 and wanted == F32:
            add(plan, kernels.integer_to_f32[size])
            return F32
        if format.bits <= 16:
            add(plan, kernels.integer_to_i32[size])
        if format.fits_32:
            return I32
        add(plan, kernels.u32_to_i64)
        return I64
    if format.bits >= 32:
        return F32 if format.bits == 32 else F64
    if not format.fits_32:
        add(plan, kernels.codes_to_i32[size])
        add(plan, kernels.float_to_f64)
        return F64
    if is_ieee(format, 8, 7):
        add(plan, kernels.bfloat16_to_f32)
    elif kernels.float16_to_f32 and is_ieee(format, 5, 10):
        add(plan, kernels.float16_to_f32)
    elif kernels.small_float_to_f32 and is_scaled_half(format):
        add(plan, kernels.small_float_to_f32)
    else:
        add(plan, kernels.float_to_f32[size])
    return F32


cdef void narrow_codes(Conversion* plan, int bits) noexcept nogil:
    if bits <= 16:
        add(plan, kernels.i32_to_codes[bits > 8])


cdef void encode_integer(Conversion* plan, ComputeType compute, int bits) noexcept nogil:
    """`bits` is the width of what the last step gives."""
    cdef const Format* format = &plan.target.format
    cdef int size = (bits > 8) + (bits > 16)
    if format.fits_32 and compute == I32 and bits == 32 and format.is_signed:
        return
    if format.fits_32 and (compute == I32 or compute == F32):
        add(plan, kernels.i32_to_integer[size] if compute == I32 else kernels.f32_to_integer[size])
        return
    if compute == I32:
        add(plan, kernels.i32_to_i64)
    elif compute == F32:
        add(plan, kernels.f32_to_f64)
    if compute == F32 or compute == F64:
        add(plan, kernels.f64_to_integer[bits == 64])
    elif bits < 64 or plan.target.overflow != kNative:
        add(plan, kernels.i64_to_integer[compute == U64][bits == 64])
    narrow_codes(plan, bits)


cdef void encode_float(Conversion* plan, ComputeType compute, int bits) noexcept nogil:
    cdef const Format* format = &plan.target.format
    cdef Overflow overflow = plan.target.overflow
    cdef bint nearest = plan.target.rounding == kNearestEven and overflow != kRaise
    cdef bint in_32_bits = format.fits_32 and format.has_zero
    if compute == I32 and nearest and format.bits == 32:
        add(plan, kernels.i32_to_f32)
        return
    if compute == I32:
        add(plan, kernels.i32_to_f64)
    elif compute == I64 or compute == U64:
        add(plan, kernels.i64_to_f64[compute == U64])
    elif compute == F32 and not in_32_bits:
        add(plan, kernels.f32_to_f64)
    elif compute == F32 and format.bits < 32:
        encode_from_f32(plan, nearest, bits)
        return

    if format.bits == 64 or (format.bits == 32 and (compute == F32 or nearest)):
        if format.bits == 32 and compute != F32:
            add(plan, kernels.f64_to_f32)
        if overflow == kSaturate:
            add(plan, kernels.saturate_f32 if format.bits == 32 else kernels.saturate_f64)
    # Rounding to odd would leave stochastic rounding too few bits, and hides 2^128 and up.
    elif (
        in_32_bits
        and format.bits < 32
        and plan.target.rounding != kStochastic
        and overflow != kRaise
    ):
        add(plan, kernels.f64_to_f32_odd)
        encode_from_f32(plan, nearest, bits)
    else:
        add(plan, kernels.f64_to_float)
        narrow_codes(plan, bits)


cdef void encode_from_f32(Conversion* plan, bint nearest, int bits) noexcept nogil:
    cdef const Format* format = &plan.target.format
    cdef bint native = nearest and plan.target.overflow == kNative
    if native and is_ieee(format, 8, 7):
        add(plan, kernels.f32_to_bfloat16)
    elif native and kernels.f32_to_float16 and is_ieee(format, 5, 10):
        add(plan, kernels.f32_to_float16)
    elif nearest and format.max_exponent < 100 and format.max_code >> format.mantissa_bits:
        add(plan, kernels.f32_to_float_nearest[bits > 8])
    else:
        add(plan, kernels.f32_to_float[bits > 8])


cdef inline bint is_byte_integer(const Format* format) noexcept nogil:
    return format.kind == kInteger and format.bits <= 8


cdef void convert_in_bytes(Conversion* plan) noexcept nogil:
    """Between integers of 8 bits or fewer, wrapping."""
    cdef int source_bits = plan.source.format.bits, target_bits = plan.target.format.bits
    cdef bint extends = plan.source.format.is_signed and source_bits < target_bits
    if extends:
        add(plan, kernels.extend_byte)
    plan.decoding = plan.length
    if target_bits < (8 if extends else source_bits):
        add(plan, kernels.wrap_byte)


cdef bint encodes_in_16_bits(const Format* source, const Format* target) noexcept nogil:
    """Whether the target is a small float whose range lies within that of a 16-bit source."""
    if target.kind != kFloat or target.bits > 8 or not (target.is_signed and target.has_zero):
        return False
    if target.mantissa_bits > 5 or target.max_code >> target.mantissa_bits == 0:
        return False
    if source.kind != kFloat:
        return False
    if is_ieee(source, 8, 7):
        return 1 <= target.bias <= 100 and target.max_exponent <= 127
    return is_ieee(source, 5, 10) and target.bias <= 15 and target.max_exponent <= 15


cdef void plan_conversion(
    Conversion* plan, const Format* source, const Format* target, Rounding rounding,
    Overflow overflow,
) noexcept nogil:
    """Under kRaise the plan gives a byte per value, 1 for an overflow; or is empty if none can."""
    plan.length = plan.decoding = 0
    plan.needs_random_bits = False
    if always_fits(source, target) if overflow == kRaise else same_codes(source, target, overflow):
        return
    plan.source.format, plan.target.format = source[0], target[0]
    plan.target.rounding, plan.target.overflow = rounding, overflow

    if is_byte_integer(source) and is_byte_integer(target) and overflow == kNative:
        convert_in_bytes(plan)
        return
    cdef bint nearest = rounding == kNearestEven and overflow != kRaise
    if nearest and kernels.bfloat16_to_small_float and encodes_in_16_bits(source, target):
        if source.mantissa_bits == 7:
            add(plan, kernels.bfloat16_to_small_float)
        else:
            add(plan, kernels.float16_to_small_float)
        return

    cdef bint wants_f32 = target.kind == kFloat and target.fits_32
    cdef ComputeType compute = decode(plan, source, F32 if wants_f32 else I32)
    cdef int bits = 8 if overflow == kRaise else target.bits
    if target.kind == kBool:
        add(plan, kernels.nonzero_32 if compute == I32 or compute == F32 else kernels.nonzero_64)
    plan.decoding = plan.length
    if target.kind == kInteger:
        encode_integer(plan, compute, bits)
    elif target.kind == kFloat:
        encode_float(plan, compute, bits)
    elif compute != I32 and compute != F32:
        narrow_codes(plan, bits)
    plan.needs_random_bits = rounding == kStochastic and plan.length > plan.decoding and (
        target.kind == kFloat or source.kind == kFloat
    )


cdef void convert(
    const Conversion* plan, const void* source, void* to, int64_t n, const uint32_t* random_bits
) noexcept nogil:
    """Runs a plan of one step or more on whole blocks: at most a tile, if it has several steps."""
    cdef TileBuffer scratch[2]
    cdef void* result
    cdef int step
    for step in range(plan.length):
        result = to if step == plan.length - 1 else <void*>scratch[step & 1].bytes
        plan.steps[step](
            &plan.source if step < plan.decoding else &plan.target, source, result, n, random_bits
        )
        source = result
