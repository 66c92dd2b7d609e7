"""The CPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend, backend_of
from tensorcore._backend.cpu.runtime cimport CACHED_MEMORY, DIRECT_MEMORY
from tensorcore._core.array cimport Array, Shape, new_array
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport ALLOCATOR, DIRECT
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._backend.cpu import delegate, runtime


cdef class CpuBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    def usable_devices(self):
        return [self.device]

    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed):
        cdef bint direct = <int>setting(self.device, ALLOCATOR) == DIRECT
        allocator = &DIRECT_MEMORY if direct else &CACHED_MEMORY
        return new_array(cls, dtype, dims, self.device, allocator, zeroed)

    def copy_bytes(self, out, source):
        backend_of(source.device).memory.copy_bytes(out, source)

    def memory_stats(self):
        return runtime.memory_stats()

    def empty_cache(self):
        runtime.empty_cache()

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions

    def call_library(self, function, arrays, in_place, work, uses_blas):
        return delegate.call(function, arrays, work, uses_blas)


def new_backend(Device device not None):
    return CpuBackend(device)
