from tensorcore._cpu.runtime cimport TileKernel
from tensorcore._dtypes.descriptor cimport DType


cdef extern from "kernels/elementwise/table.h" namespace "tc" nogil:
    struct OpKernels:
        const char* name
        int arity
        int cost
        bint predicate
        TileKernel by_domain[12]


cdef const OpKernels* find_op(str name) except NULL
cdef TileKernel kernel_for(const OpKernels* op, DType dtype) noexcept
cdef TileKernel where_kernel(DType dtype) noexcept
