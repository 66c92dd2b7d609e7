from tensorcore._core.counters cimport RandomBits
from tensorcore._dtypes.format cimport Overflow, Rounding, kNative, kNearestEven


# How values are rounded to their destination's format.
cdef struct CastMode:
    Rounding rounding
    Overflow overflow
    RandomBits random_bits  # under kStochastic: a word for each value, by row-major index


cdef inline bint is_default(CastMode mode) noexcept:
    return mode.rounding == kNearestEven and mode.overflow == kNative
