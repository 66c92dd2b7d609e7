"""Runs the kernels that make values from their index. Their callers have checked everything."""

from libc.stdint cimport INT32_MAX, INT32_MIN, int64_t, uint64_t

from tensorcore._core.array cimport Array, Shape, count
from tensorcore._core.counters cimport SAMPLING, Counters, RandomBits
from tensorcore._core.device cimport CPU
from tensorcore._backend.cpu.random.generators cimport (
    RANGES, SAMPLERS, IntegerRange, RealRange, Sampling, kSmallRange, shuffle_range,
)
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob, add_input, fill_random_bits, start_job
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kDown, kFloat, kNative, kSaturate
from tensorcore._dtypes.registry cimport BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64
from tensorcore._ops.cast.convert cimport PLAIN, resolve_cast_mode, run_on_gpu, run_or_raise
from tensorcore._ops.devices cimport allocate, on_gpu

from tensorcore._core.deferred import Deferred

cdef object gpu = Deferred("tensorcore._backend.cuda.random.generators")


cdef CastMode range_cast_mode(Array out, object to_integer) except *:
    if out.dtype.format.kind != kFloat:
        return resolve_cast_mode(out.storage.device, 0, to_integer, None, None)
    if out.dtype.bits < 32:
        return resolve_cast_mode(out.storage.device, count(&out.dims), None, None, None)
    return PLAIN


cdef int fill_range(
    Array out, DType result, TileKernel kernel, const void* parameters, const CastMode* how
) except -1:
    cdef TileJob job
    start_job(&job, out, result, how)
    job.kernel, job.parameters, job.ordered = kernel, parameters, True
    return run_or_raise(&job, out, result)


def fill_integer_range(Array out not None, DType wide not None, uint64_t first, uint64_t step):
    """Value i is `first + i * step` modulo 2^64, read as `wide`."""
    cdef IntegerRange values = IntegerRange(first, step)
    cdef CastMode how = range_cast_mode(out, "toward_zero")
    if on_gpu(out.storage.device):
        run_on_gpu(out, wide, [], gpu.integer_steps(first, step), &how)
    else:
        fill_range(out, wide, RANGES.integers, &values, &how)


def fill_real_range(
    Array out not None, double first, double span, double steps, double scale, end, str to_integer
):
    """Value i is `first + i * span / steps * scale`, but the last is `end` if that is given."""
    cdef int64_t end_index = -1 if end is None else count(&out.dims) - 1
    cdef RealRange values = RealRange(first, span, steps, scale, end_index, 0)
    cdef CastMode how = range_cast_mode(out, to_integer)
    if end is not None:
        values.end = end
    if on_gpu(out.storage.device):
        functor = gpu.real_steps(first, span, steps, scale, end_index, values.end)
        run_on_gpu(out, FLOAT64, [], functor, &how)
    else:
        fill_range(out, FLOAT64, RANGES.reals, &values, &how)


cdef struct Sampler:
    TileKernel kernel
    bint wide  # whether a value takes 64 random bits
    int cost
    CastMode cast_mode
    Sampling sampling


cdef bint run_sampler(
    Sampler* sampler, Array out, tuple parameters, DType seen_as, DType result
) except -1:
    cdef TileJob job
    cdef int refused = 0
    sampler.sampling.refused = &refused
    start_job(&job, out, result, &sampler.cast_mode)
    job.kernel, job.parameters = sampler.kernel, &sampler.sampling
    job.cost, job.ordered = sampler.cost, True
    for parameter in parameters:
        add_input(&job, parameter, seen_as)
    run_or_raise(&job, out, result)
    return not refused


