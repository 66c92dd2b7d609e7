from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array


# The values of an array of real scalars that a list of offsets picks along some adjacent axes.
cdef struct Picks:
    int first_axis
    int axes
    const int64_t* offsets  # bits
    int64_t count


cdef bint find_offsets(
    Array offsets, Array earlier, Array indices, int64_t length, int64_t stride, int threads
) except -1
cdef int move_picks(
    Array array, const Picks* picks, Array dense, bint writing, int threads
) except -1
