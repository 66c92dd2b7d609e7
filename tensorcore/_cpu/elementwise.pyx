"""Finds the elementwise kernels that the tile loop runs."""

from tensorcore._cpu.runtime cimport ISA, Isa, TileKernel
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat
from tensorcore._dtypes.registry cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64


cdef extern from "kernels/elementwise/table.h" namespace "tc" nogil:
    enum:
        kF32
        kF64
        kBf16
        kF16

    struct ElementwiseKernels:
        const OpKernels* ops
        TileKernel where[4]

    const ElementwiseKernels* elementwise_kernels(Isa isa)


cdef const ElementwiseKernels* kernels = elementwise_kernels(ISA)


cdef const OpKernels* find_op(str name) except NULL:
    cdef const OpKernels* op = kernels.ops
    cdef bytes wanted = name.encode()
    while op.name != NULL:
        if op.name == wanted:
            return op
        op += 1
    raise LookupError(f"no kernel is called {name}")


cdef inline int size_index(int bits) noexcept:
    return (bits > 8) + (bits > 16) + (bits > 32)


cdef TileKernel kernel_for(const OpKernels* op, DType dtype) noexcept:
    """The kernel that reads a scalar format as it is stored, or NULL."""
    if dtype.format.kind < kFloat and dtype.bits >= 8:
        return op.by_domain[2 * size_index(dtype.bits) + dtype.format.is_signed]
    if dtype is FLOAT32 or dtype is FLOAT64:
        return op.by_domain[<int>kF32 if dtype is FLOAT32 else <int>kF64]
    if dtype is BFLOAT16 or dtype is FLOAT16:
        return op.by_domain[<int>kBf16 if dtype is BFLOAT16 else <int>kF16]
    return <TileKernel>NULL


cdef TileKernel where_kernel(DType dtype) noexcept:
    return kernels.where[size_index(dtype.bits)]