cdef bint draw(
    Sampler* sampler, str name, Counters counters, Array out, tuple parameters, DType seen_as,
    DType result,
) except -1:
    """Parameters with no axis are on the CPU."""
    cdef Sampling* sampling = &sampler.sampling
    cdef Shape scalar
    sampling.fill_random_bits, sampling.format = fill_random_bits, out.dtype.format
    sampling.varies = any([(<Array>parameter).dims.ndim for parameter in parameters])
    # A trial on one value refuses bad scalars at once, and leaves the generator as it was.
    if not sampling.varies:
        scalar.ndim, sampling.random_bits = 0, RandomBits(0, 0, 0)
        trial = allocate(type(out), result, &scalar, CPU)
        if not run_sampler(sampler, trial, parameters, seen_as, result):
            return False
    sampling.random_bits = counters.reserve(SAMPLING, count(&out.dims))
    if not on_gpu(out.storage.device):
        return run_sampler(sampler, out, parameters, seen_as, result)
    random_bits = sampling.random_bits.key, sampling.random_bits.first, sampling.random_bits.domain
    limits = sampling.lowest, sampling.highest, sampling.excluded
    return gpu.fill_samples(name, out, parameters, seen_as, sampler.wide, random_bits, limits)


def fill_samples(Counters counters not None, str distribution, Array out not None, *parameters):
    """False if a parameter is out of its range. The parameters broadcast to `out`."""
    cdef Sampler sampler
    cdef DType result = FLOAT64
    cdef bint wide = not out.dtype.format.fits_32 or (
        out.dtype.format.kind != kFloat and out.dtype.bits > 16
    )
    sampler.wide, sampler.cost, sampler.cast_mode = wide, 4 + 4 * wide, PLAIN
    sampler.sampling.lowest = sampler.sampling.highest = sampler.sampling.excluded = 0
    sampler.cast_mode.overflow = kSaturate
    if distribution == "uniform":
        sampler.kernel, sampler.cast_mode.rounding = SAMPLERS.uniform[wide], kDown
        result = FLOAT64 if wide else FLOAT32
        # Values of the kernel's own format are finite already.
        sampler.cast_mode.overflow = kNative if result is out.dtype else kSaturate
    elif distribution == "normal":
        sampler.kernel = SAMPLERS.normal[wide]
    elif distribution == "exponential":
        sampler.kernel = SAMPLERS.exponential[wide]
    elif distribution == "truncated_normal":
        sampler.kernel = SAMPLERS.truncated_normal[wide]
    elif distribution == "bernoulli":
        sampler.kernel, sampler.wide, result = SAMPLERS.bernoulli, False, BOOL
    else:
        raise ValueError(f"there is no sampler called {distribution!r}")
    return draw(&sampler, distribution, counters, out, parameters, FLOAT64, result)


def fill_integers(
    Counters counters not None, Array out not None, Array low not None, Array high not None,
    bint endpoint, tuple limits not None, bint small,
):
    """False if a range is empty or passes the limits. `small` is what `is_small_range` said."""
    cdef Sampler sampler
    cdef DType wide = INT32 if small else UINT64 if out.dtype is UINT64 else INT64
    sampler.wide, sampler.cost, sampler.cast_mode = not small, 2 if small else 8, PLAIN
    sampler.kernel = SAMPLERS.small_integers if small else SAMPLERS.integers[wide is UINT64]
    sampler.sampling.lowest, sampler.sampling.highest = <uint64_t><int64_t>limits[0], limits[1]
    sampler.sampling.excluded = not endpoint
    name = "small_integers" if small else "integers"
    return draw(&sampler, name, counters, out, (low, high), wide, wide)


def is_small_range(low, last):
    """Whether the faster kernel takes the integers from `low` to `last`, both included."""
    return INT32_MIN <= low <= last <= INT32_MAX and last - low < kSmallRange


def fill_permutation(Counters counters not None, Array out not None):
    """`out` is packed int64, and not on a GPU."""
    cdef RandomBits random_bits = counters.reserve(SAMPLING, count(&out.dims))
    shuffle_range(&random_bits, <int64_t*>out.storage.data, count(&out.dims))
