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

    cpdef tuple matmul(self, object plan):
        """Runs a `MatmulPlan`. Returns the index and the value of the first overflow, or None."""
        raise NotImplementedError

    cpdef bint prefers_real_gemv(self):
        """Whether a complex GEMV is faster when rearranged into one real matmul."""
        return False

    cpdef bint host_reads_wait(self):
        """Whether reading a value on the host would wait for queued work."""
        return False

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = import_module(MODULES[device.type]).new_backend(device)
    return <Backend>device.backend
