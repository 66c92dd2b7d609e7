from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise.tiles cimport TileJob
from tensorcore._dtypes.descriptor cimport DType

# Nearest even and native overflow, whatever the policy.
cdef CastMode PLAIN

cdef CastMode resolve_cast_mode(
    Device device, int64_t values, object rounding, object overflow, object rng
) except *
cdef int run_or_raise(TileJob* job, Array out, DType result) except -1
cdef object gpu_cast_mode(const CastMode* cast_mode)
cdef int run_on_gpu(
    Array out, DType result, list inputs, object functor, const CastMode* cast_mode
) except -1
cdef int convert_into(Array out, Array source, const CastMode* cast_mode) except -1
cdef int check_out(object out, DType dtype, Array like) except -1

cpdef Array cast_into(Array out, Array source, object rounding=*, object overflow=*, object rng=*)
cpdef Array converted(Array source, DType dtype)
cpdef Array copied(Array source)
cpdef Array reshape(Array array, object shape, object copy=*)


cdef enum:
    # Values. A shorter write ends before the pool first looks for Ctrl-C.
    LONG_WRITE = 1 << 20
