from libc.stdint cimport int64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._backend.cpu.matmul.problem cimport Problem
from tensorcore._core.array cimport Array


cdef struct Store:
    StridedIterator iterator
    int64_t columns
    int size  # of a sum
    Conversion conversion
    Conversion check
    Conversion widening  # of a sum that does not fit
    CastMode cast_mode

    # Set under kRaise: the row-major index of the first sum that overflows, or -1; and that sum.
    int64_t overflow_index
    double overflowed
    char lock


cdef void start_store(Store* store, Problem* problem, Array out, const CastMode* how) noexcept
