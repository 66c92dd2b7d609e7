from tensorcore._core.array cimport Array, Shape
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType


cdef class Backend:
    cdef readonly Device device

    # Memory and streams
    cdef readonly Backend memory  # who allocates: itself, or CUDA's for pinned host memory
    cdef readonly int dlpack_type  # DLPack's DLDeviceType
    cdef readonly bint host_readable
    cpdef int require(self) except -1
    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed)
    cpdef order_export(self, array, stream)

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device)
