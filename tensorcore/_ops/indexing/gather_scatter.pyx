"""Reads and writes the elements that integer arrays pick along adjacent axes.

`indices` has one array for each axis from `first_axis` on, and they broadcast together. `names`
are the numbers by which the caller knows those axes. A name is None where the indices are our own,
and so inside the axis. If every name is None, `scatter` takes the picks to be distinct.
"""

from libc.stdint cimport int64_t

from tensorcore._core.array cimport (
    Array, Shape, check_ndim, check_writable, count, may_overlap,
)
from tensorcore._core.views cimport broadcast, broadcast_into, split_lanes, split_parts, subview
from tensorcore._backend.cpu.indexing.gather_scatter cimport Picks, find_offsets, move_picks
from tensorcore._dtypes.registry cimport INT64
from tensorcore._ops.devices cimport allocate, check_same_device, on_gpu, threads_for
from tensorcore._ops.exchange.importing cimport assign

from numpy import unravel_index

from tensorcore._core.deferred import Deferred
from tensorcore._ops.exchange.exporting import to_native, to_scalar

cdef object gpu_picks = Deferred("tensorcore._backend.cuda.indexing.gather_scatter")


cdef object write_offsets(
    Array offsets, Array earlier, Array index, int64_t length, int64_t stride, bint checked
):
    """Adds one axis to the earlier offsets. Gives the first index that is outside it, or None."""
    if on_gpu(offsets.storage.device):
        place = gpu_picks.find_offsets(offsets, earlier, index, length, stride, checked)
        if place is None:
            return None
        key = unravel_index(place, offsets.shape)
        return to_scalar(subview(broadcast(index, &offsets.dims), key))
    if find_offsets(offsets, earlier, index, length, stride, threads_for(offsets.storage.device)):
        return None
    values = to_native(index)
    return values[(values < -length) | (values >= length)][0]


cdef Array offsets_of(Array array, int first_axis, tuple indices, tuple names):
    """The distance in bits to each pick, in the shape that the indices broadcast to."""
    cdef Array index, earlier, offsets = None
    cdef Shape dims
    cdef int axis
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
        length, name = array.dims.sizes[axis], names[which]
        outside = write_offsets(
            offsets, earlier, index, length, array.strides[axis], name is not None
        )
        if outside is not None:
            raise IndexError(f"index {outside} is outside axis {name}, of length {length}")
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


def gather(Array array not None, int first_axis, tuple indices not None, tuple names not None):
    cdef Picks picks
    cdef Shape dims
    cdef Array offsets = offsets_of(array, first_axis, indices, names)
    plan(array, offsets, first_axis, len(indices), &picks, &dims)
    cdef Array out = allocate(type(array), array.dtype, &dims, array.storage.device)
    array, dense = split_parts(split_lanes(array)), split_parts(split_lanes(out))
    if on_gpu(array.storage.device):
        gpu_picks.gather(array, first_axis, len(indices), offsets, dense)
    else:
        move_picks(array, &picks, dense, False, threads_for(array.storage.device))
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
    array, dense = split_parts(split_lanes(array)), split_parts(split_lanes(dense))
    if on_gpu(array.storage.device):
        may_repeat = names.count(None) < len(names)
        gpu_picks.scatter(array, first_axis, len(indices), offsets, dense, may_repeat)
    else:
        move_picks(array, &picks, dense, True, threads_for(array.storage.device))
