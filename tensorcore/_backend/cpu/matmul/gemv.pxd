from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Matrix, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Problem, Scratch

cdef enum:
    SMALL_VALUES = 4096  # the most of either factor, or of the sums, in one call
    PAIRED_LINES = 1024  # the most in a tile


cdef void gemv_scratch_sizes(const Problem* problem, const int64_t* mn_size, int64_t* sizes) noexcept nogil
cdef void gemv_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
cdef void vecdot_tile(
    const Problem* problem, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil
cdef void small_matmuls(
    const Problem* problem, const void* lhs, const void* rhs, void* sums, int64_t count,
    int64_t rows,
) noexcept nogil
