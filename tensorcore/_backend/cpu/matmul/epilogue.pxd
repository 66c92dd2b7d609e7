from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.matmul.problem cimport Product
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator


cdef struct Store:
    StridedIterator iterator
    int64_t columns
    int size  # of a sum
    Conversion conversion
    Conversion check
    Conversion widening  # of a sum that does not fit
    CastMode cast_mode

    # Set under kRaise: the first sum that does not fit, and its row-major index; or -1.
    int64_t overflow_index
    double overflowed
    char lock


cdef void start_store(Store* store, Product* product, Array out, const CastMode* how) noexcept
