from tensorcore._backend.plans.elementwise cimport Operation, Step
from tensorcore._dtypes.descriptor cimport DType


cdef class TypeRules:
    cdef readonly Operation operation
    cdef bint makes_floats, makes_bools, takes_floats, takes_complex, takes_bools
    cdef TypeRules on_integers, on_bools
    cdef dict by_number


cdef DType common_dtype(list operands)
cpdef Step resolve(TypeRules rules, list operands)


cdef inline bint in_range(object integer, DType dtype) except -1:
    return dtype.format.lowest <= integer <= dtype.format.highest
