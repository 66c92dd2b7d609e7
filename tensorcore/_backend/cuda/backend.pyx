"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._core.array cimport Array, Shape, shape_tuple
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._core.deferred import Deferred

cdef object cupy_calls = Deferred("tensorcore._backend.cuda.delegate.arrays")
cdef object exchange = Deferred("tensorcore._backend.cuda.runtime.exchange")
cdef object library = Deferred("tensorcore._backend.cuda.runtime.library")
cdef object memory = Deferred("tensorcore._backend.cuda.runtime.memory")
cdef object streams = Deferred("tensorcore._backend.cuda.runtime.stream_methods")


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    def usable_devices(self):
        return library.usable_devices()

    cpdef int require(self) except -1:
        memory.require(self.device)
        return 0

    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed):
        return memory.new_array(cls, dtype, shape_tuple(dims), self.device, zeroed)

    def copy_bytes(self, out, source):
        memory.copy_bytes(out, source)

    def memory_stats(self):
        return memory.memory_stats(self.device)

    def empty_cache(self):
        memory.empty_cache()

    def synchronize(self, stream):
        streams.synchronize(stream)

    def wait_for_stream(self, stream, other):
        streams.wait(stream, other)

    def stream_handle(self, stream):
        return streams.handle_of(stream)

    def wrap_stream(self, source, device, or_handle):
        return streams.wrap(source, device, or_handle)

    cpdef order_export(self, array, stream):
        exchange.order_export(array, stream)

    def importing(self, index):
        return exchange.importing(index)

    def adopt(self, owner, address, index, stream):
        return exchange.adopt(owner, address, index, stream)

    def index_holding(self, address):
        return exchange.gpu_holding(address)

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions

    library_flushes_subnormals = True

    def library_can_share(self, array):
        return cupy_calls.is_aligned(array)

    def call_library(self, function, arrays, in_place, work, uses_blas):
        return cupy_calls.call(function, arrays, in_place)


def new_backend(Device device not None):
    return CudaBackend(device)
