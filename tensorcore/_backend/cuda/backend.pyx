"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.base cimport Backend
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cuda.runtime.context cimport Context
from tensorcore._backend.cuda.runtime.replay cimport can_replay, replay
from tensorcore._backend.cuda.runtime.streams cimport Block
from tensorcore._backend.plans.matmul cimport MatmulPlan
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport (
    Array, Shape, borrow_storage, checked_bits, shape_tuple, wrap_storage,
)
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._core.deferred import Deferred
from tensorcore._core.policy.resolve import allocates_directly

cdef object attention_kernels = Deferred("tensorcore._backend.cuda.model.attention")
cdef object block_decoder = Deferred("tensorcore._backend.cuda.quantize.decode")
cdef object block_encoder = Deferred("tensorcore._backend.cuda.quantize.encode")
cdef object feedback = Deferred("tensorcore._backend.cuda.quantize.feedback")
cdef object block_fitter = Deferred("tensorcore._backend.cuda.quantize.fit")
cdef object cupy_calls = Deferred("tensorcore._backend.cuda.delegate.arrays")
cdef object driver = Deferred("tensorcore._backend.cuda.runtime.driver")
cdef object exchange = Deferred("tensorcore._backend.cuda.runtime.exchange")
cdef object fused = Deferred("tensorcore._backend.cuda.fuse.launches")
cdef object functors = Deferred("tensorcore._backend.cuda.elementwise.functors")
cdef object generators = Deferred("tensorcore._backend.cuda.random.generators")
cdef object indexed_sums = Deferred("tensorcore._backend.cuda.indexing.add_at")
cdef object indexing = Deferred("tensorcore._backend.cuda.indexing.gather_scatter")
cdef object key_kernels = Deferred("tensorcore._backend.cuda.sort.keys")
cdef object knn_distances = Deferred("tensorcore._backend.cuda.knn.distances")
cdef object knn_pairwise = Deferred("tensorcore._backend.cuda.knn.pairwise")
cdef object knn_search = Deferred("tensorcore._backend.cuda.knn.search")
cdef object launching = Deferred("tensorcore._backend.cuda.runtime.launch")
cdef object library = Deferred("tensorcore._backend.cuda.runtime.library")
cdef object maps = Deferred("tensorcore._backend.cuda.elementwise.maps")
cdef object matmuls = Deferred("tensorcore._backend.cuda.matmul.dispatch")
cdef object memory = Deferred("tensorcore._backend.cuda.runtime.memory")
cdef object records = Deferred("tensorcore._backend.cuda.runtime.records")
cdef object reductions = Deferred("tensorcore._backend.cuda.reduce.launches")
cdef object rope_kernels = Deferred("tensorcore._backend.cuda.model.rope")
cdef object selection = Deferred("tensorcore._backend.cuda.sort.selection")
cdef object streams = Deferred("tensorcore._backend.cuda.runtime.stream_methods")


cdef object cast_mode_record(const CastMode* mode):
    """A C `CastMode` as the named tuple that CUDA's launchers take."""
    bits = records.RandomBits(mode.random_bits.key, mode.random_bits.first, mode.random_bits.domain)
    return records.CastMode(records.Rounding(mode.rounding), records.Overflow(mode.overflow), bits)


