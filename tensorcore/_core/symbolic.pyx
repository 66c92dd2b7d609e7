"""A tensor inside a fused function, as the operations below `tc.fuse` see it."""

cimport cython


@cython.no_gc
cdef class Symbolic:
    """It has no values. An operation that is given one asks it to record the call."""

    cdef object record(self, object rules, tuple arguments, object out):
        raise NotImplementedError

    def _reduce(self, name, /, **options):
        """Records the reduction of that public name."""
        raise NotImplementedError

    def _cast(self, dtype, rounding, overflow, rng, out):
        """Records `astype`."""
        raise NotImplementedError
