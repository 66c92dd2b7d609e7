from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, locate
from tensorcore._core.counters cimport RandomBits
from tensorcore._dtypes.format cimport Format


cdef struct Loader:
    const StridedIterator* iterator
    Conversion cast
    Conversion decode
    bint converts  # whether either has a step
    int width  # of the kernel's values, in bytes


cdef struct Storer:
    const StridedIterator* iterator
    Conversion check
    Conversion encode
    const RandomBits* random_bits
    int width


# The first result that does not fit under kRaise.
cdef struct FirstOverflow:
    int64_t position  # in the storage, in bits
    uint8_t value[8]


cdef void open_loader(
    Loader* loader, const StridedIterator* iterator, const Format* stored, const Format* cast,
    const Format* compute,
) noexcept
cdef void open_storer(
    Storer* storer, const StridedIterator* iterator, const Format* result, const Format* stored,
    const CastMode* cast_mode,
) noexcept
cdef void load_run(const Loader* loader, int64_t start, int64_t n, void* to) noexcept nogil
cdef void store_run(
    const Storer* storer, int64_t start, int64_t n, const void* results, FirstOverflow* first
) noexcept nogil


cdef inline uint8_t* place_for(const Storer* storer, int64_t start, int64_t n) noexcept nogil:
    """Where a kernel can put these results itself, or NULL if they need `store_run`."""
    return <uint8_t*>(NULL if storer.encode.length else locate(storer.iterator, start, n))
