"""What a device must offer. Operations call only this, and never ask which device they are on."""

from tensorcore._core.device cimport Device

from importlib import import_module

# By name, so that a back end is imported only when its device is first used.
cdef dict MODULES = {
    "cpu": "tensorcore._backend.cpu.backend",
    "cuda": "tensorcore._backend.cuda.backend",
    "cuda_host": "tensorcore._backend.cpu.backend",
}


cdef class Backend:
    """One device's memory and kernels. Its callers have checked and allocated everything."""

    def __init__(self, Device device not None):
        self.device = device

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
        """Fills `out`, which is contiguous and not empty, with each row of x against each of y."""
        raise NotImplementedError

    def repair_distances(self, plan, x, y, out, may_be_needed):
        """Recomputes the entries that are not finite. Calling `may_be_needed` waits for `out`."""
        raise NotImplementedError

    def new_segment(self, rows):
        """A matrix, plain or quantized, as a `Segment` of a `Database`."""
        raise NotImplementedError

    def build_prefilter(self, plan, segments, origin, share):
        """Adds at most `share` to new segments' bytes. Returns `origin`, or a new one for None."""
        raise NotImplementedError

    def knn(self, plan, queries, database, mask, out):
        """Fills `out`, which is not empty. `mask` is None, or a contiguous bool for each row."""
        raise NotImplementedError

    # Cold functions


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = import_module(MODULES[device.type]).new_backend(device)
    return <Backend>device.backend
