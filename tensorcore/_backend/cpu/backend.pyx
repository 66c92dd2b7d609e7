"""The CPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object knn_dispatch = Deferred("tensorcore._backend.cpu.knn.dispatch")


cdef class CpuBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    def pairwise_distances(self, plan, x, y, out):
        knn_dispatch.pairwise_distances(plan, x, y, out)

    def repair_distances(self, plan, x, y, out, may_be_needed):
        knn_dispatch.repair_distances(plan, x, y, out, may_be_needed)

    def new_segment(self, rows):
        return knn_dispatch.Segment(rows)

    def build_prefilter(self, plan, segments, origin, share):
        return knn_dispatch.build_prefilter(plan, segments, origin, share)

    def knn(self, plan, queries, database, mask, out):
        knn_dispatch.knn(plan, queries, database, mask, out)

    # Cold functions


def new_backend(Device device not None):
    return CpuBackend(device)
