from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._core.array cimport Array
from tensorcore._cpu.tiles cimport Narrowing
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/reduction/table.h" namespace "tc" nogil:
    struct ReductionSettings:
        uint64_t keep
        uint64_t flip
        int64_t count
        int64_t index_step
        double divisor
        double power
        bint root
        bint centred
        bint every


# One pass over the values. A second pass takes the first one's results as its centres.
cdef struct Stage:
    int method
    ReductionSettings settings


cdef struct Reduction:
    int passes  # 0 for a scan, which runs the first stage as it goes
    Stage stages[2]
    bint per_value  # whether each value has a result, which the last stage emits
    const Format* cast  # that the values are cast to first, toward zero; or NULL
    const Format* carrier  # that the kernels take: 32 or 64 bits wide
    const Format* result  # that they give
    bint fused  # whether a kernel may decode the values itself


# The first result that does not fit under kRaise.
cdef struct Misfit:
    int64_t position  # in the storage, in bits
    uint8_t value[8]


cdef bint run_reduction(
    Reduction* reduction, Array source, Array out, uint64_t reduced, const Narrowing* narrowing,
    int threads, Misfit* misfit,
) except -1
