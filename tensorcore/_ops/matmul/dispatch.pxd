from tensorcore._backend.plans.matmul cimport MatmulOperand
from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device

cdef MatmulOperand new_operand(object source, Device device)
cdef Array run_matmul(
    MatmulOperand a, MatmulOperand b, int batch_axes, object dtype, object precision,
    object allow_tf32, object out,
)
