"""Runs the kernels that make values from their index. Their callers have checked everything."""

from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.array cimport Array, count
from tensorcore._cpu.generators cimport RANGES, IntegerRange, RealRange
from tensorcore._cpu.runtime cimport TileKernel
from tensorcore._cpu.tiles cimport Narrowing, TileJob, start_job
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat
from tensorcore._dtypes.registry cimport FLOAT64
from tensorcore._ops.cast cimport PLAIN, resolve_narrowing, run_or_raise


cdef int fill_range(
    Array out, DType result, TileKernel kernel, const void* parameters, object to_integer
) except -1:
    cdef Narrowing how = PLAIN
    cdef TileJob job
    if out.dtype.format.kind != kFloat:
        how = resolve_narrowing(out.storage.device, 0, to_integer, None, None)
    elif out.dtype.bits < 32:
        how = resolve_narrowing(out.storage.device, count(&out.dims), None, None, None)
    start_job(&job, out, result, &how)
    job.kernel, job.parameters, job.ordered = kernel, parameters, True
    return run_or_raise(&job, out, result)


def fill_integer_range(Array out not None, DType wide not None, uint64_t first, uint64_t step):
    """Value i is `first + i * step` modulo 2^64, read as `wide`."""
    cdef IntegerRange values = IntegerRange(first, step)
    fill_range(out, wide, RANGES.integers, &values, "toward_zero")


def fill_real_range(
    Array out not None, double first, double span, double steps, double scale, end, str to_integer
):
    """Value i is `(first + i * span / steps) * scale`, but the last is `end` if that is given."""
    cdef int64_t end_index = -1 if end is None else count(&out.dims) - 1
    cdef RealRange values = RealRange(first, span, steps, scale, end_index, 0)
    if end is not None:
        values.end = end
    fill_range(out, FLOAT64, RANGES.reals, &values, to_integer)
