from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.matmul.operands cimport Codes, Matrix, Region, Rows
from tensorcore._backend.cpu.matmul.problem cimport Form, Problem, Scratch, TaskSize
from tensorcore._backend.cpu.runtime cimport Isa


cdef extern from "kernels/matmul/gemv/table.h" namespace "tc" nogil:
    enum:
        kMaxStep, kMinScaleBlock, kTailBytes

    struct GemvCall:
        const uint8_t* rows
        int64_t row_count, row_stride, position, run_stride, runs, length, upcoming_stride
        int64_t scale_stride, skipped, sums_stride
        const uint8_t* data
        const uint8_t* upcoming
        int upcoming_bits, block_shift
        bint far_apart, has_exact_products
        Codes codes
        const uint8_t* tail
        const uint8_t* padded_tail
        const float* scales
        const float* zeros_or_offsets
        const float* column_scales
        uint8_t* sums

    ctypedef void (*GemvFunction)(const GemvCall* call) noexcept nogil
    ctypedef void (*SmallFunction)(
        const void* lhs, const void* rhs, void* sums, int64_t count, int64_t m, int64_t n, int64_t k
    ) noexcept nogil

    struct GemvKernel:
        GemvFunction multiply
        int step, ways, max_m, min_block
        bint decodes, needs_tail

    struct GemvTiles:
        int max_m, max_n, task_n, task_sums, n_multiple, pass_m, runs, length
        int buffer_runs, buffer_length, short_length, short_runs, short_buffer_runs

    struct GemvKernels:
        GemvTiles tiles
        Isa narrower
        GemvKernel by_reader[1][1]

    struct SmallKernels:
        int small_values, vecdot_runs, vecdot_length
        SmallFunction small[1]
        GemvFunction vecdot[1]
        GemvFunction dot[1]

    struct ByteDotKernels:
        GemvFunction dot
        int max_k

    const ByteDotKernels* byte_dot_kernels(Isa isa)
    const GemvKernels* gemv_nt_kernels(Isa isa)
    const GemvKernels* gemv_nn_kernels(Isa isa)
    const SmallKernels* small_kernels(Isa isa)


cdef const SmallKernels* small

cdef const GemvTiles* gemv_tiles(Form form) noexcept nogil
cdef TaskSize gemv_task_size(const Problem* problem) noexcept nogil
cdef void gemv_scratch_sizes(
    const Problem* problem, const int64_t* mn_size, int64_t* sizes
) noexcept nogil
cdef void gemv_tile(
    const Problem* problem, const Matrix* matrices, const Region* regions, Rows sums,
    bint accumulate, const Scratch* scratch,
) noexcept nogil
cdef void vecdot_tile(
    const Problem* problem, const Matrix* matrices, Region whole, Rows sums, bint accumulate,
    const Scratch* scratch,
) noexcept nogil