cdef object run(Device device, planner, tuple settings, list arrays, const CastMode* mode):
    """Launches what `planner` would, from its recording if it can."""
    if not can_replay(arrays, device, mode):
        return planner(launching.AT_ONCE, cast_mode_record(mode), *settings, *arrays)
    replay(<Context?>driver.gpu(device), planner, settings, arrays, mode)
    return None


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    def usable_devices(self):
        return library.usable_devices()

    cpdef int require(self) except -1:
        memory.require(self.device)
        return 0

    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed):
        if self.device.type != "cuda":
            return memory.new_array(cls, dtype, shape_tuple(dims), self.device, zeroed)
        cdef int64_t bits = checked_bits(dims, dtype), nbytes = (bits + 7) // 8
        cdef Context place = driver.gpu(self.device)
        cdef Block block
        try:
            block = place.allocate(nbytes, allocates_directly(self.device))
        except MemoryError:
            raise memory.shortage(nbytes, self.device, shape_tuple(dims), dtype) from None
        place.clear(block, 0 if zeroed else bits // 8)
        storage = borrow_storage(<void*><uint64_t>block.address, nbytes, self.device, False, block)
        return wrap_storage(cls, storage, dtype, dims)

    def copy_bytes(self, out, source):
        memory.copy_bytes(out, source)

    def memory_stats(self):
        return memory.memory_stats(self.device)

    def empty_cache(self):
        memory.empty_cache()

    def synchronize(self, stream):
        streams.synchronize(stream)

    def wait_for_stream(self, stream, other):
        streams.wait(stream, other)

    def stream_handle(self, stream):
        return streams.handle_of(stream)

    def wrap_stream(self, source, device, or_handle):
        return streams.wrap(source, device, or_handle)

    cpdef order_export(self, array, stream):
        exchange.order_export(array, stream)

    def importing(self, index):
        return exchange.importing(index)

    def adopt(self, owner, address, index, stream):
        return exchange.adopt(owner, address, index, stream)

    def index_holding(self, address):
        return exchange.gpu_holding(address)

    # Casts and elementwise operations

    cdef object cast(self, Array out, Array source, const CastMode* mode):
        return run(self.device, maps.run_cast, (), [out, source], mode)

    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode):
        (step,) = steps
        settings = step.operation, step.dtype, step.compute_type
        return run(self.device, functors.run_operation, settings, [out, *inputs], mode)

    cpdef int map_chunk_multiple(self) noexcept:
        return 8  # so that a chunk's kernels take longer than their launches

    # Fused functions

    def prepare_fused(self, program):
        return fused.Launcher(program, self.device)

    # Random samples and ranges

    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    ):
        return generators.fill_integer_range(out, wide, cast_mode_record(mode), **values[0])

    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode):
        return generators.fill_real_range(out, cast_mode_record(mode), **values[0])

    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1:
        bits = plan.random_bits.key, plan.random_bits.first, plan.random_bits.domain
        limits = plan.lowest, plan.highest, plan.excluded
        return generators.sample(distribution, out, parameters, seen_as, plan.wide, bits, limits)

    # Reductions

    reduction_chunk = 1 << 22  # a chunk must outlast the calls that launch its kernels
    random_bits_span_output = True

    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    ):
        settings = plan, reduced, (divisors[0], divisors[1])
        return run(self.device, reductions.run_reduction, settings, [out, source], cast_mode)

    # Gather and scatter

    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked):
        return indexing.index_offsets(offsets, earlier, index, length, stride, checked)

    cpdef gather(self, array, first_axis, axes, offsets, dense):
        return indexing.gather(array, first_axis, axes, offsets, dense)

    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat):
        return indexing.scatter(array, first_axis, axes, offsets, dense, may_repeat)

    def add_at(self, target, positions, values):
        indexed_sums.add_at(target, positions, values)

    # Attention and rotary embeddings

    def attention(self, out, statistics, q, k, v, mask, scale, diagonal):
        attention_kernels.attention(out, statistics, q, k, v, mask, scale, diagonal)

    def rope(self, out, x, positions, base, interleaved, compute):
        rope_kernels.rope(out, x, positions, base, interleaved, compute)

    # Sorting

    max_selection = 256  # selection.MOST
    has_search_kernel = True

    def recode(self, out, source, layout, inverse):
        return key_kernels.recode(out, source, layout, inverse)

    def select_first(self, indices, array, layout):
        selection.first_keys(array, indices.shape[-1], layout, indices)

    def search_sorted(self, needles, ordered, answer):
        return key_kernels.search_sorted(needles, ordered, answer)

    # Matrix products

    cpdef tuple matmul(self, object plan):
        return matmuls.matmul(plan, cast_mode_record(&(<MatmulPlan?>plan).cast_mode))

    cpdef bint host_reads_wait(self):
        return True

    # Quantizing

    def largest_finite(self, values, compute):
        return block_encoder.largest_finite(values, compute)

    def quantize(self, values, view, plan, retry, error_factors=None):
        return block_encoder.quantize(values, view, plan, retry, error_factors)

    def fit(self, values, view, plan, weights):
        return block_fitter.fit(values, view, plan, weights)

    def round_with_feedback(self, panel, params):
        feedback.round_with_feedback(panel, params)

    def dequantize(self, values, view, scheme, skipped):
        block_decoder.dequantize(values, view, scheme, skipped)

    # Distances and nearest neighbours

    def pairwise_distances(self, plan, x, y, out):
        knn_pairwise.fill_distances(plan, x, y, out)

    def repair_distances(self, plan, x, y, out, may_be_needed):
        knn_distances.repair_distances(plan, x, y, out)

    def new_segment(self, rows):
        return knn_search.Segment(rows)

    def build_prefilter(self, plan, segments, origin, share):
        return None  # each search makes its own, a block at a time

    def restore_prefilter(self, plan, segments, arrays, centre, unit):
        return None

    def knn(self, plan, queries, database, out):
        knn_search.find_neighbours(plan, queries, database, out)

    def range_search(self, plan, queries, database, radius, counts, out):
        knn_search.find_matches(plan, queries, database, radius, counts, out)

    # Cold functions

    library_flushes_subnormals = True

    def library_can_share(self, array):
        return cupy_calls.is_aligned(array)

    def call_library(self, function, arrays, in_place, work, uses_blas):
        return cupy_calls.call(function, arrays, in_place)


def new_backend(Device device not None):
    return CudaBackend(device)
