"""Where operations meet a device: its memory and its threads."""

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport Array, Shape, parse_shape
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType


cpdef int require_backend(Device device) except -1:
    return backend_of(device).memory.require()


cdef Array allocate(type cls, DType dtype, const Shape* dims, Device device, bint zeroed=False):
    return backend_of(device).memory.allocate(cls, dtype, dims, zeroed)


cpdef Array allocate_shaped(type cls, DType dtype, object shape, Device device, bint zeroed=False):
    cdef Shape dims
    parse_shape(shape, &dims)
    return allocate(cls, dtype, &dims, device, zeroed)


def host_can_read(Device device not None):
    return backend_of(device).host_readable


cpdef int check_same_device(Array a, Array b) except -1:
    if a.storage.device is not b.storage.device:
        raise ValueError(f"one tensor is on {a.device} and another on {b.device}")
    return 0


cdef int threads_for(Device device) except -1:
    return setting(device, THREADS)
