# The C++ kernels' table, and a plan in the form that they take.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/reduce/table.h" namespace "tc" nogil:
    struct KeyRange:
        int64_t first, last

    struct Order:
        int64_t keep, flip, before, turn, mirror, after
        KeyRange zeros, alike
        int64_t alike_code

    struct KernelSettings:
        uint64_t keep, flip
        int64_t count, index_step
        double divisor, power
        bint root, centred, every
        Order order

    enum:
        kRowBlock, kColumnTile, kMaxSlots, kArgLeast, kIntegerArgLeast

    enum Encoding:
        kCompute64, kCompute32, kCodes, kBfloat16, kFloat16, kSmallFloat, kInt8, kUint8
        kSmallInteger, kInt32

    struct States:
        uint8_t* data
        int64_t pitch

    struct Rows:
        const uint8_t* values
        const Format* format
        int64_t count, stride, columns, tail, first_index, index_stride
        const double* centres
        const double* factors

    ctypedef const KernelSettings* Settings "const tc::KernelSettings*"
    ctypedef void (*Lines)(Settings, const Rows*, States) noexcept nogil
    ctypedef bint (*SingleRowBlock)(Settings, const Rows*, uint8_t* results) noexcept nogil

    struct Reducer:
        int width
        void (*start)(Settings, States, int64_t columns) noexcept nogil
        void (*fold)(Settings, States, int64_t copies, int64_t columns, States to) noexcept nogil
        void (*finish)(Settings, States, const double* centres, int64_t n, uint8_t*) noexcept nogil
        void (*accumulate[10])(Settings, const Rows*, States) noexcept nogil
        void (*emit[2])(Settings, const Rows*, States, uint8_t* results) noexcept nogil
        SingleRowBlock add_row_block[10]
        SingleRowBlock finish_row_block[10]
        Lines lines[3]
        Lines find

    struct ReductionKernels:
        Reducer methods[1]
        Reducer extremes[1]
        void (*softmax_line)(const float* values, int64_t n, float* to) noexcept nogil


# One pass over the values. A second pass takes the first one's results as its centres.
cdef struct Stage:
    int method
    KernelSettings settings


cdef struct Reduction:
    int passes  # 0 for a scan, which runs the first stage as it goes
    Stage stages[2]
    bint per_value  # whether each value has a result, which the last stage emits
    const Format* cast  # or NULL. These three are as in `ReductionPlan`
    const Format* compute  # 32 or 64 bits wide
    const Format* result
    bint fused  # whether a kernel may decode the values itself
    # Where the first stage has an `order`: its kind, and the format of the code that it finds.
    int order_kind
    const Format* found  # NULL if it has none
