# kernels: elementwise/ops
# cython: boundscheck=False, wraparound=False
"""Chooses the kernel of an elementwise operation, and gives it to the tile loop."""

from libc.math cimport floor, frexp, isinf, ldexp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._backend.cast_mode cimport CastMode, is_default
from tensorcore._backend.cpu.cast.conversion cimport is_scaled_half
from tensorcore._backend.cpu.elementwise.tiles cimport (
    MAX_INPUTS, THREADS_FROM, TileJob, add_input, run_or_report, start_job,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, kBlock, run_briefly
from tensorcore._backend.plans.elementwise cimport WHERE, Operation, Step, domain_of
from tensorcore._core.array cimport Array, count
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kFloat
from tensorcore._dtypes.registry cimport BOOL, FLOAT64


cdef extern from "kernels/elementwise/ops/table.h" namespace "tc" nogil:
    struct OpKernels:
        int cost, most_mantissa_bits
        TileKernel by_domain[12]
        TileKernel on_small_floats

    struct ElementwiseKernels:
        const OpKernels* ops
        TileKernel where[4]

    const ElementwiseKernels* elementwise_kernels(Isa isa)


cdef const ElementwiseKernels* kernels = elementwise_kernels(ISA)


cdef inline TileKernel kernel_for(const OpKernels* op, DType dtype) noexcept:
    """The kernel that reads a scalar format as it is stored, or NULL."""
    cdef int domain = domain_of(dtype)
    if domain >= 0:
        return op.by_domain[domain]
    if is_scaled_half(&dtype.format) and dtype.format.mantissa_bits <= op.most_mantissa_bits:
        return op.on_small_floats
    return NULL


cdef inline int cost_of(const OpKernels* op, DType dtype) noexcept:
    """A kernel on small floats also decodes and encodes them."""
    return op.cost + 2 * is_scaled_half(&dtype.format)


cdef TileKernel kernel_of(Operation operation, DType compute, int* cost) noexcept:
    """The kernel for values of a compute type. Adds its relative cost to `cost`."""
    if operation is WHERE:
        cost[0] += 1
        return kernels.where[(compute.bits > 8) + (compute.bits > 16) + (compute.bits > 32)]
    cost[0] += kernels.ops[operation.index].cost
    return kernel_for(&kernels.ops[operation.index], compute)


cdef bint holds_exactly(DType dtype, double number) noexcept:
    """Whether the number is zero or a normal value of a float format."""
    cdef int exponent
    cdef double significand = ldexp(frexp(number, &exponent), dtype.format.mantissa_bits + 1)
    if significand != floor(significand) or isinf(number):
        return False
    return -dtype.format.bias < exponent - 1 <= dtype.format.max_exponent


cdef bint can_fuse_casts(const OpKernels* op, Step step, Array out, list inputs) noexcept:
    """Whether one kernel can decode the inputs, compute, and encode a float of under 32 bits.

    Each input must have the output's format, or be a number that a 16-bit output holds exactly.
    With fewer bits and a number, the tile loop's lookup table is faster.
    """
    cdef Array array
    if step.dtype.scalar is not out.dtype or out.dtype.format.kind != kFloat or out.dtype.bits > 16:
        return False
    for array in inputs:
        # A float64 here is a Python number, since a float64 tensor would have promoted the step.
        if array.dtype is FLOAT64 and out.dtype.bits == 16:
            if not holds_exactly(out.dtype, (<double*>array.storage.data)[0]):
                return False
        elif array.dtype is not out.dtype:
            return False
    return kernel_for(op, out.dtype) != NULL


cdef object cast(Array out, Array source, const CastMode* mode):
    cdef TileJob job
    start_job(&job, out, source.dtype, mode)
    add_input(&job, source, source.dtype)
    return run_or_report(&job, out)


cdef object run_steps(tuple steps, Array out, list inputs, const CastMode* mode):
    cdef Step step
    (step,) = steps
    cdef DType dtype = step.compute_type
    cdef const OpKernels* op
    cdef TileJob job
    if step.operation is WHERE:
        start_job(&job, out, dtype, mode)
        job.cost = 0
        job.kernel = kernel_of(WHERE, dtype, &job.cost)
    else:
        op = &kernels.ops[step.operation.index]
        if is_default(mode[0]) and can_fuse_casts(op, step, out, inputs):
            dtype = out.dtype
        start_job(&job, out, BOOL if step.operation.is_predicate else dtype, mode)
        job.kernel, job.cost = kernel_for(op, dtype), cost_of(op, dtype)
        job.parameters = &step.dtype.format
    for array in inputs:
        is_condition = step.operation is WHERE and job.operands == 1
        add_input(&job, <Array>array, BOOL if is_condition else dtype)
    return run_or_report(&job, out)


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


cdef bint run_small(Operation operation, Array out, tuple inputs) noexcept:
    """Calls the kernel directly, if the tile loop would have one chunk and nothing to convert."""
    cdef const OpKernels* op = &kernels.ops[operation.index]
    cdef DType dtype = (<Array>inputs[0]).dtype
    cdef SmallCall call
    cdef int i
    call.kernel, call.size, call.arity = kernel_for(op, dtype), count(&out.dims), len(inputs)
    if call.kernel == NULL or dtype.bits & 7 or call.size * cost_of(op, dtype) >= THREADS_FROM:
        return False
    call.format = &dtype.format
    call.result, call.result_bytes = out.storage.data, out.dtype.bits // 8
    for i in range(call.arity):
        call.inputs[i] = (<Array>inputs[i]).storage.data + (<Array>inputs[i]).offset // 8
    run_briefly(call_kernel, &call)
    return True
