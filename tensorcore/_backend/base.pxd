from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array, Shape
from tensorcore._core.counters cimport RandomBits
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
    cdef object cast(self, Array out, Array source, const CastMode* mode)
    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode)
    cdef bint map_small(self, Operation operation, Array out, tuple inputs) noexcept
    cpdef int map_chunk_multiple(self) noexcept

    # Random samples and ranges
    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    )
    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode)
    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1
    cdef int fill_permutation(self, Array out, const RandomBits* random_bits) except -1

    # Reductions
    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    )

    # Gather and scatter
    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked)
    cpdef gather(self, array, first_axis, axes, offsets, dense)
    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat)

    # Matrix products
    cpdef tuple matmul(self, object plan)
    cpdef bint prefers_real_gemv(self)
    cpdef bint host_reads_wait(self)


cpdef Backend backend_of(Device device)
