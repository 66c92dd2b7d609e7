from libc.stdint cimport int64_t

from tensorcore._cpu.factors cimport Matrix, Region, Rows
from tensorcore._cpu.product cimport Product, Scratch

cdef int64_t line_multiple(const Product* product, int factor) noexcept nogil
cdef void measure_blocked(
    const Product* product, const int64_t* lines, int64_t* sizes
) noexcept nogil
cdef void multiply_blocked(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
