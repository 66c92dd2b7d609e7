"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object block_encoder = Deferred("tensorcore._backend.cuda.quantize.encode")
cdef object block_decoder = Deferred("tensorcore._backend.cuda.quantize.decode")


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    def largest_finite(self, values, compute):
        return block_encoder.largest_finite(values, compute)

    def quantize(self, values, view, plan, retry):
        return block_encoder.quantize(values, view, plan, retry)

    def dequantize(self, values, view, scheme, skipped):
        block_decoder.dequantize(values, view, scheme, skipped)

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CudaBackend(device)
