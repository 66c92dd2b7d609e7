from tensorcore._core.array cimport Array, Shape
from tensorcore._dtypes.descriptor cimport DType

cdef Array make_output(list operands, DType dtype, object out)
cdef bint takes_directly(DType out, DType result) noexcept
cdef object native_if_integer(Array out)
cdef Array as_input(Array array, Array out)
cdef bint overwrites_much(tuple arguments, object out) except -1
cdef bint takes_chunks(Array out, list operands, const Shape* dims) except -1
