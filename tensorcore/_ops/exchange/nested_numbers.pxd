from tensorcore._core.array cimport Array, Shape
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType


# What a nested sequence holds, as bits.
cdef enum:
    BOOLS = 1
    INTEGERS = 2
    FLOATS = 4
    COMPLEXES = 8
    ARRAYS = 16


cdef inline bint is_sequence(object source) noexcept:
    return isinstance(source, (list, tuple)) or type(source) is range


cdef int kind_of(object leaf) except -1
cdef int measure(object source, Shape* dims) except -1
cdef int flatten(object source, const Shape* dims, int depth, list leaves) except -1
cdef DType default_dtype(int kinds, Device device)
cdef Array from_leaves(
    type cls, list leaves, int kinds, const Shape* dims, DType dtype, Device device
)
