"""The plan of `Backend.map`: a tuple of steps, each an operation with its types resolved."""

cimport cython

from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat
from tensorcore._dtypes.registry cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64


cdef extern from * namespace "tc" nogil:
    """
    #define TC_ISA scalar
    #include "shared/op_table.h"
    """
    enum:
        kF32, kF64, kBf16, kF16

    struct Traits "tc::scalar::ops::Traits":
        const char* name
        int arity, domains
        bint predicate

    const Traits* TRAITS "tc::scalar::ops::Operations<tc::scalar::ops::Traits>::kRows"


@cython.final
cdef class Operation:
    """A row of shared/op_table.h; or "where", which moves codes and so takes every format."""

    def __init__(self, str name not None):
        self.name, self.arity, self.index = name, 3, -1
        if name == "where":
            return
        cdef bytes wanted = name.encode()
        cdef const Traits* row = TRAITS
        while row.name != NULL and row.name != wanted:
            row += 1
        if row.name == NULL:
            raise LookupError(f"no operation is called {name}")
        self.index, self.arity = row - TRAITS, row.arity
        self.domains, self.is_predicate = row.domains, row.predicate


WHERE = Operation("where")


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Step:
    """An operation and its types. A predicate gives bool, and any other the compute type."""


cdef Step new_step(Operation operation, DType dtype, DType compute_type):
    cdef Step step = Step.__new__(Step)
    step.operation, step.dtype, step.compute_type = operation, dtype, compute_type
    return step


cdef int domain_of(DType dtype) noexcept:
    """The `Domain` of shared/op_traits.h that reads a scalar format as it is stored, or -1."""
    cdef int size
    if dtype is FLOAT32 or dtype is FLOAT64:
        return <int>kF32 if dtype is FLOAT32 else <int>kF64
    if dtype.format.kind < kFloat and dtype.bits >= 8:
        size = (dtype.bits > 8) + (dtype.bits > 16) + (dtype.bits > 32)
        return 2 * size + dtype.format.is_signed
    return <int>kBf16 if dtype is BFLOAT16 else <int>kF16 if dtype is FLOAT16 else -1
