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

    # Whether `quantize` and `dequantize` need each block contiguous and a tensor scale as a number.
    # Without that they take any strides, and read a tensor scale on the device.
    quantizes_on_host = False

    def largest_finite(self, values, compute):
        """The largest finite magnitude in an array that is not empty."""
        raise NotImplementedError

    def quantize(self, values, view, plan, retry):
        """Fills the view, in float64 if `retry` and float32 fails, and returns the status flags."""
        raise NotImplementedError

    def dequantize(self, values, view, scheme, skipped):
        """Fills `values` from a view whose rows start `skipped` values into their first block."""
        raise NotImplementedError

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = import_module(MODULES[device.type]).new_backend(device)
    return <Backend>device.backend
