from tensorcore._core.array cimport Array, Shape
from tensorcore._dtypes.descriptor cimport DType

cpdef int normalise_axis(object axis, int ndim) except -1
cpdef tuple normalise_axes(object axes, int ndim)
cdef int broadcast_into(Shape* dims, const Shape* other) except -1
cdef Array broadcast(Array array, const Shape* dims)
cpdef bint is_basic_index(object key) except -1
cpdef Array subview(Array array, object key)
cpdef Array permuted(Array array, object axes)
cdef int resolve_shape(Array array, object spec, Shape* dims) except -1
cdef Array reshaped(Array array, const Shape* dims)
cpdef Array reinterpreted(Array array, DType dtype)
cpdef Array split_lanes(Array array)
cpdef Array split_parts(Array array)
cpdef Array join_lanes(Array array, DType dtype)
