"""Casts and copies."""

from libc.stdint cimport int64_t

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport (
    MAX_DIMS, Array, Shape, alias, check_writable, count, is_contiguous, may_overlap, same_elements,
    same_shape,
)
from tensorcore._core.buffers cimport numpy_view, view_of_buffer
from tensorcore._core.counters cimport ROUNDING_BITS, Counters
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport OVERFLOW, ROUNDING
from tensorcore._core.policy.resolve cimport argument_or_setting, current_stream
from tensorcore._core.views cimport (
    broadcast, reinterpreted, reshaped, resolve_shape, split_lanes, split_parts, subview,
)
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport (
    Overflow, Rounding, kBool, kComplex, kFloat, kIeee, kInteger, kNative, kNearestEven, kSaturate,
    kStochastic,
)
from tensorcore._dtypes.registry cimport (
    BOOL, FLOAT64, INT64, UINT8, UINT16, UINT64, dtype as as_dtype, numpy_twin,
)
from tensorcore._ops.devices cimport allocate, check_same_device

from numpy import unravel_index

PLAIN.rounding, PLAIN.overflow = kNearestEven, kNative


cdef CastMode resolve_cast_mode(
    Device device, int64_t values, object rounding, object overflow, object rng
) except *:
    """The modes that a call names, or else the policy's, with random bits for `values` reals."""
    cdef CastMode cast_mode = PLAIN
    cast_mode.rounding = <Rounding><int>argument_or_setting(rounding, device, ROUNDING)
    cast_mode.overflow = <Overflow><int>argument_or_setting(overflow, device, OVERFLOW)
    if rng is not None and not isinstance(rng, Counters):
        raise TypeError(f"rng must come from tc.random.default_rng, and {rng!r:.80} does not")
    if cast_mode.rounding == kStochastic:
        counters = <Counters>rng if rng is not None else current_stream(device)._counters
        cast_mode.random_bits = counters.reserve(ROUNDING_BITS, values)
    return cast_mode


def rounds_plainly(DType dtype not None, Device device not None):
    """Whether a result in this format gets the `PLAIN` mode, as all but narrow floats always do."""
    if dtype.real.format.kind != kFloat or dtype.real.bits >= 32:
        return True
    return (
        <int>argument_or_setting(None, device, ROUNDING) == kNearestEven
        and <int>argument_or_setting(None, device, OVERFLOW) == kNative
    )


cdef int raise_overflow(int64_t position, bytes code, DType result, Array out) except -1:
    cdef DType wide = FLOAT64 if result.format.kind == kFloat else INT64
    wide = result if result is UINT64 else wide
    value = converted(view_of_buffer(type(out), code, result, (), 0), wide)
    raise overflow_error(numpy_view(value, numpy_twin(wide)).item(), position, out.shape, out.dtype)


def overflow_error(value, position, shape, dtype):
    index = tuple(map(int, unravel_index(position, shape)))
    place = f" at index {index[0] if len(index) == 1 else index}" if index else ""
    error = OverflowError(f"{value}{place} does not fit {dtype}")
    error.overflowed = value, index
    return error


cdef int convert_real(Array out, Array source, const CastMode* cast_mode) except -1:
    overflowed = backend_of(out.storage.device).cast(out, source, cast_mode)
    return check_overflow(overflowed, source.dtype, out)


cdef bint rows_start_on_bytes(Array array) noexcept:
    cdef int axis, last = array.dims.ndim - 1
    cdef int64_t starts = array.offset
    for axis in range(last):
        starts |= array.strides[axis] if array.dims.sizes[axis] > 1 else 0
    return starts & 7 == 0 and array.strides[last] == array.dtype.bits


cdef bint copy_whole_bytes(Array out, Array source) except -1:
    """Copies packed codes without unpacking them, where long rows line up in bytes."""
    cdef Shape flat
    if is_contiguous(out) and is_contiguous(source):
        flat.ndim, flat.sizes[0] = 1, count(&out.dims)
        out, source = reshaped(out, &flat), reshaped(source, &flat)
    cdef int64_t whole = out.dims.sizes[out.dims.ndim - 1] & ~7
    if whole < 32 or out.dims.ndim > MAX_DIMS:
        return False
    if not (rows_start_on_bytes(out) and rows_start_on_bytes(source)):
        return False
    head, tail = (..., slice(None, whole)), (..., slice(whole, None))
    source_bytes = reinterpreted(subview(source, head), UINT8)
    convert_real(reinterpreted(subview(out, head), UINT8), source_bytes, &PLAIN)
    convert_real(subview(out, tail), subview(source, tail), &PLAIN)
    return True


