"""Checks a matmul, chooses its dtypes and precision, and hands its plan to the back end."""

from libc.math cimport NAN
from libc.stdint cimport int64_t

from tensorcore._backend.base cimport Backend, backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.matmul cimport MatmulOperand, MatmulPlan, RealTerm, length_of
from tensorcore._backend.plans.matmul_axes cimport K_AXIS, MN_AXIS, NO_AXIS
from tensorcore._core.array cimport (
    Array, Shape, alias, check_writable, count, may_overlap, same_shape, shape_tuple,
)
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport ALLOW_TF32, PRECISION, ROUNDING
from tensorcore._core.policy.resolve cimport argument_or_setting, setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport is_float32_value
from tensorcore._dtypes.format cimport (
    Format, kBool, kComplex, kFloat, kInteger, kNearestEven, kRaise, kStochastic,
)
from tensorcore._dtypes.promotion cimport promote
from tensorcore._dtypes.registry cimport BOOL, FLOAT32, FLOAT64, INT32, INT64, dtype as as_dtype
from tensorcore._ops.cast.convert cimport LONG_WRITE, PLAIN, convert_into, resolve_cast_mode
from tensorcore._ops.devices cimport allocate, check_same_device
from tensorcore._ops.exchange.importing cimport operand

from contextlib import nullcontext
from functools import partial

from numpy import unravel_index

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded, block_view, planes_of
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._core.policy.resolve import precision_scheme, product_precision
from tensorcore._ops.exchange.exporting import to_scalar

cdef object permutations = Deferred("tensorcore._ops.matmul.permutations")
cdef object rounding = Deferred("tensorcore._ops.matmul.rounding")

cdef enum:
    QUANTIZED_AT_ONCE = 1 << 23  # values of each operand, where a scheme is the precision


cdef MatmulOperand new_operand(object source, Device device):
    """What is not a tensor goes to `device`, or else to the policy's."""
    cdef MatmulOperand made = MatmulOperand.__new__(MatmulOperand)
    if not isinstance(source, Array) and isinstance(source, Encoded):
        made.source, made.view = source, source._block_view or block_view(source)
        made.codes = made.view.codes
    else:
        made.source = made.codes = operand(source, device)
    return made


cdef inline int kind_of(MatmulOperand x) noexcept:
    return kFloat if x.view is not None else x.codes.dtype.format.kind


cdef inline bint are_narrow_integers(MatmulOperand a, MatmulOperand b) noexcept:
    cdef int bits = max(a.codes.dtype.bits, b.codes.dtype.bits)
    return max(kind_of(a), kind_of(b)) <= kInteger and bits <= 8


cdef inline DType deciding_format(MatmulOperand x):
    """The operand's format if it has a say in a float result's, else None."""
    cdef DType scalar = x.codes.dtype.scalar
    return scalar if x.view is None and kind_of(x) >= kFloat and scalar.bits >= 16 else None


cdef DType result_format(MatmulOperand a, MatmulOperand b, object requested):
    cdef int lanes = max(a.codes.dtype.lanes, b.codes.dtype.lanes)
    cdef int kind = max(kind_of(a), kind_of(b))
    cdef DType result, first = deciding_format(a), second = deciding_format(b)
    if min(a.codes.dtype.lanes, b.codes.dtype.lanes) not in (1, lanes):
        raise TypeError(f"{a.codes.dtype} and {b.codes.dtype} differ in their lanes")
    if requested is not None:
        result = as_dtype(requested)
        if result.format.kind < kind or result.lanes not in (1, lanes):
            raise TypeError(
                f"{result} cannot hold a product of {a.codes.dtype} and {b.codes.dtype}; "
                "cast the result"
            )
    elif kind == kBool:
        result = BOOL
    elif kind == kInteger:
        result = INT32
        if not are_narrow_integers(a, b):
            result = promote(a.codes.dtype.scalar, b.codes.dtype.scalar)
    elif first is None or second is None:
        result = first if first is not None else second if second is not None else FLOAT32
    else:
        result = promote(first, second)
    return result if result.lanes == lanes else result.with_lanes(lanes)


