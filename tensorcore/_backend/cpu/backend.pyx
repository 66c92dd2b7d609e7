"""The CPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object matmuls = Deferred("tensorcore._backend.cpu.matmul.dispatch")


cdef class CpuBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    cpdef tuple matmul(self, object plan):
        return matmuls.matmul(plan)

    cpdef bint prefers_real_gemv(self):
        return True

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CpuBackend(device)
