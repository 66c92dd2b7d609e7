from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Matrix, Operand
from tensorcore._backend.cpu.matmul.quantized.kernels cimport QuantizedMatrix

cdef int block_shift_of(int64_t block, int64_t k_size) noexcept nogil
cdef double describe_matrix(
    QuantizedMatrix* matrix, const Operand* operand, int64_t k_size
) noexcept nogil
cdef void set_positions(QuantizedMatrix* to, const Matrix* matrix) noexcept nogil
