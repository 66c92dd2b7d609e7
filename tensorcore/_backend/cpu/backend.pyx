"""The CPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise cimport maps
from tensorcore._backend.cpu.random cimport generators
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType


cdef class CpuBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    cdef object cast(self, Array out, Array source, const CastMode* mode):
        return maps.cast(out, source, mode)

    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode):
        return maps.run_steps(steps, out, inputs, mode)

    cdef bint map_small(self, Operation operation, Array out, tuple inputs) noexcept:
        return maps.run_small(operation, out, inputs)

    # Random samples and ranges

    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    ):
        return generators.fill_integer_range(out, wide, values, mode)

    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode):
        return generators.fill_real_range(out, values, mode)

    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1:
        return generators.sample(distribution, plan, out, parameters, seen_as)

    cdef int fill_permutation(self, Array out, const RandomBits* random_bits) except -1:
        return generators.fill_permutation(out, random_bits)

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CpuBackend(device)
