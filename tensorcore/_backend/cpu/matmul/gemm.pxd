from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Factor, Matrix, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Product, Scratch

cdef bint has_byte_dot() noexcept nogil
cdef int quad_offset(const Factor* left) noexcept nogil
cdef int64_t line_multiple(const Product* product, int factor) noexcept nogil
cdef void measure_blocked(
    const Product* product, const int64_t* lines, int64_t* sizes
) noexcept nogil
cdef void multiply_blocked(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
