from libc.stdint cimport int64_t, uint8_t, uint32_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE, Conversion, TileBuffer
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport RandomBits, kRandomBitsGroup
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format

cdef enum:
    MAX_INPUTS = 3
    CHUNK = 16 * TILE  # values per thread task, for a kernel of cost 1
    THREADS_FROM = 3 * CHUNK  # waking a distant core takes as long as one or two chunks


# Inputs are read and converted, a kernel maps them, and its result is converted and written.
cdef struct TileJob:
    TileKernel kernel  # NULL passes the one input through
    const void* parameters
    int cost  # per value, relative to an addition; a dearer kernel uses threads sooner
    bint ordered  # whether the kernel depends on `start`

    # The output comes first.
    int operands
    StridedIterator iterators[MAX_INPUTS + 1]
    Conversion conversions[MAX_INPUTS + 1]
    const Format* result
    const Format* target
    CastMode cast_mode

    # Set under kRaise: the first result that does not fit, and its row-major index.
    int64_t overflow_index
    uint8_t overflowed[8]


cdef void start_job(TileJob* job, Array out, DType result, const CastMode* cast_mode) noexcept
cdef void add_input(TileJob* job, Array array, DType seen_as) noexcept
cdef bint run_job(TileJob* job, int threads) except -1
cdef object run_or_report(TileJob* job, Array out)
cdef void fill_random_bits(
    const RandomBits* random_bits, int64_t start, int64_t n, uint32_t* words
) noexcept nogil


cdef inline uint32_t* random_bits_from(
    const RandomBits* random_bits, int64_t start, int64_t n, TileBuffer* buffer
) noexcept nogil:
    """Random bits for at most a tile of values from any index. Philox makes whole groups."""
    cdef int64_t lead = start % kRandomBitsGroup
    fill_random_bits(random_bits, start - lead, lead + n, <uint32_t*>buffer.bytes)
    return <uint32_t*>buffer.bytes + lead
