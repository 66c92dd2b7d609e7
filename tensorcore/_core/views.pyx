"""Other arrangements of an array's elements, with no copy."""

from cpython.number cimport PyIndex_Check
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from tensorcore._core.array cimport (
    MAX_DIMS, Array, Shape, alias, check_ndim, checked_bits, copy_shape, count, is_contiguous,
    parse_shape, set_contiguous_strides, shape_tuple,
)
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kComplex

from operator import index

from numpy import bool as numpy_bool
from numpy.exceptions import AxisError


cpdef int normalise_axis(object axis, int ndim) except -1:
    if not PyIndex_Check(axis):
        raise TypeError(f"the axis here is one integer, not {axis!r:.80}")
    axis = index(axis)
    if not -ndim <= axis < ndim:
        raise AxisError(axis, ndim)
    return axis + ndim if axis < 0 else axis


cpdef tuple normalise_axes(object axes, int ndim):
    """Distinct axes, from one or a sequence; None means all."""
    if axes is None:
        return tuple(range(ndim))
    if not isinstance(axes, (tuple, list, range)):
        return (normalise_axis(axes, ndim),)
    cdef tuple found = tuple([normalise_axis(axis, ndim) for axis in axes])
    cdef unsigned long long seen = 0, bit
    for number in found:
        bit = 1ULL << (<int>number & 63)
        if seen & bit and len(set(found)) < len(found):
            raise ValueError(f"the axes {tuple(axes)} repeat one")
        seen |= bit
    return found


cdef int broadcast_into(Shape* dims, const Shape* other) except -1:
    """Grows `dims` to the shape that it and `other` broadcast to."""
    cdef Shape both
    cdef int back
    cdef int64_t a, b
    both.ndim = max(dims.ndim, other.ndim)
    for back in range(1, both.ndim + 1):
        a = dims.sizes[dims.ndim - back] if back <= dims.ndim else 1
        b = other.sizes[other.ndim - back] if back <= other.ndim else 1
        if a != b and a != 1 and b != 1:
            raise ValueError(
                f"the shapes {shape_tuple(dims)} and {shape_tuple(other)} do not broadcast"
            )
        both.sizes[both.ndim - back] = b if a == 1 else a
    copy_shape(dims, &both)
    return 0


cdef Array broadcast(Array array, const Shape* dims):
    """Read-only if it repeats elements. Spare leading axes of length 1 are dropped."""
    cdef Array view = alias(array)
    cdef int back, axis
    cdef int64_t size
    checked_bits(dims, array.dtype)
    copy_shape(&view.dims, dims)
    for back in range(1, max(dims.ndim, array.dims.ndim) + 1):
        axis = array.dims.ndim - back
        size = array.dims.sizes[axis] if axis >= 0 else 1
        if size != 1 and (back > dims.ndim or size != dims.sizes[dims.ndim - back]):
            raise ValueError(f"cannot broadcast the shape {array.shape} to {shape_tuple(dims)}")
        if back <= dims.ndim:
            view.strides[dims.ndim - back] = 0 if size == 1 else array.strides[axis]
    view.readonly |= count(dims) > count(&array.dims)
    return view


def broadcast_view(Array array not None, shape):
    cdef Shape dims
    parse_shape(shape, &dims)
    if dims.ndim < array.dims.ndim:
        raise ValueError(f"cannot broadcast the shape {array.shape} to {shape_tuple(&dims)}")
    return broadcast(array, &dims)


cdef bint is_basic_entry(object entry) except -1:
    if type(entry) is int or type(entry) is slice or entry is None or entry is Ellipsis:
        return True
    if isinstance(entry, (bool, numpy_bool)):
        return False
    return PyIndex_Check(entry) and not hasattr(entry, "__len__")


cpdef bint is_basic_index(object key) except -1:
    """Whether `subview` takes the key: integers, slices, None and `...`."""
    if not isinstance(key, tuple):
        return is_basic_entry(key)
    for entry in <tuple>key:
        if not is_basic_entry(entry):
            return False
    return True


cdef int append_axis(Array view, int64_t size, int64_t stride) except -1:
    if view.dims.ndim == MAX_DIMS:
        check_ndim(MAX_DIMS + 1)
    view.dims.sizes[view.dims.ndim], view.strides[view.dims.ndim] = size, stride
    view.dims.ndim += 1
    return 0


cpdef Array subview(Array array, object key):
    cdef tuple entries = tuple(key) if isinstance(key, tuple) else (key,)
    cdef int axis = 0, indexed = 0, ellipses = 0
    cdef Py_ssize_t start, stop, step, length
    for entry in entries:
        ellipses += entry is Ellipsis
        indexed += entry is not Ellipsis and entry is not None
    if ellipses > 1:
        raise IndexError("an index has at most one '...'")
    if indexed > array.dims.ndim:
        raise IndexError(f"{indexed} indices are too many for the shape {array.shape}")

    cdef Array view = alias(array)
    view.dims.ndim = 0
    for entry in entries if ellipses else entries + (Ellipsis,):
        if entry is None:
            append_axis(view, 1, 0)
        elif entry is Ellipsis:
            for _ in range(array.dims.ndim - indexed):
                append_axis(view, array.dims.sizes[axis], array.strides[axis])
                axis += 1
        elif type(entry) is slice:
            PySlice_GetIndicesEx(entry, array.dims.sizes[axis], &start, &stop, &step, &length)
            append_axis(view, length, array.strides[axis] * (step if length > 1 else 1))
            view.offset += start * array.strides[axis] if length else 0
            axis += 1
        else:
            position, length = index(entry), array.dims.sizes[axis]
            if not -length <= position < length:
                raise IndexError(f"index {position} is outside axis {axis}, of length {length}")
            start = position
            view.offset += (start + length if start < 0 else start) * array.strides[axis]
            axis += 1
    if count(&view.dims) == 0:
        view.offset = 0
    return view


