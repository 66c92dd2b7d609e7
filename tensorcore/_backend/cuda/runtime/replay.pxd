from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cuda.runtime.context cimport Context


cdef bint can_replay(list arrays, object device, const CastMode* mode) except -1
cdef int replay(
    Context place, object planner, tuple settings, list arrays, const CastMode* mode
) except -1