cdef inline bint fits_float32(const Format* format) noexcept:
    return format.fits_32 if format.kind == kFloat else format.bits <= 16


cdef double tensor_scale_of(MatmulOperand x, Backend backend) except? -1:
    """The tensor scale. If reading it would synchronize: 1 if its dtype fits float32, else NaN."""
    cdef Array given = x.view.tensor_scale
    if given is None:
        return x.view.fixed_scale
    if not backend.host_reads_wait():
        return to_scalar(given)
    check_same_device(x.codes, given)
    return 1 if given.dtype.format.fits_32 else NAN


cdef bint values_fit_float32(MatmulOperand x) except -1:
    if x.view is None:
        return fits_float32(&x.codes.dtype.real.format)
    cdef Array scales = x.view.scales, zeros = x.view.zero_points
    return (
        fits_float32(&x.codes.dtype.format)
        and fits_float32(&scales.dtype.format)
        and (zeros is None or zeros.dtype.format.fits_32)
        and is_float32_value(x.tensor_scale)
    )


cdef DType accumulator_for(MatmulOperand a, MatmulOperand b, DType result):
    if result.format.kind <= kInteger:
        return INT64 if result.bits == 64 or are_narrow_integers(a, b) else INT32
    if values_fit_float32(a) and values_fit_float32(b) and result.real.bits <= 32:
        return FLOAT32
    return FLOAT64


cdef int64_t batch_length(MatmulOperand a, MatmulOperand b, int axis) except -1:
    cdef int64_t first = length_of(a, axis), second = length_of(b, axis)
    if first != second and first != 1 and second != 1:
        raise ValueError(
            f"the batch axes of the shapes {a.codes.shape} and {b.codes.shape} do not broadcast"
        )
    return second if first == 1 else first


cdef int find_shape(Shape* dims, MatmulOperand a, MatmulOperand b, int batch_axes) except -1:
    if length_of(a, K_AXIS) != length_of(b, K_AXIS):
        raise ValueError(
            f"cannot multiply the shapes {a.codes.shape} and {b.codes.shape}: the axes to sum over "
            f"have the lengths {length_of(a, K_AXIS)} and {length_of(b, K_AXIS)}"
        )
    cdef int axis
    for axis in range(batch_axes):
        dims.sizes[axis] = batch_length(a, b, axis)
    dims.ndim = batch_axes
    dims.sizes[dims.ndim] = length_of(a, MN_AXIS)
    dims.ndim += a.axes[MN_AXIS] != NO_AXIS
    dims.sizes[dims.ndim] = length_of(b, MN_AXIS)
    dims.ndim += b.axes[MN_AXIS] != NO_AXIS
    return 0


cdef inline bint is_float32(MatmulOperand x) noexcept:
    return x.view is None and x.codes.dtype.real is FLOAT32


cdef inline bint may_round(Device device) except -1:
    return setting(device, PRECISION) is not None or setting(device, ALLOW_TF32)


cdef inline object scheme_for(Device device, object precision, object allow_tf32):
    """`precision_scheme`, without its Python call in the usual case."""
    if allow_tf32 is not None:
        return precision_scheme(device, precision, allow_tf32)
    value = argument_or_setting(precision, device, PRECISION)
    return None if type(value) is int else value


cdef bint demands_precision(Device device, object precision, object allow_tf32) except -1:
    """False where TF32 is only permitted, so that the inputs need not be rounded."""
    if precision is not None or allow_tf32 is not None:
        return precision is not None
    return setting(device, PRECISION) is not None


cdef void set_terms(MatmulPlan plan, int part) noexcept:
    """The real matmuls that add up to the real (0) or imaginary (1) part of the result."""
    cdef RealTerm* term
    cdef int first, second
    plan.term_count = 0
    for first in range(1 + (kind_of(plan.lhs) == kComplex)):
        second = first ^ part
        if second and kind_of(plan.rhs) != kComplex:
            continue
        term = &plan.terms[plan.term_count]
        term.offsets[0] = first * plan.lhs.codes.dtype.real.bits
        term.offsets[1] = second * plan.rhs.codes.dtype.real.bits
        term.negated = first and second != plan.lhs.conjugated
        plan.term_count += 1


