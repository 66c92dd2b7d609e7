"""What a device must offer. Operations call only this, and never ask which device they are on."""

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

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

    cdef object cast(self, Array out, Array source, const CastMode* mode):
        """Converts real scalars. Gives None, or an `Overflowed` with `out` left unwritten."""
        raise NotImplementedError

    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode):
        """Runs a plan (today, one `Step`) on inputs that broadcast to `out`. Gives as `cast`."""
        raise NotImplementedError

    cdef bint map_small(self, Operation operation, Array out, tuple inputs) noexcept:
        """A shortcut for contiguous inputs of one shape and format. False if it does nothing."""
        return False

    cpdef int map_chunk_multiple(self) noexcept:
        """How many times larger than the CPU's a chunk of a dequantized input should be."""
        return 1

    # Random samples and ranges

    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    ):
        """Fills `out` with evenly spaced 64-bit integers, read as `wide`. Gives as `cast`."""
        raise NotImplementedError

    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode):
        """Fills `out` with evenly spaced float64 values. Gives as `cast`."""
        raise NotImplementedError

    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1:
        """Fills `out` with samples. False if a parameter, read as `seen_as`, is out of range."""
        raise NotImplementedError

    cdef int fill_permutation(self, Array out, const RandomBits* random_bits) except -1:
        """Shuffles 0 to n - 1 into contiguous int64. It is serial, so only the CPU has it."""
        raise NotImplementedError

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
