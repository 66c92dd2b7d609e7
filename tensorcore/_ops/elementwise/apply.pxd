cimport cython

from tensorcore._ops.elementwise.resolve cimport TypeRules


@cython.final
cdef class Elementwise(TypeRules):
    cdef dict __dict__

    cdef object apply(self, tuple arguments, object out)
    cdef object promote_and_run(self, tuple arguments, object out)


cpdef bint is_operand(object value) except -1
