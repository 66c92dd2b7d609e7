from libc.stdint cimport int64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cuda.runtime.context cimport Context


cdef class Variation:
    cdef tuple numbers
    cdef int first_array
    cdef int64_t length


cdef bint can_replay(list arrays, object device, const CastMode* mode) except -1
cdef int replay(
    Context place, object planner, tuple settings, list arrays, const CastMode* mode,
    Variation variation=*,
) except -1