cdef int fill_part(
    Backend backend, MatmulPlan plan, int part, int batch_axes, Array result
) except -1:
    """Writes the real (0) or imaginary (1) parts of `result`."""
    cdef Array out = real_view(result, part, batch_axes)
    plan.out = out
    set_terms(plan, part)
    overflowed = backend.matmul(plan)
    if overflowed is None:
        return 0
    index = [int(position) for position in unravel_index(overflowed[0], out.shape)]
    place = f" at index {index[0] if len(index) == 1 else tuple(index)}" if index else ""
    place = place if out is result else ""
    if out.dtype.format.kind == kFloat:
        raise OverflowError(f"{overflowed[1]}{place} does not fit {out.dtype}")
    raise OverflowError(
        f"the sum {int(overflowed[1])}{place} does not fit {out.dtype}; pass dtype=tc.int64"
    )


cdef bint sums_fit(const Format* a, const Format* b, int64_t k, const Format* target) noexcept:
    cdef double lowest = 0, highest = 0, x, y
    for x in (a.lowest, a.highest):
        for y in (b.lowest, b.highest):
            lowest, highest = min(lowest, x * y), max(highest, x * y)
    return lowest * k >= target.lowest and highest * k <= target.highest


cdef CastMode cast_mode_for(
    MatmulOperand a, MatmulOperand b, DType result, const Shape* dims
) except *:
    cdef const Format* target = &result.real.format
    cdef CastMode how = PLAIN
    if target.kind == kFloat and target.bits < 32:
        return resolve_cast_mode(
            a.codes.storage.device, count(dims) * result.lanes, None, None, None
        )
    if target.kind == kInteger and are_narrow_integers(a, b):
        if not sums_fit(&a.codes.dtype.format, &b.codes.dtype.format, length_of(a, K_AXIS), target):
            how.overflow = kRaise
    return how


cdef bint reads(MatmulOperand x, Array out) except -1:
    if x.view is None:
        return may_overlap(x.codes, out)
    return any([may_overlap(plane, out) for plane in planes_of(x.source)])


cdef int check_destination(object out, DType dtype, const Shape* dims, Array like) except -1:
    if not isinstance(out, Array):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if (<Array>out).dtype is not dtype:
        raise TypeError(f"out has the format {out.dtype}, but the result has {dtype}")
    if not same_shape(&(<Array>out).dims, dims):
        raise ValueError(f"out has the shape {out.shape}, but the result has {shape_tuple(dims)}")
    check_same_device(out, like)
    return check_writable(out)


cdef int complete(MatmulOperand x, int batch_axes, Backend backend) except -1:
    """Makes its dtype's lanes one more batch axis, and reads its tensor scale."""
    x.axes[batch_axes] = x.codes.dims.ndim if x.codes.dtype.lanes > 1 else NO_AXIS
    x.tensor_scale = 1 if x.view is None else tensor_scale_of(x, backend)
    return 0


cdef Array real_view(Array out, int part, int batch_axes):
    """The real (0) or imaginary (1) parts, with any lanes after the batch axes."""
    if out.dtype is out.dtype.real:
        return out
    cdef Array view = alias(out)
    cdef int axis
    view.dtype, view.offset = out.dtype.real, out.offset + part * out.dtype.real.bits
    for axis in range(out.dims.ndim, batch_axes, -1):
        view.dims.sizes[axis], view.strides[axis] = out.dims.sizes[axis - 1], out.strides[axis - 1]
    view.dims.sizes[batch_axes], view.strides[batch_axes] = out.dtype.lanes, out.dtype.bits
    view.dims.ndim += 1
    return view


cdef inline bint is_permuted(MatmulOperand x) except -1:
    return x.view is not None and x.view.permutation is not None


cdef MatmulOperand with_source(MatmulOperand x, object source):
    cdef MatmulOperand made = new_operand(source, None)
    made.axes, made.conjugated = x.axes, x.conjugated
    return made


