"""A recipe is a reduction worked out for one format. Running it picks the axes and allocates."""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.array cimport (
    Array, Shape, copy_shape, count, set_contiguous_strides, shape_tuple,
)
from tensorcore._core.buffers cimport numpy_view, view_of_buffer
from tensorcore._core.device cimport Device
from tensorcore._core.views cimport normalise_axes, normalise_axis, split_lanes, split_parts
from tensorcore._backend.cpu.reduce.loops cimport Reduction, Stage, run_reduction
from tensorcore._backend.cpu.reduce.loaders cimport Overflowed
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kComplex, kFloat
from tensorcore._dtypes.registry cimport numpy_twin
from tensorcore._ops.cast.convert cimport PLAIN, resolve_cast_mode
from tensorcore._ops.devices cimport allocate, on_gpu, threads_for

from functools import wraps as _wraps

from tensorcore._core.deferred import Deferred
from tensorcore._backend.cpu.reduce.loops import METHODS as _METHODS, ORDER_KINDS as _ORDER_KINDS
from tensorcore._ops.cast.convert import overflow_error

cdef object gpu_records = Deferred("tensorcore._backend.cuda.runtime.records")
cdef object gpu_reductions = Deferred("tensorcore._backend.cuda.reduce.launches")

# Tests turn this off, to compare the fused kernels with the tiled path.
cdef bint fusing = True


def set_fusing(bint enabled):
    global fusing
    fusing = enabled


