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

    # Cold functions


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = import_module(MODULES[device.type]).new_backend(device)
    return <Backend>device.backend