cdef MatmulOperand quantized(MatmulOperand x, object scheme):
    if x.view is not None:
        return x
    return with_source(x, rounding.quantized(x.codes, scheme, x.axes[<int>K_AXIS]))


cdef bint repeats_in_batch(MatmulOperand x, int batch_axes) except -1:
    cdef int axis
    for axis in range(batch_axes):
        if length_of(x, axis) > 1 and x.codes.strides[x.axes[axis]] == 0:
            return True
    return False


cdef Array quantizing_product(
    Backend backend, MatmulOperand a, MatmulOperand b, int batch_axes, object scheme, DType format,
    const Shape* dims,
):
    """The result, if the back end quantizes the one plain operand as it reads it. Else None."""
    cdef Device device = a.codes.storage.device
    if (a.view is None) == (b.view is None) or is_permuted(a) or is_permuted(b):
        return None
    # A broadcast rhs would count as shared, and so be summed in another order than its copy.
    if b.view is None and repeats_in_batch(b, batch_axes):
        return None
    if format.format.kind != kFloat or <int>setting(device, ROUNDING) != kNearestEven:
        return None
    cdef MatmulPlan plan = MatmulPlan.__new__(MatmulPlan)
    plan.lhs, plan.rhs, plan.accumulator = a, b, accumulator_for(a, b, format)
    plan.precision, plan.cast_mode = "float32", cast_mode_for(a, b, format, dims)
    if plan.cast_mode.overflow == kRaise:
        return None
    plan.batch_axes, plan.out = batch_axes, allocate(type(a.codes), format, dims, device)
    set_terms(plan, 0)
    return plan.out if backend.quantizing_matmul(plan, scheme) else None


cdef Array deliver(Array result, Array out):
    if out is None or result is out:
        return result
    with interrupt_deferred() if count(&out.dims) > LONG_WRITE else nullcontext():
        convert_into(out, result, &PLAIN)
    return out


cdef int fill_lanes(
    MatmulOperand a, MatmulOperand b, int batch_axes, object scheme, Array result
) except -1:
    """A quantized tensor has no lanes, so they become its last axis, and one more batch axis."""
    a, b = quantized(a, scheme), quantized(b, scheme)
    cdef Array out = real_view(result, 0, batch_axes)
    run_matmul(a, b, batch_axes + 1, out.dtype, "float32", None, out)
    return 0


def _multiply_parts(
    MatmulOperand a, MatmulOperand b, int batch_axes, precision, allow_tf32, Array out, lhs, rhs
):
    """`lhs` and `rhs` have the axes of `a` and `b`."""
    a, b = with_source(a, lhs), with_source(b, rhs)
    run_matmul(a, b, batch_axes, out.dtype, precision, allow_tf32, out)


cdef tuple by_result_axes(MatmulOperand a, MatmulOperand b, int batch_axes):
    lhs = [a.axes[axis] for axis in range(batch_axes)]
    rhs = [b.axes[axis] for axis in range(batch_axes)]
    for m, n in (a.axes[<int>MN_AXIS], NO_AXIS), (NO_AXIS, b.axes[<int>MN_AXIS]):
        if m != NO_AXIS or n != NO_AXIS:
            lhs.append(m)
            rhs.append(n)
    return (
        permutations.Operand(a.source, lhs, a.axes[<int>K_AXIS]),
        permutations.Operand(b.source, rhs, b.axes[<int>K_AXIS]),
    )


cdef int fill_permuted(MatmulPlan plan, int batch_axes, object multiply, Array result) except -1:
    cdef MatmulOperand a = plan.lhs, b = plan.rhs
    cdef Array sums = result
    # An overflow must be reported at its own index, which the parts do not know.
    if plan.cast_mode.overflow == kRaise and result.dtype.format.kind == kFloat:
        format = plan.accumulator.with_lanes(result.dtype.lanes)
        sums = allocate(type(result), format, &result.dims, result.storage.device)
    permutations.fill(sums, *by_result_axes(a, b, batch_axes), multiply)
    return 0 if sums is result else convert_into(result, sums, &plan.cast_mode)


