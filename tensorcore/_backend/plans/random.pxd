from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.counters cimport RandomBits


cdef extern from "shared/range_parameters.h" namespace "tc" nogil:
    struct IntegerRange:
        uint64_t first, step

    struct RealRange:
        double first, span, steps, scale
        int64_t end_index
        double end


# What `Backend.sample` needs besides the distribution and its parameters.
cdef struct SamplePlan:
    bint wide  # whether a value takes 64 random bits, not 32
    RandomBits random_bits
    uint64_t lowest, highest  # for integers: the range that the bounds must keep to
    uint64_t excluded  # for integers: 1 if the upper bound is left out
