from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType


cdef class PreparedReduction:
    cdef run(
        self, Array source, Array out, uint64_t reduced, int64_t count, const double* divisors,
        const CastMode* cast_mode,
    )


cdef class ReductionPlan:
    cdef readonly tuple stages, ranking
    cdef readonly DType cast, compute, result, dtype
    cdef readonly bint is_scan, per_value
    cdef bint averages[2]
    cdef bint uses_policy
    cdef str needs_values
    cdef PreparedReduction prepared  # None until a back end caches its own form here
