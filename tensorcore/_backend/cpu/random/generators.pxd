from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.random cimport IntegerRange, RealRange, SamplePlan
from tensorcore._core.array cimport Array
from tensorcore._core.counters cimport RandomBits
from tensorcore._dtypes.descriptor cimport DType

cdef object fill_integer_range(
    Array out, DType wide, const IntegerRange* values, const CastMode* mode
)
cdef object fill_real_range(Array out, const RealRange* values, const CastMode* mode)
cdef bint sample(
    str distribution, const SamplePlan* plan, Array out, tuple parameters, DType seen_as
) except -1
cdef int fill_permutation(Array out, const RandomBits* random_bits) except -1
