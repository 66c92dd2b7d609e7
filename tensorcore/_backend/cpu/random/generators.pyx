# kernels: random
"""The kernels that make values from their index, for this process's instruction set."""

from libc.stdint cimport int64_t

from tensorcore._core.counters cimport RandomBits
from tensorcore._backend.cpu.cast.conversion cimport TILE
from tensorcore._backend.cpu.runtime cimport ISA, Isa, run_chunks
from tensorcore._backend.cpu.elementwise.tiles cimport fill_random_bits


cdef extern from "kernels/random/table.h" namespace "tc" nogil:
    const RangeKernels* range_kernels(Isa isa)
    const SamplerKernels* sampler_kernels(Isa isa)


assert <int>TILE <= <int>kSamplerTile, "the tile loop's tiles have outgrown the samplers' buffers"

RANGES = range_kernels(ISA)
SAMPLERS = sampler_kernels(ISA)


cdef struct Shuffle:
    Sampling sampling
    int64_t* values
    int64_t n


cdef void shuffle_tile(void* context, int64_t tile, int worker) noexcept nogil:
    cdef Shuffle* job = <Shuffle*>context
    cdef int64_t start = tile * kSamplerTile
    SAMPLERS.shuffle_in(&job.sampling, start, min(job.n - start, <int64_t>kSamplerTile), job.values)


cdef int shuffle_range(const RandomBits* random_bits, int64_t* values, int64_t n) except -1:
    """Writes 0 to n - 1 in random order. Each tile needs those before it, so it is serial."""
    cdef Shuffle job
    job.sampling.fill_random_bits, job.sampling.random_bits, job.values, job.n = fill_random_bits, random_bits[0], values, n
    return run_chunks(shuffle_tile, &job, (n + kSamplerTile - 1) // kSamplerTile, 1)
