"""A GPU as a `Backend`. Each method hands over to its family's folder."""

from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.base cimport Backend
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device

from tensorcore._core.deferred import Deferred

cdef object records = Deferred("tensorcore._backend.cuda.runtime.records")
cdef object reductions = Deferred("tensorcore._backend.cuda.reduce.launches")
cdef object indexing = Deferred("tensorcore._backend.cuda.indexing.gather_scatter")
cdef object key_kernels = Deferred("tensorcore._backend.cuda.sort.keys")
cdef object selection = Deferred("tensorcore._backend.cuda.sort.selection")


cdef object cast_mode_record(const CastMode* cast_mode):
    bits = &cast_mode.random_bits
    random_bits = records.RandomBits(bits.key, bits.first, bits.domain)
    rounding = records.Rounding(cast_mode.rounding)
    return records.CastMode(rounding, records.Overflow(cast_mode.overflow), random_bits)


cdef class CudaBackend(Backend):
    """`Backend` says what each method does."""

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    reduction_chunk = 1 << 22  # a chunk must outlast the calls that launch its kernels
    random_bits_span_output = True

    cdef reduce(
        self, plan, Array source, Array out, uint64_t reduced, int64_t count,
        const double* divisors, const CastMode* cast_mode,
    ):
        return reductions.run_reduction(
            plan, source, out, reduced, (divisors[0], divisors[1]), cast_mode_record(cast_mode)
        )

    # Gather and scatter

    cpdef index_offsets(self, offsets, earlier, index, length, stride, checked):
        return indexing.index_offsets(offsets, earlier, index, length, stride, checked)

    cpdef gather(self, array, first_axis, axes, offsets, dense):
        return indexing.gather(array, first_axis, axes, offsets, dense)

    cpdef scatter(self, array, first_axis, axes, offsets, dense, may_repeat):
        return indexing.scatter(array, first_axis, axes, offsets, dense, may_repeat)

    # Sorting

    library_flushes_subnormals = True
    max_selection = 256  # selection.MOST
    has_search_kernel = True

    def recode(self, out, source, layout, inverse):
        return key_kernels.recode(out, source, layout, inverse)

    def select_first(self, indices, array, layout):
        selection.first_keys(array, indices.shape[-1], layout, indices)

    def search_sorted(self, needles, ordered, answer):
        return key_kernels.search_sorted(needles, ordered, answer)

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


def new_backend(Device device not None):
    return CudaBackend(device)
