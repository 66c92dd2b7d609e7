"""Turns a `MatmulPlan` into the CPU's `Problem`, and runs it."""

from tensorcore._backend.cpu.matmul.driver cimport run_problem
from tensorcore._backend.cpu.matmul.epilogue cimport Store, start_store
from tensorcore._backend.cpu.matmul.operand_plan cimport set_scales, start_operand
from tensorcore._backend.cpu.matmul.operands cimport (
    K_AXIS, MN_AXIS, ComputeType, Operand, OperandRounding, format_of, kBfloat16, kBig,
    kBigAndSmall, kF32, kF64, kFiniteBig, kI32, kI64, kSmall, kTf32, kUnrounded,
)
from tensorcore._backend.cpu.matmul.plan cimport plan_problem
from tensorcore._backend.cpu.matmul.problem cimport Problem, Term
from tensorcore._backend.cpu.matmul.quantized.driver cimport RowQuantizer, run_quantized
from tensorcore._backend.cpu.runtime cimport CACHED_MEMORY, DIRECT_MEMORY
from tensorcore._backend.plans.matmul cimport MatmulOperand, MatmulPlan, RealTerm, length_of
from tensorcore._core.array cimport Allocator
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport ALLOCATOR, DIRECT, THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._core.views cimport split_lanes
from tensorcore._dtypes.format cimport Format, kFloat

from tensorcore._core.deferred import Deferred

cdef object row_schemes = Deferred("tensorcore._backend.cpu.matmul.quantized.row_schemes")


cdef bytes describe(Operand* operand, MatmulOperand x, int batch_axes):
    """The result must outlive the operand."""
    start_operand(operand, split_lanes(x.codes), x.axes, batch_axes)
    if x.view is not None:
        return set_scales(operand, x.view, x.tensor_scale, x.axes, batch_axes)
    return None


cdef void add_term(Problem* problem, RealTerm real, OperandRounding a, OperandRounding b) noexcept:
    cdef Term* term = &problem.terms[problem.term_count]
    term.offsets, term.negated = real.offsets, real.negated
    term.roundings[0], term.roundings[1] = a, b
    problem.term_count += 1


cdef int set_terms(Problem* problem, MatmulPlan plan) except -1:
    cdef RealTerm real
    problem.term_count = 0
    for real in plan.terms[:plan.term_count]:
        if plan.precision == "float32":
            add_term(problem, real, kUnrounded, kUnrounded)
        elif plan.precision == "tf32":
            add_term(problem, real, kTf32, kTf32)
        elif plan.precision == "bfloat16":
            add_term(problem, real, kBfloat16, kBfloat16)
        else:
            # tf32x3's three products in two passes: small * big + big * (big + small).
            add_term(problem, real, kSmall, kFiniteBig)
            add_term(problem, real, kBig, kBigAndSmall)
    return 0


cdef ComputeType compute_type_of(const Format* format) noexcept:
    if format.kind == kFloat:
        return kF64 if format.bits == 64 else kF32
    return kI64 if format.bits == 64 else kI32


cdef tuple start_problem(Problem* problem, MatmulPlan plan):
    """The result must outlive the problem."""
    cdef int axis
    problem.batch.ndim = plan.batch_axes
    for axis in range(plan.batch_axes):
        problem.batch.sizes[axis] = plan.out.dims.sizes[axis]
    problem.mn_size[0] = length_of(plan.lhs, MN_AXIS)
    problem.mn_size[1] = length_of(plan.rhs, MN_AXIS)
    problem.k_size = length_of(plan.lhs, K_AXIS) if plan.term_count else 0
    return (
        describe(&problem.operands[0], plan.lhs, plan.batch_axes),
        describe(&problem.operands[1], plan.rhs, plan.batch_axes),
    )


cdef inline const Allocator* allocator_of(Device device) except NULL:
    return &DIRECT_MEMORY if <int>setting(device, ALLOCATOR) == DIRECT else &CACHED_MEMORY


cdef bint sum_as_integers(
    Problem* problem, Store* store, MatmulPlan plan, const RowQuantizer* quantizer
) except -1:
    """Whether the integer kernels took a product of quantized operands."""
    cdef Device device = plan.out.storage.device
    problem.result = format_of(kF32)
    if &plan.accumulator.format != problem.result:
        return False
    start_store(store, problem, plan.out, &plan.cast_mode)
    return run_quantized(problem, quantizer, setting(device, THREADS), allocator_of(device))


def matmul(MatmulPlan plan not None):
    cdef Problem problem
    cdef Store store
    cdef Device device = plan.out.storage.device
    cdef bint are_quantized = plan.lhs.view is not None and plan.rhs.view is not None
    _codebooks = start_problem(&problem, plan)
    if not (are_quantized and sum_as_integers(&problem, &store, plan, NULL)):
        set_terms(&problem, plan)
        plan_problem(&problem, compute_type_of(&plan.accumulator.format))
        start_store(&store, &problem, plan.out, &plan.cast_mode)
        run_problem(&problem, setting(device, THREADS), allocator_of(device))
    return None if store.overflow_index < 0 else (store.overflow_index, store.overflowed)


cdef class _Quantizer:
    cdef RowQuantizer fields
    cdef bint is_usable
    cdef object scheme  # keeps its id from being used again


# By the scheme's id and the rows' format. Hashing a scheme takes a third of a small product's time.
cdef dict quantizers = {}


cdef _Quantizer quantizer_for(object scheme, object source):
    key = id(scheme), source
    cdef _Quantizer found = quantizers.get(key)
    if found is not None:
        return found
    found = _Quantizer.__new__(_Quantizer)
    fields = row_schemes.row_parameters(scheme, source)
    found.scheme, found.is_usable = scheme, fields is not None
    if found.is_usable:
        found.fields = fields
    if len(quantizers) >= 256:
        quantizers.clear()
    quantizers[key] = found
    return found


def quantizing_matmul(MatmulPlan plan not None, scheme):
    cdef Problem problem
    cdef Store store
    cdef MatmulOperand plain = plan.lhs if plan.lhs.view is None else plan.rhs
    cdef _Quantizer quantizer = quantizer_for(scheme, plain.codes.dtype)
    if not quantizer.is_usable:
        return False
    _codebooks = start_problem(&problem, plan)
    return sum_as_integers(&problem, &store, plan, &quantizer.fields)