cdef int convert_into(Array out, Array source, const CastMode* cast_mode) except -1:
    """Writes `source`, broadcast, into `out`. The two may overlap."""
    check_same_device(out, source)
    if source.dtype.lanes != 1 and source.dtype.lanes != out.dtype.lanes:
        raise TypeError(f"cannot write {source.dtype} to {out.dtype}: their lanes differ")
    if may_overlap(out, source) and not same_elements(out, source):
        source = copied(source)
    if not same_shape(&source.dims, &out.dims):
        source = broadcast(source, &out.dims)
    if out.dtype.lanes != 1:
        out = split_lanes(out)
        source = split_lanes(source) if source.dtype.lanes != 1 else with_unit_axis(source)
    if out.dtype.format.kind == kComplex or source.dtype.format.kind == kComplex:
        return convert_complex(out, source, cast_mode)
    if (
        source.dtype is out.dtype
        and out.dtype.bits & 7
        and cast_mode.overflow != kSaturate
        and count(&out.dims) > 4096
        and copy_whole_bytes(out, source)
    ):
        return 0
    return convert_real(out, source, cast_mode)


cdef Array with_unit_axis(Array array):
    cdef Array view = alias(array)
    view.dims.sizes[view.dims.ndim], view.strides[view.dims.ndim] = 1, 0
    view.dims.ndim += 1
    return view


cdef Array part_of(Array array, int which):
    cdef Array view = alias(array)
    view.dtype = array.dtype.real
    view.offset += which * view.dtype.bits
    return view


cdef int convert_complex(Array out, Array source, const CastMode* cast_mode) except -1:
    cdef Shape scalar
    scalar.ndim = 0
    if source.dtype.format.kind != kComplex:
        convert_real(part_of(out, 0), source, cast_mode)
        zero = allocate(type(out), out.dtype.real, &scalar, out.storage.device, True)
        return convert_real(part_of(out, 1), zero, &PLAIN)
    if out.dtype.format.kind == kComplex:
        return convert_real(split_parts(out), split_parts(source), cast_mode)
    if out.dtype.format.kind != kBool:
        raise TypeError(
            f"a cast from {source.dtype} to {out.dtype} would drop the imaginary part; "
            "take tc.real first"
        )
    cdef Array either = allocate(type(out), UINT16, &source.dims, out.storage.device)
    pairs = split_lanes(reinterpreted(either, BOOL.with_lanes(2)))
    convert_real(pairs, split_parts(source), &PLAIN)
    return convert_real(out, either, &PLAIN)


cpdef Array cast_into(
    Array out, Array source, object rounding=None, object overflow=None, object rng=None
):
    """Writes `source` into `out` with the modes named, or else the policy's."""
    check_writable(out)
    if rounding is None and source.dtype.real.format.kind == kFloat:
        rounding = "toward_zero" if out.dtype.format.kind == kInteger else None
    cdef int64_t values = count(&out.dims) * (out.dtype.item_bits // out.dtype.real.bits)
    cdef CastMode mode = resolve_cast_mode(out.storage.device, values, rounding, overflow, rng)
    convert_into(out, source, &mode)
    return out


cdef int check_out(object out, DType dtype, Array like) except -1:
    if not isinstance(out, Array):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    if (<Array>out).dtype is not dtype:
        raise TypeError(f"out has the format {out.dtype}, but the result has {dtype}")
    if not same_shape(&(<Array>out).dims, &like.dims):
        raise ValueError(f"out has the shape {out.shape}, but the result has {like.shape}")
    return 0


def astype(Array array not None, dtype, rounding, overflow, rng, copy, out):
    cdef DType target = as_dtype(dtype)
    cdef Device device = array.storage.device
    if target.lanes != array.dtype.lanes:
        raise TypeError(
            f"a cast keeps its lanes, so {array.dtype} goes to "
            f"{target.with_lanes(array.dtype.lanes)}, not {target}; "
            "tc.asarray moves lanes to and from the last axis"
        )
    if out is not None:
        check_out(out, target, array)
        return cast_into(out, array, rounding, overflow, rng)
    if not copy and target is array.dtype:
        clamps = resolve_cast_mode(device, 0, rounding, overflow, rng).overflow == kSaturate
        has_infinity = target.real.format.kind == kFloat and target.real.format.specials == kIeee
        if not (clamps and has_infinity):
            return array
    out = allocate(type(array), target, &array.dims, device)
    return cast_into(out, array, rounding, overflow, rng)


cpdef Array converted(Array source, DType dtype):
    """A contiguous copy in another format, by the `PLAIN` mode whatever the policy."""
    cdef Array out = allocate(type(source), dtype, &source.dims, source.storage.device)
    convert_into(out, source, &PLAIN)
    return out


cpdef Array copied(Array source):
    return converted(source, source.dtype)


cpdef Array reshape(Array array, object shape, object copy=None):
    cdef Shape dims
    resolve_shape(array, shape, &dims)
    cdef Array view = None if copy else reshaped(array, &dims)
    if view is not None:
        return view
    if copy is not None and not copy:
        raise ValueError(f"reshaping this view of shape {array.shape} to {shape} needs a copy")
    return reshaped(copied(array), &dims)
