cimport cython


@cython.no_gc
cdef class Symbolic:
    # `rules` are an elementwise function's `TypeRules`, or None for `where`.
    cdef object record(self, object rules, tuple arguments, object out)
