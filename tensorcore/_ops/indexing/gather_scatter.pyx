"""Gather and scatter by integer arrays, along adjacent axes.

`indices` has one array for each axis from `first_axis` on, and they broadcast together. `names`
are those axes' numbers for error messages. A name is None where the indices are our own, and so
need no check. If every name is None, `scatter` assumes that no index repeats.
"""

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport (
    Array, Shape, check_ndim, check_writable, count, may_overlap,
)
from tensorcore._core.device cimport CPU
from tensorcore._core.views cimport broadcast, broadcast_into, split_lanes, split_parts
from tensorcore._dtypes.registry cimport INT64
from tensorcore._ops.cast.convert cimport copied
from tensorcore._ops.devices cimport allocate, check_same_device
from tensorcore._ops.exchange.importing cimport assign

from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.exporting import to_native


cdef int add_offsets(Array offsets, Array earlier, Array index, length, stride, name) except -1:
    if backend_of(index.storage.device).index_offsets(
        offsets, earlier, index, length, stride, name is not None
    ):
        return 0
    values = to_native(moved(index, CPU))
    outside = values[(values < -length) | (values >= length)][0]
    raise IndexError(f"index {outside} is outside axis {name}, of length {length}")


cdef Array offsets_of(Array array, int first_axis, tuple indices, tuple names):
    """The distance in bits to each indexed element, in the shape that the indices broadcast to."""
    cdef Array index, earlier, offsets = None
    cdef Shape dims
    cdef int axis, which
    dims.ndim = 0
    for index in indices:
        check_same_device(array, index)
        try:
            broadcast_into(&dims, &index.dims)
        except ValueError:
            shapes = ", ".join([str(index.shape) for index in indices])
            raise IndexError(f"index arrays of the shapes {shapes} do not broadcast") from None
    if count(&dims) == 0:
        return allocate(type(array), INT64, &dims, array.storage.device)

    # With the smallest first, a grid of rows and columns reaches its full size only once.
    dims.ndim = 0
    by_size = [(count(&index.dims), which) for which, index in enumerate(indices)]
    by_size.sort()
    for _, which in by_size:
        index, axis, earlier = indices[which], first_axis + which, offsets
        broadcast_into(&dims, &index.dims)
        offsets = allocate(type(array), INT64, &dims, array.storage.device)
        add_offsets(
            offsets, earlier, index, array.dims.sizes[axis], array.strides[axis], names[which]
        )
    return offsets


def checked_positions(Array index not None, length, name):
    """The indices of an axis, counted from its start, in a new int64 array."""
    cdef Array positions = allocate(type(index), INT64, &index.dims, index.storage.device)
    if count(&index.dims):
        add_offsets(positions, None, index, length, 1, name)
    return positions


def unshared(Array values not None, Array target not None):
    """The values, copied if writing to the target might change them."""
    return copied(values) if may_overlap(values, target) else values


def check_target(Array target not None):
    """Raises if the array is read-only."""
    check_writable(target)


cdef int dense_shape(Array array, Array offsets, int first_axis, int axes, Shape* dims) except -1:
    """The array's shape, with that of the offsets in place of the indexed axes."""
    cdef int axis, shift = offsets.dims.ndim - axes
    dims.ndim = array.dims.ndim + shift
    check_ndim(dims.ndim)
    for axis in range(dims.ndim):
        if axis < first_axis:
            dims.sizes[axis] = array.dims.sizes[axis]
        elif axis < first_axis + offsets.dims.ndim:
            dims.sizes[axis] = offsets.dims.sizes[axis - first_axis]
        else:
            dims.sizes[axis] = array.dims.sizes[axis - shift]
    return 0


def gather(Array array not None, int first_axis, tuple indices not None, tuple names not None):
    cdef Shape dims
    cdef Array offsets = offsets_of(array, first_axis, indices, names)
    dense_shape(array, offsets, first_axis, len(indices), &dims)
    cdef Array out = allocate(type(array), array.dtype, &dims, array.storage.device)
    array, dense = split_parts(split_lanes(array)), split_parts(split_lanes(out))
    backend_of(array.storage.device).gather(array, first_axis, len(indices), offsets, dense)
    return out


def scatter(
    Array array not None, int first_axis, tuple indices not None, tuple names not None, values
):
    """Nothing is written unless every index and value is accepted."""
    cdef Shape dims
    cdef Array dense
    check_writable(array)
    cdef Array offsets = offsets_of(array, first_axis, indices, names)
    dense_shape(array, offsets, first_axis, len(indices), &dims)
    if isinstance(values, Array) and values.dtype is array.dtype and not may_overlap(array, values):
        check_same_device(array, values)
        dense = broadcast(values, &dims)
    else:
        dense = assign(allocate(type(array), array.dtype, &dims, array.storage.device), values)
    array, dense = split_parts(split_lanes(array)), split_parts(split_lanes(dense))
    backend, may_repeat = backend_of(array.storage.device), names.count(None) < len(names)
    backend.scatter(array, first_axis, len(indices), offsets, dense, may_repeat)
