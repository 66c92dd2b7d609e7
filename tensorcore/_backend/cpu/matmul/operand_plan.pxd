from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.matmul.operands cimport Carrier, Factor, Plane

cdef void start_plane(Plane* plane, Array array, const int* axes, int batch_axes) noexcept
cdef void start_factor(Factor* factor, Array codes, const int* axes, int batch_axes) noexcept
cdef void choose_carrier(Factor* factor, Carrier carrier, bint is_large) noexcept nogil
