from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Operand, Matrix, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Problem, Scratch

cdef bint has_byte_dot() noexcept nogil
cdef int int8x4_offset(const Operand* lhs) noexcept nogil
cdef int64_t line_multiple(const Problem* problem, int operand) noexcept nogil
cdef void gemm_scratch_sizes(
    const Problem* problem, const int64_t* mn_size, int64_t* sizes
) noexcept nogil
cdef void gemm_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
