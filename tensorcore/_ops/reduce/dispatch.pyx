"""Runs a reduction plan: resolves the axes and the policy, allocates, and calls the back end."""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.base cimport Backend, backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.reduce cimport ReductionPlan
from tensorcore._core.array cimport (
    Array, Shape, copy_shape, count, set_contiguous_strides, shape_tuple,
)
from tensorcore._core.buffers cimport numpy_view, view_of_buffer
from tensorcore._core.symbolic cimport Symbolic
from tensorcore._core.views cimport normalise_axes, normalise_axis, split_lanes, split_parts
from tensorcore._dtypes.format cimport kComplex
from tensorcore._dtypes.registry cimport numpy_twin
from tensorcore._ops.cast.convert cimport PLAIN, resolve_cast_mode
from tensorcore._ops.devices cimport allocate

from functools import wraps as _wraps

from tensorcore._ops.cast.convert import overflow_error


cpdef Array reduce(ReductionPlan plan, Array source, axis, bint keepdims, double correction=0):
    """A new array. The last stage, if it averages, divides by the count less `correction`."""
    cdef Shape dims, kept
    cdef uint64_t reduced = axis_bits(axis, source.dims.ndim)
    cdef int index
    copy_shape(&dims, &source.dims)
    kept.ndim = 0
    for index in range(dims.ndim):
        if reduced >> index & 1 and not plan.per_value:
            dims.sizes[index] = 1
        if keepdims or not reduced >> index & 1:
            kept.sizes[kept.ndim] = dims.sizes[index]
            kept.ndim += 1
    cdef Array out = allocate(type(source), plan.dtype, &dims, source.storage.device)
    run(plan, source, out, reduced, correction, &kept)
    copy_shape(&out.dims, &kept)
    set_contiguous_strides(out)
    return out


def scan_into(ReductionPlan plan not None, Array source, int axis, Array target, Array out):
    """`target` is the part of the contiguous array `out` that has the source's shape."""
    run(plan, source, target, <uint64_t>1 << axis, 0, &out.dims)


cdef int run(
    ReductionPlan plan, Array source, Array target, uint64_t reduced, double correction,
    const Shape* shape,
) except -1:
    """`shape` is that of the whole result, as the caller will see it."""
    cdef bint has_initial = count(shape) != count(&target.dims)
    cdef bint joins_parts = source.dtype.format.kind == kComplex != plan.dtype.format.kind
    cdef int64_t values = 1, results
    cdef double divisors[2]
    cdef int index
    source, target = split_parts(split_lanes(source)), split_parts(split_lanes(target))
    if joins_parts:
        index = target.dims.ndim
        target.dims.ndim, target.dims.sizes[index], target.strides[index] = index + 1, 1, 0
        reduced |= <uint64_t>1 << index
    for index in range(source.dims.ndim):
        values *= source.dims.sizes[index] if reduced >> index & 1 else 1
    if values == 0 and plan.needs_values is not None:
        raise ValueError(f"{plan.needs_values} needs a value, but a reduced axis has length 0")
    results = count(&target.dims)
    if results == 0:
        return 0

    for index in range(2):
        divisors[index] = values if plan.averages[index] else 1
    if correction:
        divisors[1] = values - correction if values - correction > 0 else NAN
    cdef Backend backend = backend_of(target.storage.device)
    cdef CastMode cast_mode = PLAIN
    if plan.uses_policy:
        if has_initial and backend.random_bits_span_output:
            results = count(shape) * (plan.dtype.item_bits // target.dtype.bits)
        cast_mode = resolve_cast_mode(backend.device, results, None, None, None)
    overflowed = backend.reduce(plan, source, target, reduced, values, divisors, &cast_mode)
    if overflowed is None:
        return 0
    code = view_of_buffer(Array, overflowed.code, plan.result, (), 0)
    value = numpy_view(code, numpy_twin(plan.result)).item()
    position = overflowed.position * target.dtype.bits // plan.dtype.item_bits
    raise overflow_error(value, position, shape_tuple(shape), plan.dtype)


def with_fast_path(plan_for, bint scan=False):
    """Lets plain calls skip the Python function, which would take most of a small one's time.

    `plan_for(format)` is the plan that the function itself uses for such calls.
    """

    def decorate(function):
        cdef dict plans = {}

        @_wraps(function)
        def call(x, /, *arguments, axis=None, **options):
            if arguments or not isinstance(x, Array) or not is_plain(<Array>x, axis, options, scan):
                if axis is not None:
                    options["axis"] = axis
                if isinstance(x, Symbolic):
                    return x._reduce(function.__name__, *arguments, **options)
                return function(x, *arguments, **options)
            format = (<Array>x).dtype
            plan = plans.get(format)
            if plan is None:
                plan = plans[format] = plan_for(format)
            keepdims = scan or (options and options["keepdims"])
            return reduce(<ReductionPlan?>plan, x, axis, keepdims)

        return call

    return decorate


cdef bint is_plain(Array source, axis, dict options, bint scan) except -1:
    """Whether the values are real, and the only options are one axis and `keepdims`."""
    if options and (scan or len(options) > 1 or "keepdims" not in options):
        return False
    if source.dtype.format.kind == kComplex:
        return False
    if axis is None:
        return not scan or source.dims.ndim == 1
    return type(axis) is int and source.dims.ndim > 0


cdef uint64_t axis_bits(object axes, int ndim) except? 0:
    cdef uint64_t bits = 0
    cdef int axis
    if axes is None:
        return (<uint64_t>1 << ndim) - 1
    if type(axes) is int:
        return <uint64_t>1 << normalise_axis(axes, ndim)
    for axis in normalise_axes(axes, ndim):
        bits |= <uint64_t>1 << axis
    return bits
