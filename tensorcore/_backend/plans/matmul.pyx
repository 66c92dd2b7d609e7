"""A batch of real matmuls, checked and typed: out[m, n] = sum over k of lhs[m, k] * rhs[n, k]."""

cimport cython

from tensorcore._backend.plans.matmul_axes cimport K_AXIS, MN_AXIS, NO_AXIS


@cython.final
@cython.no_gc
cdef class MatmulOperand:
    pass


@cython.final
@cython.no_gc
cdef class MatmulPlan:
    def axis_maps(self):
        """For out, lhs and rhs: the array's axis, or -1, for each batch axis and then two more."""
        cdef int axis, batch = self.batch_axes
        cdef int last = self.out.dims.ndim - 1
        cdef int n = last if self.rhs.axes[<int>MN_AXIS] != NO_AXIS else NO_AXIS
        cdef int m = last - (n >= 0) if self.lhs.axes[<int>MN_AXIS] != NO_AXIS else NO_AXIS
        axes = (*range(batch), MN_AXIS, K_AXIS)
        lhs, rhs = [self.lhs.axes[axis] for axis in axes], [self.rhs.axes[axis] for axis in axes]
        return (*range(batch), m, n), tuple(lhs), tuple(rhs)

    def real_terms(self):
        """Each term's two offsets, and whether it is negated."""
        cdef RealTerm term
        return tuple([
            (term.offsets[0], term.offsets[1], term.negated)
            for term in self.terms[:self.term_count]
        ])
