"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from tensorcore._backend.base cimport Backend
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object knn_distances = Deferred("tensorcore._backend.cuda.knn.distances")
cdef object knn_search = Deferred("tensorcore._backend.cuda.knn.search")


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

    # Distances and nearest neighbours

    def pairwise_distances(self, plan, x, y, out):
        knn_distances.fill_distances(plan, x, y, out)

    def repair_distances(self, plan, x, y, out, may_be_needed):
        knn_distances.repair_distances(plan, x, y, out)

    def new_segment(self, rows):
        return knn_search.Segment(rows)

    def build_prefilter(self, plan, segments, origin, share):
        return None  # each search makes its own, a block at a time

    def knn(self, plan, queries, database, mask, out):
        knn_search.find_neighbours(plan, queries, database, mask, out)

    # Cold functions


def new_backend(Device device not None):
    return CudaBackend(device)
