"""What a device must offer. Operations call only this, and never ask which device they are on."""

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array, Shape
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device, device as as_device
from tensorcore._dtypes.descriptor cimport DType

from importlib import import_module

# By name, so that a back end is imported only when its device is first used.
cdef str CPU_MODULE = "tensorcore._backend.cpu.backend"
cdef str CUDA_MODULE = "tensorcore._backend.cuda.backend"
# For each type of device: the back end that computes, the one that allocates, and DLPack's number.
cdef dict DEVICE_TYPES = {
    "cpu": (CPU_MODULE, CPU_MODULE, 1),
    "cuda": (CUDA_MODULE, CUDA_MODULE, 2),
    "cuda_host": (CPU_MODULE, CUDA_MODULE, 3),
}
cdef dict loaded = {}


cdef class Backend:
    """One device's memory and kernels. Its callers have checked and allocated everything."""

    def __init__(self, Device device not None):
        self.device = device

    # Memory and streams

    def usable_devices(self):
        """Every device whose memory this back end can allocate on this machine."""
        raise NotImplementedError

    cpdef int require(self) except -1:
        """Raises RuntimeError, naming what is missing, if the device cannot be used."""
        return 0

    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed):
        """A new contiguous array. The spare bits of its last byte are zero."""
        raise NotImplementedError

    def copy_bytes(self, out, source):
        """Fills a new array here from a contiguous one on another device."""
        raise NotImplementedError

    def memory_stats(self):
        """The allocator's figures, by name."""
        raise NotImplementedError

    def empty_cache(self):
        """Frees the cached blocks of all of this back end's devices."""
        raise NotImplementedError

    def synchronize(self, stream):
        """Waits for a stream's work. A synchronous device has none pending."""

    def wait_for_stream(self, stream, other):
        """Orders a stream's later work after all that `other` has been given."""
        other.synchronize()

    def stream_handle(self, stream):
        """The stream's `cudaStream_t`."""
        raise TypeError(f"a stream on {self.device} is no CUDA stream")

    def wrap_stream(self, source, device, or_handle):
        """A `Stream` over another library's, or over a bare handle if `or_handle`."""
        raise NotImplementedError

    cpdef order_export(self, array, stream):
        """Makes a consumer's stream, as `__dlpack__` names it, wait for all work on the array."""
        if stream is not None and stream != -1:
            raise ValueError(f"a tensor on the CPU takes stream=None, not {stream!r}")

    def importing(self, index):
        """A context for a producer's `__dlpack__` on that device. It gives our stream's handle."""
        raise NotImplementedError

    def adopt(self, owner, address, index, stream):
        """The device and the storage's owner for another library's memory, ready on `stream`."""
        raise NotImplementedError

    def index_holding(self, address):
        """The index of the device that an address belongs to."""
        raise NotImplementedError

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

    # Fused functions

    def prepare_fused(self, program):
        """A `plans.fuse.Runner` for a `Program`. Callers keep it for as long as the program."""
        raise NotImplementedError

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

    def add_at(self, target, positions, values):
        """Adds each row of `values` to the target's row at a contiguous int64 position.

        Sums have 64 bits, take their values in order, and are rounded to nearest even.
        """
        raise NotImplementedError

    # Attention and rotary embeddings. They round to nearest even, and no array is empty.

    def attention_can_read(self, view):
        """Whether `attention` takes this `BlockView` for keys or values, and broadcasts it."""
        return False

    def attention(self, out, statistics, q, k, v, mask, scale, diagonal):
        """In float32, with equal batch axes. Query t sees the keys up to `t + diagonal`.

        `statistics` is None, or contiguous float32 for each query's greatest score and its total
        of exp(score - greatest).
        """
        raise NotImplementedError

    def rope(self, out, x, positions, base, interleaved, compute):
        """`positions` has the axes of `x` that come just before its last. `out` may be `x`."""
        raise NotImplementedError

    # Sorting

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

    cpdef tuple matmul(self, object plan):
        """Runs a `MatmulPlan`. Returns the index and the value of the first overflow, or None."""
        raise NotImplementedError

    def quantizing_matmul(self, plan, scheme):
        """Runs a plan as if its one plain operand had been quantized to `scheme` along K.

        Elements round to nearest even, and the result cannot raise. Returns False if the caller
        must quantize the operand itself.
        """
        return False

    cpdef bint prefers_real_gemv(self):
        """Whether a complex GEMV is faster when rearranged into one real matmul."""
        return False

    cpdef bint host_reads_wait(self):
        """Whether reading a value on the host would wait for queued work."""
        return False

    # Quantizing

    # Whether `quantize` and `dequantize` need each block contiguous and a tensor scale as a number.
    # Without that they take any strides, and read a tensor scale on the device.
    quantizes_on_host = False

    def largest_finite(self, values, compute):
        """The largest finite magnitude in an array that is not empty."""
        raise NotImplementedError

    def quantize(self, values, view, plan, retry, error_factors=None):
        """Fills the view, in float64 if `retry` and float32 fails, and returns the status flags.

        A search multiplies each value's error by its float32 in `error_factors`.
        """
        raise NotImplementedError

    def fit(self, values, view, plan, weights):
        """Fills the view with scales fitted to each block, and returns the status flags.

        `weights` is None, or has a positive float32 for each value's squared error.
        """
        raise NotImplementedError

    def round_with_feedback(self, panel, params):
        """Rounds the panel's columns in order, and leaves their codes, errors and scales in it."""
        raise NotImplementedError

    def dequantize(self, values, view, scheme, skipped):
        """Fills `values` from a view whose rows start `skipped` values into their first block."""
        raise NotImplementedError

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

    def restore_prefilter(self, plan, segments, arrays, centre, unit):
        """Gives new segments the `prefilter` that each once had. Returns their origin."""
        raise NotImplementedError

    def knn(self, plan, queries, database, out):
        """Fills `out`, which is not empty. Each of the database's sources allows some row."""
        raise NotImplementedError

    def range_search(self, plan, queries, database, radius, counts, out):
        """Counts each query's matches in `counts`, which starts as int64 zeros.

        If they fit the flat arrays of `out`, they are put at its start, query by query, nearest
        first. The count may stop once it is over `radius.most_matches`.
        """
        raise NotImplementedError

    # Cold functions

    # Whether the array library (NumPy or CuPy) takes float32's subnormals for zero.
    library_flushes_subnormals = False

    def library_can_share(self, array):
        """Whether the array library can read this layout in place."""
        return True

    def call_library(self, function, arrays, in_place, work, uses_blas):
        """`function(library, *views)` as arrays, for `_ops.delegate`."""
        raise NotImplementedError


cdef Backend load(Device device):
    computes, allocates, dlpack_type = DEVICE_TYPES[device.type]
    cdef Backend backend = import_module(computes).new_backend(device)
    backend.memory = backend
    if allocates is not computes:
        backend.memory = import_module(allocates).new_backend(device)
    backend.dlpack_type, backend.host_readable = dlpack_type, computes is CPU_MODULE
    return loaded.setdefault(device, backend)  # threads that race here get the same one


cpdef Backend backend_of(Device device):
    if device.backend is None:
        device.backend = load(device)
    return <Backend>device.backend


def all_backends():
    """One back end of each kind, to ask about all of its devices. Loading one needs no hardware."""
    return [backend_of(as_device(name)) for name in ("cpu", "cuda")]


def cuda_backend():
    """The back end that takes other libraries' CUDA streams and memory, on any GPU."""
    return backend_of(as_device("cuda"))
