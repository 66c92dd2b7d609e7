from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._cpu.tiles cimport Narrowing, TileJob
from tensorcore._dtypes.descriptor cimport DType

# Nearest even and native overflow, whatever the policy.
cdef Narrowing PLAIN

cdef Narrowing resolve_narrowing(
    Device device, int64_t values, object rounding, object overflow, object rng
) except *
cdef int run_or_raise(TileJob* job, Array out, DType result) except -1
cdef object gpu_narrowing(const Narrowing* narrowing)
cdef int run_on_gpu(
    Array out, DType result, list inputs, object functor, const Narrowing* narrowing
) except -1
cdef int convert_into(Array out, Array source, const Narrowing* narrowing) except -1
cdef int check_out(object out, DType dtype, Array like) except -1

cpdef Array cast_into(Array out, Array source, object rounding=*, object overflow=*, object rng=*)
cpdef Array converted(Array source, DType dtype)
cpdef Array copied(Array source)
cpdef Array reshape(Array array, object shape, object copy=*)


cdef enum:
    # Values. A shorter write ends before the pool first looks for Ctrl-C.
    LONG_WRITE = 1 << 20
