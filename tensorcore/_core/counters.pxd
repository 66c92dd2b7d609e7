from libc.stdint cimport int64_t, uint64_t


cdef extern from "shared/noise.h" namespace "tc" nogil:
    enum:
        kNoiseGroup

    struct Noise:
        uint64_t key
        uint64_t first
        uint64_t domain


# Each purpose has a counter of its own, so that stochastic rounding never shifts a seeded sample.
cdef enum:
    SAMPLING
    ROUNDING_NOISE


cdef class Counters:
    cdef uint64_t key
    cdef uint64_t next[2]  # by purpose
    cdef bint seeded
    cdef uint64_t forks_seen

    cdef Noise reserve(self, int purpose, int64_t words) except *
