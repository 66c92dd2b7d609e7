from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._core.array cimport Array
from tensorcore._cpu.reduction_ports cimport Misfit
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

    enum:
        kBand
        kStrip
        kMaxSlots
        kSum
        kArgLeast
        kIntegerArgLeast

    enum Encoding:
        kLanes64
        kLanes32
        kBfloat16
        kFloat16
        kSmallFloat
        kInt8
        kUint8

    struct States:
        double* data
        int64_t pitch

    struct Rows:
        const uint8_t* values
        const Format* format
        int64_t count
        int64_t stride
        int64_t columns
        int64_t tail
        int64_t first_index
        int64_t index_stride
        const double* centres
        const double* factors

    ctypedef const ReductionSettings* Settings "const tc::ReductionSettings*"

    struct Reducer:
        int slots
        void (*start)(Settings, States, int64_t columns) noexcept nogil
        void (*fold)(Settings, States, int64_t copies, int64_t columns, States to) noexcept nogil
        void (*finish)(Settings, States, const double* centres, int64_t n, double*) noexcept nogil
        void (*accumulate[7])(Settings, const Rows*, States) noexcept nogil
        void (*emit[2])(Settings, const Rows*, States, uint8_t* results) noexcept nogil
        void (*line)(Settings, const float* values, int64_t n, int64_t first, States) noexcept nogil

    struct ReductionKernels:
        Reducer methods[1]
        void (*softmax_line)(Settings, const float* values, int64_t n, float* to) noexcept nogil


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


cdef bint run_reduction(
    Reduction* reduction, Array source, Array out, uint64_t reduced, const Narrowing* narrowing,
    int threads, Misfit* misfit,
) except -1
