from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType

cdef object cast(Array out, Array source, const CastMode* mode)
cdef object run_steps(tuple steps, Array out, list inputs, const CastMode* mode)
cdef bint run_small(Operation operation, Array out, tuple inputs) noexcept
cdef TileKernel kernel_of(Operation operation, DType compute, int* cost) noexcept
