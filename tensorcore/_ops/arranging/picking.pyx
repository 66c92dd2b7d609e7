"""Reads and writes the elements that integer arrays pick along adjacent axes.

`indices` has one array for each axis from `first_axis` on, and they broadcast together. `names`
are the numbers by which the caller knows those axes.
"""

from libc.stdint cimport int64_t

from tensorcore._core.array cimport (
    Array, Shape, check_ndim, check_writable, count, may_overlap,
)
from tensorcore._core.views cimport broadcast, broadcast_into, split_lanes, split_parts
from tensorcore._cpu.picks cimport Picks, find_offsets, move_picks
from tensorcore._dtypes.registry cimport INT64
from tensorcore._ops.devices cimport allocate, check_same_device, threads_for
from tensorcore._ops.importing cimport assign

from tensorcore._ops.exporting import to_native


cdef int refuse_index(Array indices, object name, int64_t length) except -1:
    values = to_native(indices)
    outside = values[(values < -length) | (values >= length)]
    raise IndexError(f"index {outside[0]} is outside axis {name}, of length {length}")


cdef Array offsets_of(Array array, int first_axis, tuple indices, tuple names):
    """The distance in bits to each pick, in the shape that the indices broadcast to."""
    cdef Array index, earlier, offsets = None
    cdef Shape dims
    cdef int axis, threads = threads_for(array.storage.device)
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
    for _, which in sorted([(index.size, which) for which, index in enumerate(indices)]):
        index, axis, earlier = indices[which], first_axis + which, offsets
        broadcast_into(&dims, &index.dims)
        offsets = allocate(type(array), INT64, &dims, array.storage.device)
        if not find_offsets(
            offsets, earlier, index, array.dims.sizes[axis], array.strides[axis], threads
        ):
            refuse_index(index, names[which], array.dims.sizes[axis])
    return offsets


cdef int plan(
    Array array, Array offsets, int first_axis, int axes, Picks* picks, Shape* dims
) except -1:
    """Fills in the picks, and the shape of what they select."""
    cdef int axis, shift = offsets.dims.ndim - axes
    picks.first_axis, picks.axes = first_axis, axes
    picks.offsets, picks.count = <const int64_t*>offsets.storage.data, count(&offsets.dims)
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


cdef int move(Array array, const Picks* picks, Array dense, bint writing) except -1:
    array, dense = split_parts(split_lanes(array)), split_parts(split_lanes(dense))
    return move_picks(array, picks, dense, writing, threads_for(array.storage.device))


def gather(Array array not None, int first_axis, tuple indices not None, tuple names not None):
    cdef Picks picks
    cdef Shape dims
    cdef Array offsets = offsets_of(array, first_axis, indices, names)
    plan(array, offsets, first_axis, len(indices), &picks, &dims)
    cdef Array out = allocate(type(array), array.dtype, &dims, array.storage.device)
    move(array, &picks, out, False)
    return out


def scatter(
    Array array not None, int first_axis, tuple indices not None, tuple names not None, values
):
    """Nothing is written unless every index and value is accepted."""
    cdef Picks picks
    cdef Shape dims
    cdef Array dense
    check_writable(array)
    cdef Array offsets = offsets_of(array, first_axis, indices, names)
    plan(array, offsets, first_axis, len(indices), &picks, &dims)
    if isinstance(values, Array) and values.dtype is array.dtype and not may_overlap(array, values):
        check_same_device(array, values)
        dense = broadcast(values, &dims)
    else:
        dense = assign(allocate(type(array), array.dtype, &dims, array.storage.device), values)
    move(array, &picks, dense, True)
