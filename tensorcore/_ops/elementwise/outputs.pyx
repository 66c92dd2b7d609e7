"""Where an elementwise result goes: its shape, its layout, and the inputs that it may overlap."""

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport (
    Array, Shape, check_writable, copy_shape, count, may_overlap, same_elements, same_shape,
    shape_tuple,
)
from tensorcore._core.views cimport broadcast_into, split_lanes, subview
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat, kInteger, kRaise, kStochastic
from tensorcore._ops.cast.convert cimport LONG_WRITE, copied, resolve_cast_mode
from tensorcore._ops.devices cimport allocate, check_same_device

from tensorcore._core.encoded import Encoded
from tensorcore._core.views import memory_order


cdef bint is_row_major(Array array) noexcept:
    """Whether the strides never grow from one axis to the next, broadcast axes aside."""
    cdef int64_t spacing, nearest = INT64_MAX
    cdef int axis
    for axis in range(array.dims.ndim):
        spacing = llabs(array.strides[axis])
        if spacing and array.dims.sizes[axis] > 1:
            if spacing > nearest:
                return False
            nearest = spacing
    return True


cdef list shared_order(list operands, const Shape* dims):
    """The order in memory of the operands that have this shape, if all are transposed alike."""
    cdef list order = None
    for value in operands:
        if isinstance(value, Array) and same_shape(&(<Array>value).dims, dims):
            if is_row_major(<Array>value):
                return None
            if order is not None and order != memory_order(value):
                return None
            order = memory_order(value)
    return order


cdef Array new_output(list operands, Array first, DType dtype, const Shape* dims):
    """Laid out like its operands, so that nothing is transposed on the way.

    Codes that share bytes stay in row-major order, the only one in which they can be exchanged.
    """
    cdef list order = None if dtype.item_bits & 7 else shared_order(operands, dims)
    cdef Array out = allocate(type(first), dtype, dims, first.storage.device)
    cdef int64_t stride = dtype.item_bits
    cdef int axis
    if order is not None and count(dims):
        for axis in reversed(order):
            out.strides[axis] = stride
            stride *= dims.sizes[axis]
    return out


cdef Array make_output(list operands, DType dtype, object out):
    """A new array of the broadcast shape; or `out`, if the result may be written to it."""
    cdef Array first = None, given
    cdef Shape dims
    for value in operands:
        if not isinstance(value, Array):
            continue
        if first is None:
            first = <Array>value
            copy_shape(&dims, &first.dims)
        else:
            check_same_device(first, <Array>value)
            broadcast_into(&dims, &(<Array>value).dims)
    if out is None:
        return new_output(operands, first, dtype, &dims)
    if not isinstance(out, Array):
        raise TypeError(f"out must be a tensor, not {type(out).__name__}")
    given = <Array>out
    check_writable(given)
    check_same_device(first, given)
    if given.dtype.format.kind < dtype.format.kind or given.dtype.lanes != dtype.lanes:
        raise TypeError(f"cannot write a result of {dtype} into a tensor of {given.dtype}")
    if not same_shape(&dims, &given.dims):
        raise ValueError(
            f"cannot write a result of shape {shape_tuple(&dims)} into a tensor of {given.shape}"
        )
    return given


cdef bint takes_directly(DType out, DType result) noexcept:
    """Whether computed values may go to `out` without first wrapping to the result's format."""
    if out.format.kind != result.format.kind:
        return False
    return out.format.kind == kFloat or out.bits <= result.bits


cdef object native_if_integer(Array out):
    """Integer arithmetic wraps whatever the policy."""
    return "native" if out.dtype.format.kind == kInteger else None


cdef Array as_input(Array array, Array out):
    """The array, copied if writing `out` could change it, and with its lanes as an axis."""
    if may_overlap(out, array) and not same_elements(out, array):
        array = copied(array)
    if out.dtype.lanes == 1:
        return array
    return split_lanes(array) if array.dtype.lanes != 1 else subview(array, (Ellipsis, None))


cdef bint overwrites_much(tuple arguments, object out) except -1:
    """Whether Ctrl-C could leave an input half overwritten."""
    if not isinstance(out, Array) or count(&(<Array>out).dims) <= LONG_WRITE:
        return False
    for value in arguments:
        if isinstance(value, Array) and may_overlap(<Array>out, <Array>value):
            return True
    return False


cdef bint takes_chunks(Array out, list operands, const Shape* dims) except -1:
    """Not if a chunk could overwrite a later one's input, or if the cast mode needs indices."""
    cdef CastMode mode = resolve_cast_mode(out.storage.device, 0, None, None, None)
    if mode.rounding == kStochastic or mode.overflow == kRaise or not same_shape(&out.dims, dims):
        return False
    for value in operands:
        if isinstance(value, Encoded):
            for part in value.planes().values():
                if may_overlap(out, part):
                    return False
        elif isinstance(value, Array) and may_overlap(out, value):
            if not same_elements(out, value):
                return False
    return True
