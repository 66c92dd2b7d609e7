cimport cython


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
    cdef list values  # by Field: None where unset, and a choice as its index
    cdef str label

    cdef int update(self, dict fields) except -1
    cdef bint sets(self, Field field) noexcept


cdef Layer new_layer(object device, str label)
cdef object checked_value(Field field, object value)
cdef object public_value(Field field, object value)
cdef dict dtype_field(object spec)
