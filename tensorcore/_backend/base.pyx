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

    # How many values of a quantized tensor a reduction dequantizes at a time.
    reduction_chunk = 1 << 20
    # Whether a scan's random bits are indexed over its whole output, with the initial values.
    random_bits_span_output = False

    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    ):
        """Runs a plan over the axes in the mask `reduced`. Returns an `Overflowed`, or None."""
        raise NotImplementedError

    # Gather and scatter

    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked):
        """Writes `earlier + index * stride`, in bits. False if `checked` finds an index outside."""
        raise NotImplementedError

    cpdef gather(self, array, first_axis, axes, offsets, dense):
        """Copies what lies at `offsets` along `axes` adjacent axes into the new array `dense`."""
        raise NotImplementedError

    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat):
        """The reverse of `gather`. Where an offset repeats, the last value stays."""
        raise NotImplementedError

    # Sorting

    library_flushes_subnormals = False
    max_selection = float("inf")  # the most indices that `select_first` finds in a row
    has_search_kernel = False  # without one, searches go through the array library

    def recode(self, out, source, layout, inverse):
        """Maps codes to sort keys by a `KeyLayout`, or back. With None it copies their bits."""
        raise NotImplementedError

    def counting_sort(self, keys, bits):
        """Sorts rows of keys in place and returns True, if that beats `sort_keys` for them."""
        return False

    def sort_keys(self, library, keys):
        """For `delegate`: sorts the array library's keys in place along the last axis."""
        if keys.size:
            keys.sort()
        return keys

    def argsort_keys(self, library, keys):
        """For `delegate`: the stable argsort of keys along the last axis."""
        return keys.argsort(kind="stable")

    def select_first(self, indices, array, layout):
        """Fills each row of the new `indices` with the start of that row's stable argsort."""
        raise NotImplementedError

    def search_sorted(self, needles, ordered, answer):
        """Binary searches. The `answer` is a "left" or "right" index, "present" or "absent"."""
        raise NotImplementedError

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = import_module(MODULES[device.type]).new_backend(device)
    return <Backend>device.backend
