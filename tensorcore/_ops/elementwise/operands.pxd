from tensorcore._backend.plans.elementwise cimport Step
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType

cdef bint is_number(object value) except -1
cdef list gather_operands(tuple arguments, object beside)
cdef Array number_input(object number, Step step, Array out)
cdef Array number_as(object number, DType dtype, Array out)
cdef object as_bools(object value)
