from libc.stdint cimport int64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

# Nearest even and native overflow, whatever the policy.
cdef CastMode PLAIN

cdef CastMode resolve_cast_mode(
    Device device, int64_t values, object rounding, object overflow, object rng
) except *
cdef int raise_overflow(int64_t position, bytes code, DType result, Array out) except -1
cdef int convert_into(Array out, Array source, const CastMode* cast_mode) except -1
cdef int check_out(object out, DType dtype, Array like) except -1

cpdef Array cast_into(Array out, Array source, object rounding=*, object overflow=*, object rng=*)
cpdef Array converted(Array source, DType dtype)
cpdef Array copied(Array source)
cpdef Array reshape(Array array, object shape, object copy=*)


cdef enum:
    LONG_WRITE = 1 << 20  # values; a shorter write ends before the pool first looks for Ctrl-C


cdef inline int check_overflow(object overflowed, DType result, Array out) except -1:
    """Raises if a back end gave an `Overflowed`, whose code has the format `result`."""
    return 0 if overflowed is None else raise_overflow(overflowed[0], overflowed[1], result, out)
