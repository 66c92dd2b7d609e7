"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._core.deferred import Deferred

cdef object functors = Deferred("tensorcore._backend.cuda.elementwise.functors")
cdef object generators = Deferred("tensorcore._backend.cuda.random.generators")
cdef object maps = Deferred("tensorcore._backend.cuda.elementwise.maps")
cdef object records = Deferred("tensorcore._backend.cuda.runtime.records")


cdef object cast_mode_record(const CastMode* mode):
    """A C `CastMode` as the named tuple that CUDA's launchers take."""
    bits = records.RandomBits(mode.random_bits.key, mode.random_bits.first, mode.random_bits.domain)
    return records.CastMode(records.Rounding(mode.rounding), records.Overflow(mode.overflow), bits)


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    cdef object cast(self, Array out, Array source, const CastMode* mode):
        inputs = [(source, source.dtype)]
        return maps.run_map(out, source.dtype, inputs, maps.PASS_THROUGH, cast_mode_record(mode))

    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode):
        return functors.run_steps(steps, out, inputs, cast_mode_record(mode))

    cpdef int map_chunk_multiple(self) noexcept:
        return 8  # so that a chunk's kernels take longer than their launches

    # Random samples and ranges

    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    ):
        return generators.fill_integer_range(out, wide, cast_mode_record(mode), **values[0])

    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode):
        return generators.fill_real_range(out, cast_mode_record(mode), **values[0])

    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1:
        bits = plan.random_bits.key, plan.random_bits.first, plan.random_bits.domain
        limits = plan.lowest, plan.highest, plan.excluded
        return generators.sample(distribution, out, parameters, seen_as, plan.wide, bits, limits)

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CudaBackend(device)
