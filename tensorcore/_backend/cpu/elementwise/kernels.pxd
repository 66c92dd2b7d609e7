from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._dtypes.descriptor cimport DType


cdef extern from "kernels/elementwise/ops/table.h" namespace "tc" nogil:
    struct OpKernels:
        const char* name
        int arity
        int cost
        bint predicate
        TileKernel by_domain[12]
        TileKernel on_small_floats
        int most_mantissa_bits


cdef const OpKernels* find_op(str name) except NULL
cdef TileKernel kernel_for(const OpKernels* op, DType dtype) noexcept
cdef int cost_of(const OpKernels* op, DType dtype) noexcept
cdef TileKernel where_kernel(DType dtype) noexcept
cdef bint is_small(const OpKernels* op, Array array) noexcept
cdef void run_small(TileKernel kernel, Array out, tuple inputs) noexcept
