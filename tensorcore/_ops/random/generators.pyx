"""Plans ranges and samples, and reserves their random bits. The arguments are already checked."""

from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array, Shape, count
from tensorcore._core.counters cimport SAMPLING, Counters, RandomBits
from tensorcore._core.device cimport CPU
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat
from tensorcore._dtypes.registry cimport FLOAT64, INT32, INT64, UINT64
from tensorcore._ops.cast.convert cimport PLAIN, check_overflow, resolve_cast_mode
from tensorcore._ops.devices cimport allocate


cdef CastMode range_cast_mode(Array out, object to_integer) except *:
    if out.dtype.format.kind != kFloat:
        return resolve_cast_mode(out.storage.device, 0, to_integer, None, None)
    if out.dtype.bits < 32:
        return resolve_cast_mode(out.storage.device, count(&out.dims), None, None, None)
    return PLAIN


def fill_integer_range(Array out not None, DType wide not None, uint64_t first, uint64_t step):
    """Value i is `first + i * step` modulo 2^64, read as `wide`."""
    cdef IntegerRange values = IntegerRange(first, step)
    cdef CastMode mode = range_cast_mode(out, "toward_zero")
    overflowed = backend_of(out.storage.device).fill_integer_range(out, wide, &values, &mode)
    check_overflow(overflowed, wide, out)


def fill_real_range(
    Array out not None, double first, double span, double steps, double scale, end, str to_integer
):
    """Value i is `first + i * span / steps * scale`, but the last is `end` if that is given."""
    cdef RealRange values = RealRange(first, span, steps, scale, -1, 0)
    cdef CastMode mode = range_cast_mode(out, to_integer)
    if end is not None:
        values.end_index, values.end = count(&out.dims) - 1, end
    overflowed = backend_of(out.storage.device).fill_real_range(out, &values, &mode)
    check_overflow(overflowed, FLOAT64, out)


cdef bint draw(
    str name, SamplePlan* plan, Counters counters, Array out, tuple parameters, DType seen_as
) except -1:
    """Scalar parameters are on the CPU, where a trial on one value checks them.

    So bad scalars leave the generator as it was, and good ones need no wait for a GPU.
    """
    cdef Shape scalar
    scalar.ndim = 0
    if not any([(<Array>parameter).dims.ndim for parameter in parameters]):
        trial = allocate(type(out), out.dtype, &scalar, CPU)
        if not backend_of(CPU).sample(name, plan, trial, parameters, seen_as):
            return False
    plan.random_bits = counters.reserve(SAMPLING, count(&out.dims))
    return backend_of(out.storage.device).sample(name, plan, out, parameters, seen_as)


def fill_samples(Counters counters not None, str distribution, Array out not None, *parameters):
    """False if a parameter is out of its range. The parameters broadcast to `out`."""
    cdef bint wide = distribution != "bernoulli" and (
        not out.dtype.format.fits_32 or (out.dtype.format.kind != kFloat and out.dtype.bits > 16)
    )
    cdef SamplePlan plan = SamplePlan(wide, RandomBits(0, 0, 0), 0, 0, 0)
    return draw(distribution, &plan, counters, out, parameters, FLOAT64)


def fill_integers(
    Counters counters not None, Array out not None, Array low not None, Array high not None,
    bint endpoint, tuple limits not None, bint small,
):
    """False if a range is empty or passes the limits. A `small` range takes 32 bits a value."""
    cdef DType wide = INT32 if small else UINT64 if out.dtype is UINT64 else INT64
    cdef uint64_t lowest = <int64_t>limits[0], highest = limits[1]
    cdef SamplePlan plan = SamplePlan(not small, RandomBits(0, 0, 0), lowest, highest, not endpoint)
    return draw("small_integers" if small else "integers", &plan, counters, out, (low, high), wide)


def fill_permutation(Counters counters not None, Array out not None):
    """`out` is contiguous int64, on the CPU."""
    cdef RandomBits random_bits = counters.reserve(SAMPLING, count(&out.dims))
    backend_of(out.storage.device).fill_permutation(out, &random_bits)
