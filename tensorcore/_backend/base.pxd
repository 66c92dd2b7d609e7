from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.cast_mode cimport CastMode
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
    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    )

    # Gather and scatter
    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked)
    cpdef gather(self, array, first_axis, axes, offsets, dense)
    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat)

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device)
