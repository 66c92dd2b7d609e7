cimport cython

from tensorcore._dtypes.descriptor cimport DType


@cython.final
cdef class Operation:
    cdef readonly str name
    cdef readonly int arity
    cdef readonly bint is_predicate
    cdef int index  # its row in shared/op_table.h
    cdef int domains  # a bit for each `Domain` that its functor takes


@cython.final
cdef class Step:
    cdef readonly Operation operation
    cdef readonly DType dtype  # the operands' promoted format, with its lanes
    cdef readonly DType compute_type  # the scalar format in which the functor gets them


cdef Operation WHERE

cdef Step new_step(Operation operation, DType dtype, DType compute_type)
cdef int domain_of(DType dtype) noexcept


cdef inline bint has_domain(Operation operation, DType dtype) noexcept:
    cdef int domain = domain_of(dtype)
    return domain >= 0 and operation.domains >> domain & 1
