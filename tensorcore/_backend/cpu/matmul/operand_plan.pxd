from tensorcore._backend.cpu.matmul.operands cimport ComputeType, Operand
from tensorcore._core.array cimport Array

cdef void start_operand(Operand* operand, Array codes, const int* axes, int batch_axes) noexcept
cdef bytes set_scales(
    Operand* operand, object view, double tensor_scale, const int* axes, int batch_axes
)
cdef void set_compute_type(Operand* operand, ComputeType compute, bint is_large) noexcept nogil
