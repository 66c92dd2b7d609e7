cimport cython

from tensorcore._backend.cpu.elementwise.kernels cimport OpKernels


@cython.final
cdef class Elementwise:
    cdef const OpKernels* kernels
    cdef bint makes_floats
    cdef bint makes_bools
    cdef bint takes_floats
    cdef bint takes_complex
    cdef bint takes_bools
    cdef Elementwise on_integers
    cdef Elementwise on_bools
    cdef dict by_number
    cdef dict __dict__

    cdef object apply(self, tuple arguments, object out)
    cdef object promote_and_run(self, tuple arguments, object out)


cpdef bint is_operand(object value) except -1