@cython.final
cdef class Recipe:
    """`stages` are `reduction_recipes.Stage` records. The formats are as in `Reduction`."""

    cdef Reduction reduction
    cdef readonly DType dtype
    cdef DType result
    cdef bint averages[2]
    cdef bint narrows
    cdef str needs_values
    cdef tuple description  # the fields of the GPU's `Reduction`

    def __init__(
        self, stages, DType carrier not None, DType result not None, DType dtype not None, *,
        DType cast=None, bint scan=False, bint per_value=False, bint exact=False, needs_values=None,
        order=None,
    ):
        """`exact` results ignore the policy. `needs_values` names an operation with no identity.

        With a `code_orders.CodeOrder`, the CPU finds the same results without decoding.
        """
        cdef Stage* to
        cdef int number
        for number, stage in enumerate(stages):
            to = &self.reduction.stages[number]
            to.method = _METHODS.index(stage.method)
            to.settings.keep, to.settings.flip = stage.keep, stage.flip
            to.settings.power, to.settings.root = stage.power, stage.root
            to.settings.centred, to.settings.every = number > 0, stage.every
            self.averages[number] = stage.average
        self.reduction.passes, self.reduction.per_value = 0 if scan else len(stages), per_value
        if cast is not None:
            self.reduction.cast = &cast.format
        if order is not None:
            self.reduction.stages[0].settings.order = order.settings
            self.reduction.order_kind = _ORDER_KINDS.index(order.kind)
            self.reduction.found = &(<DType?>order.found).format
        self.reduction.carrier, self.reduction.result = &carrier.format, &result.format
        self.dtype, self.result, self.needs_values = dtype, result, needs_values
        self.description = tuple(stages), cast, carrier, result, scan, per_value
        self.narrows = not exact and dtype.real.format.kind == kFloat and dtype.real.bits < 32

    cpdef Array reduce(self, Array source, axis, bint keepdims, double correction=0):
        """A new array. The last stage, if it averages, divides by the count less `correction`."""
        cdef Shape dims, kept
        cdef uint64_t reduced = axis_bits(axis, source.dims.ndim)
        cdef int index
        copy_shape(&dims, &source.dims)
        kept.ndim = 0
        for index in range(dims.ndim):
            if reduced >> index & 1 and not self.reduction.per_value:
                dims.sizes[index] = 1
            if keepdims or not reduced >> index & 1:
                kept.sizes[kept.ndim] = dims.sizes[index]
                kept.ndim += 1
        cdef Array out = allocate(type(source), self.dtype, &dims, source.storage.device)
        self.run(source, out, reduced, correction, &kept)
        copy_shape(&out.dims, &kept)
        set_contiguous_strides(out)
        return out

    def scan_into(self, Array source not None, int axis, Array target not None, Array out not None):
        """`target` is the part of the packed array `out` that has the source's shape."""
        self.run(source, target, <uint64_t>1 << axis, 0, &out.dims)

    cdef int run(
        self, Array source, Array target, uint64_t reduced, double correction, const Shape* shape
    ) except -1:
        """`shape` is that of the whole result, as the caller will see it."""
        cdef bint joins_parts = (
            source.dtype.format.kind == kComplex and self.dtype.format.kind != kComplex
        )
        cdef Reduction reduction = self.reduction
        cdef int64_t values = 1
        cdef int index
        source, target = split_parts(split_lanes(source)), split_parts(split_lanes(target))
        if joins_parts:
            index = target.dims.ndim
            target.dims.ndim, target.dims.sizes[index], target.strides[index] = index + 1, 1, 0
            reduced |= <uint64_t>1 << index
        for index in range(source.dims.ndim):
            values *= source.dims.sizes[index] if reduced >> index & 1 else 1
        if values == 0 and self.needs_values is not None:
            raise ValueError(f"{self.needs_values} needs a value, but a reduced axis has length 0")
        if count(&target.dims) == 0:
            return 0

        reduction.fused = fusing
        for index in range(2):
            reduction.stages[index].settings.count = values
            reduction.stages[index].settings.divisor = values if self.averages[index] else 1
        if correction:
            freedom = values - correction
            reduction.stages[1].settings.divisor = freedom if freedom > 0 else NAN
        cdef CastMode how = PLAIN
        cdef Device device = target.storage.device
        if on_gpu(device):
            return self.run_on_gpu(&reduction, source, target, reduced, shape)
        if self.narrows:
            how = resolve_cast_mode(device, count(&target.dims), None, None, None)
        cdef Overflowed overflowed
        if run_reduction(&reduction, source, target, reduced, &how, threads_for(device), &overflowed):
            return 0
        return self.refuse(overflowed.value[:sizeof(overflowed.value)], overflowed.position, shape)

    cdef int run_on_gpu(
        self, const Reduction* reduction, Array source, Array target, uint64_t reduced,
        const Shape* shape,
    ) except -1:
        cdef CastMode how = PLAIN
        cdef int bits = target.dtype.bits
        if self.narrows:
            # Noise is indexed by the place in the whole result.
            values = count(shape) * (self.dtype.item_bits // bits)
            how = resolve_cast_mode(target.storage.device, values, None, None, None)
        divisors = reduction.stages[0].settings.divisor, reduction.stages[1].settings.divisor
        overflowed = gpu_reductions.run_reduction(
            gpu_reductions.Reduction(*self.description), source, target, reduced, divisors,
            gpu_records.CastMode(
                gpu_records.Rounding(how.rounding), gpu_records.Overflow(how.overflow),
                gpu_records.RandomBits(**how.random_bits),
            ),
        )
        return 0 if overflowed is None else self.refuse(overflowed.code, overflowed.position * bits, shape)

    cdef int refuse(self, bytes result, int64_t bit, const Shape* shape) except -1:
        code = view_of_buffer(Array, result, self.result, (), 0)
        value = numpy_view(code, numpy_twin(self.result)).item()
        raise overflow_error(value, bit // self.dtype.item_bits, shape_tuple(shape), self.dtype)


def with_shortcut(recipe_for, bint scan=False):
    """Lets the plain calls of a reduction or a scan run no Python, which would take most of a short
    one's time. `recipe_for(format)` is the recipe that the function itself uses for those.
    """

    def decorate(function):
        cdef dict recipes = {}

        @_wraps(function)
        def reduce(x, /, *arguments, axis=None, **options):
            if arguments or not isinstance(x, Array) or not is_plain(<Array>x, axis, options, scan):
                if axis is not None:
                    options["axis"] = axis
                return function(x, *arguments, **options)
            format = (<Array>x).dtype
            recipe = recipes.get(format)
            if recipe is None:
                recipe = recipes[format] = recipe_for(format)
            keepdims = scan or (options and options["keepdims"])
            return (<Recipe?>recipe).reduce(x, axis, keepdims)

        return reduce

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
