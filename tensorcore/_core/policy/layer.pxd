cimport cython
from cpython.ref cimport PyObject


# In the order of FIELDS.
cdef enum Field:
    DEVICE
    FLOAT_DTYPE
    INT_DTYPE
    ROUNDING
    OVERFLOW
    PRECISION
    ALLOW_TF32
    ALLOCATOR
    THREADS
    FIELD_COUNT

cdef enum AllocatorChoice:
    CACHED
    DIRECT


@cython.final
@cython.no_gc
cdef class Layer:
    cdef object device  # the one that it speaks for; None for all
    cdef PyObject* values[<int>FIELD_COUNT]  # owned. NULL where unset, and a choice as its index
    cdef str label

    cdef void store(self, Field field, object value) noexcept
    cdef int update(self, dict fields) except -1


cdef inline bint has(Layer layer, Field field) noexcept:
    return layer.values[<int>field] != NULL


cdef inline object value_in(Layer layer, Field field):
    cdef PyObject* value = layer.values[<int>field]
    return None if value == NULL else <object>value


cdef Layer new_layer(object device, str label)
cdef object checked_value(Field field, object value)
cdef object public_value(Field field, object value)
cdef dict dtype_field(object spec)
