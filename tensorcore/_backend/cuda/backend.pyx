"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.matmul cimport MatmulPlan
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object matmuls = Deferred("tensorcore._backend.cuda.matmul.dispatch")
cdef object records = Deferred("tensorcore._backend.cuda.runtime.records")


cdef object cast_mode_record(const CastMode* mode):
    bits = records.RandomBits(mode.random_bits.key, mode.random_bits.first, mode.random_bits.domain)
    return records.CastMode(records.Rounding(mode.rounding), records.Overflow(mode.overflow), bits)


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    cpdef tuple matmul(self, object plan):
        return matmuls.matmul(plan, cast_mode_record(&(<MatmulPlan?>plan).cast_mode))

    cpdef bint host_reads_wait(self):
        return True

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CudaBackend(device)
