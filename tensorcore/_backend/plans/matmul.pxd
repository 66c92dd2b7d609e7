cimport cython
from libc.stdint cimport int64_t

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.plans.matmul_axes cimport K_AXIS, NO_AXIS
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType


@cython.final
@cython.no_gc
cdef class MatmulOperand:
    cdef readonly Array codes
    cdef readonly object view  # a BlockView; None for a plain tensor, which saves making one
    cdef object source  # the plain or quantized tensor
    cdef double tensor_scale  # its value, where the host can read that without waiting
    cdef int axes[K_AXIS + 1]  # the array's axis for each of the matmul's, or NO_AXIS
    cdef bint conjugated


# One real matmul. Each part of a complex result is the sum of up to two.
cdef struct RealTerm:
    int64_t offsets[2]  # bits added to the position of each operand's codes
    bint negated


@cython.final
@cython.no_gc
cdef class MatmulPlan:
    cdef readonly MatmulOperand lhs, rhs
    cdef readonly Array out  # real scalars: the batch axes, then M and N unless they are NO_AXIS
    cdef readonly DType accumulator
    cdef readonly str precision  # one of the policy's, or "allow_tf32"
    cdef int batch_axes  # a dtype's lanes are the last of them
    cdef RealTerm terms[2]
    cdef int term_count
    cdef CastMode cast_mode


cdef inline int64_t length_of(MatmulOperand x, int axis) noexcept:
    return 1 if x.axes[axis] == NO_AXIS else x.codes.dims.sizes[x.axes[axis]]
