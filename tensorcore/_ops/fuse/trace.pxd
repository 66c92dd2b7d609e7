cimport cython
from libc.stdint cimport int64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.elementwise cimport Operation
from tensorcore._core.array cimport Array, Shape
from tensorcore._core.device cimport Device
from tensorcore._core.symbolic cimport Symbolic
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Overflow, Rounding
from tensorcore._ops.elementwise.resolve cimport TypeRules


# A `Node` in the record, where its shape follows it. Formats and operations are never freed.
cdef struct Entry:
    void* held
    void* format
    void* compute
    void* operation
    int arguments[3]
    int slot
    short role, method, ndim
    char rounding, overflow


cdef class Traced


@cython.final
@cython.no_gc
cdef class Trace:
    cdef int64_t* words  # the record, which starts on the caller's stack
    cdef int64_t* allocated
    cdef int64_t used, capacity
    cdef int nodes
    cdef list slots  # None once the call has returned
    cdef list copies  # of the arguments' lists and dicts, each with its first keys and values
    cdef Device device
    cdef type cls
    cdef bint reads_policy

    cdef Entry* add(self, int role, const Shape* dims, DType held, DType format) except NULL
    cdef CastMode cast_mode(self, int64_t values, rounding, overflow, rng) except *
    cdef int keep(self, object value) except -1
    cdef Traced latest(self, const Shape* dims, DType held, DType format)
    cdef Traced input(self, object source)
    cdef object argument(self, object value, object others)
    cdef object container(self, object value, object others)
    cdef int check_copies(self) except -1
    cdef object term(self, object value)
    cdef Traced cast(self, Traced x, DType format, const CastMode* mode, int role=*)
    cdef object as_bools(self, object term)
    cdef Traced apply(self, TypeRules rules, object x, object y, object z)
    cdef Traced where(self, object condition, object x, object y)
    cdef object fitted(self, object term, DType format, DType compute)
    cdef Traced map(self, Operation operation, DType format, DType compute, x, y, z)
    cdef int refer(self, object term, Shape* dims) except? -1
    cdef Array output(self, Traced x, object out)
    cdef Array new_output(self, Traced x)


@cython.final
@cython.no_gc
cdef class Traced(Symbolic):
    cdef Trace trace
    cdef int node
    cdef readonly DType dtype
    cdef readonly DType _held
    cdef Rounding rounding  # the policy's where it was computed, in case it is a result
    cdef Overflow overflow
    cdef bint is_input
    cdef list views  # made by `x[..., None]`, which change with it
    cdef Shape dims

    cdef int point_to(self, Traced base) except -1
    cpdef Traced _labelled(self, DType format)
    cpdef Traced _reduce_rows(self, int method, DType compute, bint keepdims, Traced centre=*)


cdef int raise_escaped() except -1
cdef Array checked_output(object out, DType format, const Shape* dims, Device device)
cdef Traced overwrite(object out, Traced result)
cdef list decode(bytes record)
