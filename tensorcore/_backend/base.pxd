from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._dtypes.format cimport Overflow, Rounding


# How values are rounded to their destination's format.
cdef struct CastMode:
    Rounding rounding
    Overflow overflow
    RandomBits random_bits  # under kStochastic: a word for each value, by row-major index


cdef class Backend:
    cdef readonly Device device

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device)