cdef inline bint is_large_and_plain(MatmulOperand x) noexcept:
    return x.view is None and count(&x.codes.dims) > QUANTIZED_AT_ONCE


cdef Array product_in_parts(
    MatmulOperand a, MatmulOperand b, int batch_axes, object scheme, DType format,
    const Shape* dims,
):
    """The result, if a large operand can be quantized a part at a time. Else None."""
    cdef Device device = a.codes.storage.device
    if not (is_large_and_plain(a) or is_large_and_plain(b)):
        return None
    # Parts would have scales of their own, or draw other random bits than the whole.
    if scheme.block == "tensor" or <int>setting(device, ROUNDING) == kStochastic:
        return None
    cdef Array result = allocate(type(a.codes), format, dims, device)
    multiply = partial(_multiply_parts, a, b, batch_axes, "float32", None)
    lhs, rhs = by_result_axes(a, b, batch_axes)
    try:
        rounding.fill_in_parts(result, lhs, rhs, scheme, QUANTIZED_AT_ONCE, multiply)
    except (OverflowError, ValueError):
        return None  # the whole operands raise it again, with an index that the caller knows
    return result


cdef Array run_matmul(
    MatmulOperand a, MatmulOperand b, int batch_axes, object dtype, object precision,
    object allow_tf32, object out,
):
    """The result has the batch axes, then M and N if the operands have them."""
    cdef Shape dims
    cdef Device device = a.codes.storage.device
    cdef DType format = result_format(a, b, dtype)
    cdef str mode = "float32"
    cdef object scheme = scheme_for(device, precision, allow_tf32)
    if scheme is None and (precision is not None or allow_tf32 is not None or may_round(device)):
        mode = product_precision(device, precision, allow_tf32)
    if max(kind_of(a), kind_of(b)) <= kInteger:
        scheme = None
    check_same_device(a.codes, b.codes)
    find_shape(&dims, a, b, batch_axes)
    if out is not None:
        check_destination(out, format, &dims, a.codes)
    if count(&dims) == 0:
        return allocate(type(a.codes), format, &dims, device) if out is None else out

    cdef Backend backend = backend_of(device)
    cdef Array result
    complete(a, batch_axes, backend)
    complete(b, batch_axes, backend)
    if scheme is not None:
        if format.lanes > 1:
            out = allocate(type(a.codes), format, &dims, device) if out is None else out
            fill_lanes(a, b, batch_axes, scheme, out)
            return out
        result = quantizing_product(backend, a, b, batch_axes, scheme, format, &dims)
        if result is None:
            result = product_in_parts(a, b, batch_axes, scheme, format, &dims)
        if result is not None:
            return deliver(result, out)
        a, b = quantized(a, scheme), quantized(b, scheme)
        complete(a, batch_axes, backend)
        complete(b, batch_axes, backend)
    cdef MatmulPlan plan = MatmulPlan.__new__(MatmulPlan)
    plan.lhs, plan.rhs, plan.accumulator = a, b, accumulator_for(a, b, format)
    plan.batch_axes = batch_axes + (format.lanes > 1)
    if plan.accumulator is not FLOAT32 or not (is_float32(a) or is_float32(b)):
        mode = "float32"
    elif mode == "tf32" and not demands_precision(device, precision, allow_tf32):
        mode = "allow_tf32"
    plan.precision, plan.cast_mode = mode, cast_mode_for(a, b, format, &dims)
    result = out
    if out is None or plan.cast_mode.overflow == kRaise or reads(a, out) or reads(b, out):
        result = allocate(type(a.codes), format, &dims, device)
    if is_permuted(a) or is_permuted(b):
        multiply = partial(_multiply_parts, a, b, batch_axes, precision, allow_tf32)
        fill_permuted(plan, batch_axes, multiply, result)
    else:
        fill_part(backend, plan, 0, batch_axes, result)
        if format.format.kind == kComplex:
            plan.cast_mode = cast_mode_for(a, b, format, &dims)
            fill_part(backend, plan, 1, batch_axes, result)
    return deliver(result, out)
