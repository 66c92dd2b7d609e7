# kernels: elementwise/ops
"""The elementwise kernels, which the tile loop runs on all but the smallest arrays."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._core.array cimport Array, count
from tensorcore._backend.cpu.cast.conversion cimport is_scaled_half
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, kBlock, run_briefly
from tensorcore._backend.cpu.elementwise.tiles cimport MAX_INPUTS, THREADS_FROM
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kFloat
from tensorcore._dtypes.registry cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64


cdef extern from "kernels/elementwise/ops/table.h" namespace "tc" nogil:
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
    if is_scaled_half(&dtype.format) and dtype.format.mantissa_bits <= op.most_mantissa_bits:
        return op.on_small_floats
    return NULL


cdef int cost_of(const OpKernels* op, DType dtype) noexcept:
    """A kernel on small floats also decodes and encodes them."""
    return op.cost + 2 * is_scaled_half(&dtype.format)


cdef TileKernel where_kernel(DType dtype) noexcept:
    return kernels.where[size_index(dtype.bits)]


cdef struct SmallCall:
    TileKernel kernel
    const Format* format
    int64_t size
    int arity
    const uint8_t* inputs[MAX_INPUTS]
    uint8_t* result
    int result_bytes  # of one value


cdef void call_kernel(void* context, int64_t chunk, int worker) noexcept nogil:
    """Kernels work on whole blocks, so the last, partial one goes through copies."""
    cdef SmallCall* call = <SmallCall*>context
    cdef uint64_t copies[MAX_INPUTS][kBlock]
    cdef int64_t rest = call.size % kBlock, whole = call.size - rest
    cdef int i, input_bytes = call.format.bits // 8
    if whole:
        call.kernel(<const void**>call.inputs, call.result, whole, 0, call.format)
    if rest:
        for i in range(call.arity):
            memcpy(copies[i], call.inputs[i] + whole * input_bytes, rest * input_bytes)
            call.inputs[i] = <uint8_t*>copies[i]
        call.kernel(<const void**>call.inputs, copies[0], rest, 0, call.format)
        memcpy(call.result + whole * call.result_bytes, copies[0], rest * call.result_bytes)


cdef bint is_small(const OpKernels* op, Array array) noexcept:
    """Whether the tile loop would take it as one chunk."""
    return count(&array.dims) < THREADS_FROM // cost_of(op, array.dtype)


cdef void run_small(TileKernel kernel, Array out, tuple inputs) noexcept:
    """For small, packed arrays of one shape, whose whole bytes the kernel takes as stored."""
    cdef SmallCall call
    cdef Array array
    cdef int i
    call.kernel, call.size, call.arity = kernel, count(&out.dims), len(inputs)
    call.result, call.result_bytes = out.storage.data, out.dtype.bits // 8
    for i in range(call.arity):
        array = <Array>inputs[i]
        call.format, call.inputs[i] = &array.dtype.format, array.storage.data + array.offset // 8
    run_briefly(call_kernel, &call)
