from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Matrix, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Product, Scratch

cdef enum:
    SMALL_VALUES = 4096  # the most of either factor, or of the sums, in one call
    PAIRED_LINES = 1024  # the most in a tile


cdef void measure_thin(const Product* product, const int64_t* lines, int64_t* sizes) noexcept nogil
cdef void multiply_thin(
    const Product* product, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
cdef void multiply_paired(
    const Product* product, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil
cdef void multiply_small(
    const Product* product, const void* left, const void* right, void* sums, int64_t count,
    int64_t rows,
) noexcept nogil
