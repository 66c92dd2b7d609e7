"""The elementwise kernels, which the tile loop runs on all but the smallest arrays."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from tensorcore._core.array cimport Array, count
from tensorcore._cpu.runtime cimport ISA, Isa, TileKernel, run_briefly
from tensorcore._cpu.tiles cimport MAX_INPUTS
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kFloat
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


cdef struct SmallCall:
    TileKernel kernel
    const Format* format
    int64_t size
    const void* inputs[MAX_INPUTS]
    uint64_t values[MAX_INPUTS][SMALL]


cdef void call_kernel(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef SmallCall* call = <SmallCall*>context
    call.kernel(call.inputs, call.values[0], call.size, 0, call.format)


cdef void run_small(TileKernel kernel, Array out, tuple inputs) noexcept:
    """For packed arrays of one shape and at most SMALL values, which the kernel takes as stored."""
    cdef SmallCall call
    cdef Array array
    cdef int i
    call.kernel, call.size = kernel, count(&out.dims)
    for i in range(len(inputs)):
        array = <Array>inputs[i]
        call.format, call.inputs[i] = &array.dtype.format, call.values[i]
        first = array.storage.data + array.offset // 8
        memcpy(call.values[i], first, call.size * array.dtype.bits // 8)
    run_briefly(call_kernel, &call)
    memcpy(out.storage.data, call.values[0], out.storage.nbytes)
