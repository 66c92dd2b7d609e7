"""Where operations meet a device: its memory and its threads."""

from tensorcore._core.array cimport Array, Shape, new_array, parse_shape, shape_tuple
from tensorcore._core.device cimport CPU, Device
from tensorcore._core.policy.layer cimport ALLOCATOR, DIRECT, THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._backend.cpu.runtime cimport CACHED_MEMORY, DIRECT_MEMORY
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._core.deferred import Deferred
from tensorcore._core.policy.resolve import set_real_streams

cdef object cuda_memory = Deferred("tensorcore._backend.cuda.runtime.memory")

set_real_streams(Deferred("tensorcore._backend.cuda.runtime.stream_methods"))


cpdef int require_backend(Device device) except -1:
    if device is not CPU:
        cuda_memory.require(device)
    return 0


cdef Array allocate(type cls, DType dtype, const Shape* dims, Device device, bint zeroed=False):
    if device is not CPU:
        return cuda_memory.new_array(cls, dtype, shape_tuple(dims), device, zeroed)
    cdef bint direct = <int>setting(device, ALLOCATOR) == DIRECT
    return new_array(cls, dtype, dims, device, &DIRECT_MEMORY if direct else &CACHED_MEMORY, zeroed)


cpdef Array allocate_shaped(type cls, DType dtype, object shape, Device device, bint zeroed=False):
    cdef Shape dims
    parse_shape(shape, &dims)
    return allocate(cls, dtype, &dims, device, zeroed)


cpdef bint on_gpu(Device device) noexcept:
    """False for pinned memory too, on which the CPU computes."""
    return device is not CPU and device.type == "cuda"


cpdef int check_same_device(Array a, Array b) except -1:
    if a.storage.device is not b.storage.device:
        raise ValueError(f"one tensor is on {a.device} and another on {b.device}")
    return 0


cdef int threads_for(Device device) except -1:
    return setting(device, THREADS)
