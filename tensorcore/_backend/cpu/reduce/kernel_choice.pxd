from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.reduce.kernels cimport Reduction, ReductionKernels
from tensorcore._backend.cpu.reduce.rows cimport Job
from tensorcore._core.array cimport Array


cdef bint has_line_kernels(const Reduction* reduction, const ReductionKernels* kernels) noexcept
cdef void choose_kernels(
    Job* job, const ReductionKernels* kernels, Array source, Array out, const CastMode* cast_mode,
    bint finds_index,
) noexcept
