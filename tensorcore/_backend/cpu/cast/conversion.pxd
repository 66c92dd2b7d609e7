from libc.stdint cimport int64_t, uint8_t, uint32_t

from tensorcore._dtypes.format cimport Codec, Format, Overflow, Rounding, kFloat, kIeee


cdef extern from "kernels/cast/table.h" namespace "tc" nogil:
    ctypedef void (*Step)(
        const Codec* codec, const void* source, void* to, int64_t n, const uint32_t* random_bits
    ) noexcept nogil


cdef enum:
    TILE = 1024  # values; a few tiles fit the first-level cache
    MAX_STEPS = 6


# Room for a tile of the widest values. The odd size keeps neighbours from sharing cache sets.
cdef extern from *:
    """
    struct alignas(64) TileBuffer { unsigned char bytes[8 * 1024 + 320]; };
    """
    struct TileBuffer:
        uint8_t bytes[1]


# Between two real scalar formats, each in its container: the smallest of 1, 2, 4 or 8 bytes.
cdef struct Conversion:
    int length  # 0 where the codes stay as they are
    int decoding  # how many of the steps take `source`; the rest take `target`
    Step steps[MAX_STEPS]
    Codec source
    Codec target
    bint needs_random_bits


cdef void plan_conversion(
    Conversion* plan, const Format* source, const Format* target, Rounding rounding,
    Overflow overflow,
) noexcept nogil
cdef void convert(
    const Conversion* plan, const void* source, void* to, int64_t n, const uint32_t* random_bits
) noexcept nogil


cdef inline int container_bytes(int bits) noexcept nogil:
    return 1 if bits <= 8 else 2 if bits <= 16 else bits >> 3


cdef inline bint is_scaled_half(const Format* format) noexcept nogil:
    """Whether this is a float of 8 bits or fewer whose fields can be moved into a float16."""
    return (
        format.kind == kFloat
        and format.bits <= 8
        and format.is_signed
        and format.exponent_bits < 5 + (format.specials == kIeee)
        and format.fits_32
        and format.bias > -100
    )
