cimport cython

from tensorcore._core.policy.layer cimport Layer


cdef class Scope:
    cdef tuple layers


# One entry into a scope. Frames never change, so tasks can share the ones they inherit.
@cython.final
@cython.no_gc
cdef class Frame:
    cdef Scope scope
    cdef Frame outer


cdef Frame innermost_frame()
cdef Scope new_scope(tuple layers)
