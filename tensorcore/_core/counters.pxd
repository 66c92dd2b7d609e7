from libc.stdint cimport int64_t, uint64_t


cdef extern from "shared/random_bits.h" namespace "tc" nogil:
    enum:
        kRandomBitsGroup

    struct RandomBits:
        uint64_t key
        uint64_t first
        uint64_t domain


# Each purpose has a counter of its own, so that stochastic rounding never shifts a seeded sample.
cdef enum:
    SAMPLING
    ROUNDING_BITS


cdef class Counters:
    cdef uint64_t key
    cdef uint64_t next[2]  # by purpose
    cdef bint seeded
    cdef uint64_t forks_seen

    cdef RandomBits reserve(self, int purpose, int64_t words) except *
