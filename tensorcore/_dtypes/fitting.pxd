# What two real scalar formats say about a cast between them, on any device.

from tensorcore._dtypes.format cimport Format, kBool, kFloat


cdef inline bint same_values(const Format* a, const Format* b) noexcept nogil:
    """Whether each code means the same in both, whatever they are called."""
    return (
        a.kind == b.kind
        and a.bits == b.bits
        and a.is_signed == b.is_signed
        and a.mantissa_bits == b.mantissa_bits
        and a.bias == b.bias
        and a.specials == b.specials
        and a.has_zero == b.has_zero
    )


cdef inline bint always_fits(const Format* source, const Format* target) noexcept nogil:
    """True where overflow="raise" has nothing to look for."""
    if target.kind == kFloat and target.bits >= 32:
        return source.kind != kFloat or source.fits_32 or target.bits == 64
    return target.kind == kBool or same_values(source, target)
