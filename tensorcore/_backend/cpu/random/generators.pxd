from libc.stdint cimport int64_t, uint32_t, uint64_t

from tensorcore._core.counters cimport RandomBits
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/random/table.h" namespace "tc" nogil:
    struct IntegerRange:
        uint64_t first
        uint64_t step

    struct RealRange:
        double first
        double span
        double steps
        double scale
        int64_t end_index
        double end

    struct RangeKernels:
        TileKernel integers
        TileKernel reals

    enum:
        kSamplerTile
        kSmallRange

    struct Sampling:
        void (*fill_random_bits)(
            const RandomBits* random_bits, int64_t start, int64_t n, uint32_t* words
        ) noexcept nogil
        RandomBits random_bits
        Format format
        bint varies
        int* refused
        uint64_t lowest
        uint64_t highest
        uint64_t excluded

    struct SamplerKernels:
        TileKernel uniform[2]
        TileKernel normal[2]
        TileKernel exponential[2]
        TileKernel truncated_normal[2]
        TileKernel bernoulli
        TileKernel small_integers
        TileKernel integers[2]
        void (*shuffle_in)(
            const Sampling* sampling, int64_t start, int64_t n, int64_t* values
        ) noexcept nogil


cdef const RangeKernels* RANGES
cdef const SamplerKernels* SAMPLERS

cdef int shuffle_range(const RandomBits* random_bits, int64_t* values, int64_t n) except -1