cpdef Array permuted(Array array, object axes):
    cdef tuple order = normalise_axes(axes, array.dims.ndim)
    if len(order) != array.dims.ndim:
        raise ValueError(f"the axes {order} are not an order for the shape {array.shape}")
    cdef Array view = alias(array)
    cdef int to, axis
    for to, axis in enumerate(order):
        view.dims.sizes[to], view.strides[to] = array.dims.sizes[axis], array.strides[axis]
    return view


cdef int resolve_shape(Array array, object spec, Shape* dims) except -1:
    """Reads a new shape for the array, in which one length may be -1."""
    cdef int axis, unknown = -1
    parse_shape(spec, dims, True)
    for axis in range(dims.ndim):
        if dims.sizes[axis] == -1:
            if unknown >= 0:
                raise ValueError(f"only one length in the shape {spec} can be -1")
            unknown, dims.sizes[axis] = axis, 1
    checked_bits(dims, array.dtype)
    cdef int64_t known = count(dims)
    if unknown >= 0 and known:
        dims.sizes[unknown] = count(&array.dims) // known
    if count(dims) != count(&array.dims) or (unknown >= 0 and not known):
        raise ValueError(f"cannot reshape {array.shape} to {spec}")
    return 0


cdef Array reshaped(Array array, const Shape* dims):
    """A view with as many elements, or None if no strides can describe it."""
    cdef Array view = alias(array)
    copy_shape(&view.dims, dims)
    if is_contiguous(array):
        set_contiguous_strides(view)
        return view
    # From the right, each new axis takes its elements from a run of evenly spaced old ones.
    cdef int axis, old = array.dims.ndim
    cdef int64_t run = 1, stride = array.dtype.item_bits
    for axis in reversed(range(dims.ndim)):
        while run % dims.sizes[axis]:
            old -= 1
            if run == 1:
                stride = array.strides[old]
            elif array.dims.sizes[old] != 1 and array.strides[old] != stride * run:
                return None
            run *= array.dims.sizes[old]
        view.strides[axis] = stride
        stride *= dims.sizes[axis]
        run //= dims.sizes[axis]
    return view


cpdef Array reinterpreted(Array array, DType dtype):
    """The same bits in another format. If the width differs, the last axis rescales."""
    cdef Array view = alias(array)
    cdef int axis, last = array.dims.ndim - 1
    cdef int64_t bits
    view.dtype = dtype
    if dtype.item_bits != array.dtype.item_bits:
        problem = None
        if last < 0:
            raise ValueError(f"cannot view a 0-d {array.dtype} tensor as {dtype}: widths differ")
        bits = array.dims.sizes[last] * array.dtype.item_bits
        if array.dims.sizes[last] > 1 and array.strides[last] != array.dtype.item_bits:
            problem = "is not contiguous" if count(&array.dims) else None
        if bits % dtype.item_bits:
            problem = f"has {bits} bits, which is no multiple of {dtype.item_bits}"
        if problem:
            raise ValueError(f"cannot view {array.dtype} as {dtype}: the last axis {problem}")
        view.dims.sizes[last], view.strides[last] = bits // dtype.item_bits, dtype.item_bits
    if dtype.bits % 8 == 0:
        bits = view.offset
        for axis in range(view.dims.ndim):
            if view.dims.sizes[axis] == 1 or count(&view.dims) == 0:
                view.strides[axis] = 0
            bits |= view.strides[axis]
        if bits % 8:
            raise ValueError(f"cannot view as {dtype}: these elements start inside a byte")
    return view


cdef Array with_inner_axis(Array array, DType dtype):
    cdef Array view = alias(array)
    view.dtype = dtype
    view.dims.sizes[view.dims.ndim] = array.dtype.item_bits // dtype.item_bits
    view.strides[view.dims.ndim] = dtype.item_bits
    view.dims.ndim += 1
    return view


cpdef Array split_lanes(Array array):
    """The array itself if it has one lane; else its lanes as a last axis."""
    return array if array.dtype.lanes == 1 else with_inner_axis(array, array.dtype.scalar)


cpdef Array split_parts(Array array):
    """The array itself if its scalars are real; else their two parts as a last axis."""
    if array.dtype.format.kind != kComplex:
        return array
    return with_inner_axis(array, array.dtype.real)


cpdef Array join_lanes(Array array, DType dtype):
    """Undoes `split_lanes`, or gives None if the last axis has gaps."""
    cdef int last = array.dims.ndim - 1
    if dtype.lanes == 1:
        return array
    if last < 0 or array.dims.sizes[last] != dtype.lanes:
        raise ValueError(
            f"{dtype} takes its lanes from a last axis of length {dtype.lanes}, "
            f"but the shape is {array.shape}"
        )
    if array.strides[last] != dtype.bits and count(&array.dims):
        return None
    cdef Array view = alias(array)
    view.dtype = dtype
    view.dims.ndim = last
    return view


def memory_order(Array array not None):
    """The axes from the most widely spaced to the least. Those that do not advance come first."""
    spacing = [
        abs(array.strides[axis]) * (array.dims.sizes[axis] > 1) or float("inf")
        for axis in range(array.dims.ndim)
    ]
    return sorted(range(array.dims.ndim), key=spacing.__getitem__, reverse=True)
