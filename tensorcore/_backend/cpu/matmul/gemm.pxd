from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Matrix, Operand, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Problem, Scratch, TaskSize

cdef bint has_byte_dot() noexcept nogil
cdef int int8x4_offset(const Operand* lhs) noexcept nogil
cdef TaskSize gemm_task_size(const Problem* problem, int shrink) noexcept nogil
cdef void gemm_scratch_sizes(
    const Problem* problem, const int64_t* mn_size, int64_t* sizes
) noexcept nogil
cdef void gemm_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
