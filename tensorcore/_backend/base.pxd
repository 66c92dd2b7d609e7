from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType


cdef class Backend:
    cdef readonly Device device

    # Memory and streams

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

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device)
