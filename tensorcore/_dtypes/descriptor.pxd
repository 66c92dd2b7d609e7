cimport cython
from libc.stdint cimport int64_t

from tensorcore._dtypes.format cimport Format


@cython.final
@cython.no_gc
cdef class DType:
    cdef readonly str name
    cdef readonly int code
    cdef readonly int bits
    cdef readonly int lanes
    cdef readonly DType scalar

    cdef Format format  # of one lane
    cdef DType real  # the scalar itself, or the format of a complex scalar's parts
    cdef int64_t item_bits  # of all lanes
    cdef readonly object _definition  # a FloatDefinition, for a real float

    cpdef DType with_lanes(self, object lanes)


cdef DType define_integer(str name, int code, int bits)
cdef DType define_float(str name, int code, object definition)
cdef DType define_complex(str name, int code, DType part)
