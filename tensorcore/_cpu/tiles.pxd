from libc.stdint cimport int64_t, uint8_t, uint32_t

from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport Noise, kNoiseGroup
from tensorcore._cpu.conversion cimport TILE, Conversion, TileBuffer
from tensorcore._cpu.runtime cimport TileKernel
from tensorcore._cpu.walk cimport Walk
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, Overflow, Rounding

cdef enum:
    MAX_INPUTS = 3
    CHUNK = 16 * TILE  # values of cost 1 that a thread takes at a time
    THREADS_FROM = 3 * CHUNK  # handing a job to a distant core takes as long as one or two


# How values are narrowed to their destination.
cdef struct Narrowing:
    Rounding rounding
    Overflow overflow
    Noise noise  # under kStochastic: a word for each value, by row-major index


# Inputs are read and converted, a kernel maps them, and its result is converted and written.
cdef struct TileJob:
    TileKernel kernel  # NULL passes the one input through
    const void* parameters
    int cost  # of a value, relative to an addition; decides how soon threads pay
    bint ordered  # whether the kernel depends on `start`

    # The output comes first.
    int operands
    Walk walks[MAX_INPUTS + 1]
    Conversion conversions[MAX_INPUTS + 1]
    const Format* result
    const Format* target
    Narrowing narrowing

    # Set under kRaise: the first result that does not fit, and its row-major index.
    int64_t misfit_index
    uint8_t misfit[8]


cdef void start_job(TileJob* job, Array out, DType result, const Narrowing* narrowing) noexcept
cdef void add_input(TileJob* job, Array array, DType seen_as) noexcept
cdef bint run_job(TileJob* job, int threads) except -1
cdef void fill_noise(const Noise* noise, int64_t start, int64_t n, uint32_t* words) noexcept nogil


cdef inline uint32_t* noise_from(
    const Noise* noise, int64_t start, int64_t n, TileBuffer* room
) noexcept nogil:
    """The words of at most a tile of values, from any index. Noise is made in whole groups."""
    cdef int64_t lead = start % kNoiseGroup
    fill_noise(noise, start - lead, lead + n, <uint32_t*>room.bytes)
    return <uint32_t*>room.bytes + lead
