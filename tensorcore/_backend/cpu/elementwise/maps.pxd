from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._core.array cimport Array

cdef object cast(Array out, Array source, const CastMode* mode)
cdef object run_steps(tuple steps, Array out, list inputs, const CastMode* mode)
cdef bint run_small(Operation operation, Array out, tuple inputs) noexcept
