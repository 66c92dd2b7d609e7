# kernels: random
"""Runs the kernels that make values from their index: ranges and random samples."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE
from tensorcore._backend.cpu.elementwise.tiles cimport (
    TileJob, add_input, fill_random_bits, run_or_report, start_job,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, TileKernel, run_chunks
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array, count
from tensorcore._core.counters cimport RandomBits
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kDown, kNative, kNearestEven, kSaturate
from tensorcore._dtypes.registry cimport BOOL, FLOAT32, FLOAT64, UINT64


cdef extern from "kernels/random/table.h" namespace "tc" nogil:
    struct RangeKernels:
        TileKernel integers, reals

    enum:
        kSamplerTile

    struct Sampling:
        void (*fill_random_bits)(
            const RandomBits* random_bits, int64_t start, int64_t n, uint32_t* words
        ) noexcept nogil
        RandomBits random_bits
        Format format
        bint varies
        int* refused
        uint64_t lowest, highest, excluded

    struct SamplerKernels:
        TileKernel uniform[2]
        TileKernel normal[2]
        TileKernel exponential[2]
        TileKernel truncated_normal[2]
        TileKernel bernoulli, small_integers
        TileKernel integers[2]
        void (*shuffle_in)(
            const Sampling* sampling, int64_t start, int64_t n, int64_t* values
        ) noexcept nogil

    const RangeKernels* range_kernels(Isa isa)
    const SamplerKernels* sampler_kernels(Isa isa)


assert <int>TILE <= <int>kSamplerTile, "the tile loop's tiles have outgrown the samplers' buffers"

cdef const RangeKernels* RANGES = range_kernels(ISA)
cdef const SamplerKernels* SAMPLERS = sampler_kernels(ISA)


cdef object fill_integer_range(
    Array out, DType wide, const IntegerRange* values, const CastMode* mode
):
    cdef TileJob job
    start_job(&job, out, wide, mode)
    job.kernel, job.parameters, job.ordered = RANGES.integers, values, True
    return run_or_report(&job, out)


cdef object fill_real_range(Array out, const RealRange* values, const CastMode* mode):
    cdef TileJob job
    start_job(&job, out, FLOAT64, mode)
    job.kernel, job.parameters, job.ordered = RANGES.reals, values, True
    return run_or_report(&job, out)


cdef bint sample(
    str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
) except -1:
    cdef TileKernel kernel
    cdef DType result = seen_as
    cdef CastMode mode
    mode.rounding, mode.overflow = kNearestEven, kSaturate
    cdef int refused = 0, cost = 8 if plan.wide else 4
    if distribution == "uniform":
        kernel, result = SAMPLERS.uniform[plan.wide], FLOAT64 if plan.wide else FLOAT32
        # Values of the kernel's own format are finite already.
        mode.rounding, mode.overflow = kDown, kNative if result is out.dtype else kSaturate
    elif distribution == "normal":
        kernel = SAMPLERS.normal[plan.wide]
    elif distribution == "exponential":
        kernel = SAMPLERS.exponential[plan.wide]
    elif distribution == "truncated_normal":
        kernel = SAMPLERS.truncated_normal[plan.wide]
    elif distribution == "bernoulli":
        kernel, result = SAMPLERS.bernoulli, BOOL
    elif distribution == "small_integers":
        kernel, mode.overflow, cost = SAMPLERS.small_integers, kNative, 2
    elif distribution == "integers":
        kernel, mode.overflow = SAMPLERS.integers[seen_as is UINT64], kNative
    else:
        raise ValueError(f"there is no sampler called {distribution!r}")

    cdef Sampling sampling
    sampling.fill_random_bits, sampling.random_bits = fill_random_bits, plan.random_bits
    sampling.format, sampling.varies, sampling.refused = out.dtype.format, False, &refused
    sampling.lowest, sampling.highest, sampling.excluded = plan.lowest, plan.highest, plan.excluded
    cdef TileJob job
    start_job(&job, out, result, &mode)
    job.kernel, job.parameters, job.cost, job.ordered = kernel, &sampling, cost, True
    for parameter in parameters:
        add_input(&job, parameter, seen_as)
        sampling.varies |= (<Array>parameter).dims.ndim != 0
    run_or_report(&job, out)
    return not refused


cdef struct Shuffle:
    Sampling sampling
    int64_t* values
    int64_t n


cdef void shuffle_tile(void* context, int64_t tile, int worker) noexcept nogil:
    cdef Shuffle* job = <Shuffle*>context
    cdef int64_t start = tile * kSamplerTile
    SAMPLERS.shuffle_in(&job.sampling, start, min(job.n - start, <int64_t>kSamplerTile), job.values)


cdef int fill_permutation(Array out, const RandomBits* random_bits) except -1:
    """Each tile's swaps depend on those before it, so this uses one thread."""
    cdef Shuffle job
    job.sampling.fill_random_bits, job.sampling.random_bits = fill_random_bits, random_bits[0]
    job.values, job.n = <int64_t*>out.storage.data, count(&out.dims)
    return run_chunks(shuffle_tile, &job, (job.n + kSamplerTile - 1) // kSamplerTile, 1)
