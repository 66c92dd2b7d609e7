"""Functions that make a tensor."""

from tensorcore._core.buffers cimport view_of_buffer
from tensorcore._core.device cimport Device, device as as_device
from tensorcore._core.layer cimport FLOAT_DTYPE
from tensorcore._core.policy cimport chosen_device, setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.registry cimport dtype as as_dtype
from tensorcore._ops.devices cimport allocate_shaped
from tensorcore._ops.importing cimport as_array

from tensorcore._tensor import Tensor


def asarray(obj, /, dtype=None, *, device=None, copy=None):
    """A tensor from Python numbers, nested sequences or an array, shared where layouts agree.

    With a laned dtype, the last axis becomes the lanes.
    """
    return as_array(
        Tensor,
        obj,
        None if dtype is None else as_dtype(dtype),
        None if device is None else as_device(device),
        copy,
    )


def frombuffer(buffer, dtype=None, *, shape=None, offset=0):
    """A tensor that shares packed bytes, from byte `offset` on. With no shape it takes them all."""
    dtype = setting(as_device("cpu"), FLOAT_DTYPE) if dtype is None else as_dtype(dtype)
    return view_of_buffer(Tensor, buffer, dtype, shape, offset)


cdef blank(shape, dtype, device, bint zeroed):
    cdef Device place = chosen_device(device)
    cdef DType format = setting(place, FLOAT_DTYPE) if dtype is None else as_dtype(dtype)
    return allocate_shaped(Tensor, format, shape, place, zeroed)


def empty(shape, dtype=None, *, device=None):
    """A tensor whose values are not set."""
    return blank(shape, dtype, device, False)


def zeros(shape, dtype=None, *, device=None):
    """A tensor whose bits are all zero. In e8m0, which has no zero, that is 2^-127."""
    return blank(shape, dtype, device, True)
