"""The CPU as a `Backend`. Each method hands over to its family's folder."""

from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.base cimport Backend, backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise cimport maps
from tensorcore._backend.cpu.random cimport generators
from tensorcore._backend.cpu.runtime cimport CACHED_MEMORY, DIRECT_MEMORY
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._backend.plans.reduce cimport ReductionPlan
from tensorcore._core.array cimport Array, Shape, new_array
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.device cimport Device
from tensorcore._core.policy.layer cimport ALLOCATOR, DIRECT
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._backend.cpu import delegate, runtime
from tensorcore._core.deferred import Deferred

cdef object attention_kernels = Deferred("tensorcore._backend.cpu.model.attention")
cdef object block_decoder = Deferred("tensorcore._backend.cpu.quantize.decode")
cdef object block_encoder = Deferred("tensorcore._backend.cpu.quantize.encode")
cdef object feedback = Deferred("tensorcore._backend.cpu.quantize.feedback")
cdef object block_fitter = Deferred("tensorcore._backend.cpu.quantize.fit")
cdef object fused = Deferred("tensorcore._backend.cpu.fuse.interpreter")
cdef object indexed_sums = Deferred("tensorcore._backend.cpu.indexing.add_at")
cdef object indexing = Deferred("tensorcore._backend.cpu.indexing.gather_scatter")
cdef object key_kernels = Deferred("tensorcore._backend.cpu.sort.keys")
cdef object knn_dispatch = Deferred("tensorcore._backend.cpu.knn.dispatch")
cdef object library_sorts = Deferred("tensorcore._backend.cpu.sort.numpy_sorts")
cdef object matmuls = Deferred("tensorcore._backend.cpu.matmul.dispatch")
cdef object reductions = Deferred("tensorcore._backend.cpu.reduce.driver")
cdef object rope_kernels = Deferred("tensorcore._backend.cpu.model.rope")


cdef class CpuBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    def usable_devices(self):
        return [self.device]

    cdef Array allocate(self, type cls, DType dtype, const Shape* dims, bint zeroed):
        cdef bint direct = <int>setting(self.device, ALLOCATOR) == DIRECT
        allocator = &DIRECT_MEMORY if direct else &CACHED_MEMORY
        return new_array(cls, dtype, dims, self.device, allocator, zeroed)

    def copy_bytes(self, out, source):
        backend_of(source.device).memory.copy_bytes(out, source)

    def memory_stats(self):
        return runtime.memory_stats()

    def empty_cache(self):
        runtime.empty_cache()

    # Casts and elementwise operations

    cdef object cast(self, Array out, Array source, const CastMode* mode):
        return maps.cast(out, source, mode)

    cdef object map(self, tuple steps, Array out, list inputs, const CastMode* mode):
        return maps.run_steps(steps, out, inputs, mode)

    cdef bint map_small(self, Operation operation, Array out, tuple inputs) noexcept:
        return maps.run_small(operation, out, inputs)

    # Fused functions

    def prepare_fused(self, program):
        return fused.Interpreter(program, self.device).run

    # Random samples and ranges

    cdef object fill_integer_range(
        self, Array out, DType wide, const IntegerRange* values, const CastMode* mode
    ):
        return generators.fill_integer_range(out, wide, values, mode)

    cdef object fill_real_range(self, Array out, const RealRange* values, const CastMode* mode):
        return generators.fill_real_range(out, values, mode)

    cdef bint sample(
        self, str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
    ) except -1:
        return generators.sample(distribution, plan, out, parameters, seen_as)

    cdef int fill_permutation(self, Array out, const RandomBits* random_bits) except -1:
        return generators.fill_permutation(out, random_bits)

    # Reductions

    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    ):
        if (<ReductionPlan>plan).prepared is None:
            (<ReductionPlan>plan).prepared = reductions.CpuReduction(plan)
        return (<ReductionPlan>plan).prepared.run(source, out, reduced, count, divisors, cast_mode)

    # Gather and scatter

    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked):
        return indexing.index_offsets(offsets, earlier, index, length, stride)

    cpdef gather(self, array, first_axis, axes, offsets, dense):
        indexing.copy_indexed(array, first_axis, axes, offsets, dense, False)

    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat):
        indexing.copy_indexed(array, first_axis, axes, offsets, dense, True)

    def add_at(self, target, positions, values):
        indexed_sums.add_at(target, positions, values)

    # Attention and rotary embeddings

    def attention_can_read(self, view):
        return attention_kernels.can_read(view)

    def attention(self, out, statistics, q, k, v, mask, scale, diagonal):
        attention_kernels.attention(out, statistics, q, k, v, mask, scale, diagonal)

    def rope(self, out, x, positions, base, interleaved, compute):
        rope_kernels.rope(out, x, positions, base, interleaved, compute)

    # Sorting

    def recode(self, out, source, layout, inverse):
        return key_kernels.recode(out, source, layout, inverse)

    def counting_sort(self, keys, bits):
        return key_kernels.counting_sort(keys, bits)

    def sort_keys(self, library, keys):
        return library_sorts.sort_keys(library, keys)

    def argsort_keys(self, library, keys):
        return library_sorts.argsort_keys(library, keys)

    def select_first(self, indices, array, layout):
        return key_kernels.select_first(indices, array, layout)

    # Matrix products

    cpdef tuple matmul(self, object plan):
        return matmuls.matmul(plan)

    def quantizing_matmul(self, plan, scheme):
        return matmuls.quantizing_matmul(plan, scheme)

    cpdef bint prefers_real_gemv(self):
        return True

    # Quantizing

    quantizes_on_host = True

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
        knn_dispatch.pairwise_distances(plan, x, y, out)

    def repair_distances(self, plan, x, y, out, may_be_needed):
        knn_dispatch.repair_distances(plan, x, y, out, may_be_needed)

    def new_segment(self, rows):
        return knn_dispatch.Segment(rows)

    def build_prefilter(self, plan, segments, origin, share):
        return knn_dispatch.build_prefilter(plan, segments, origin, share)

    def restore_prefilter(self, plan, segments, arrays, centre, unit):
        return knn_dispatch.restore_prefilter(plan, segments, arrays, centre, unit)

    def knn(self, plan, queries, database, out):
        knn_dispatch.knn(plan, queries, database, out)

    def range_search(self, plan, queries, database, radius, counts, out):
        knn_dispatch.range_search(plan, queries, database, radius, counts, out)

    # Cold functions

    def call_library(self, function, arrays, in_place, work, uses_blas):
        return delegate.call(function, arrays, work, uses_blas)


def new_backend(Device device not None):
    return CpuBackend(device)
