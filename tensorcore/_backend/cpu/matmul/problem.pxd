# A batch of matmuls as the CPU's planner, driver and kernels see it.

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.matmul.operands cimport ComputeType, Operand, OperandRounding, Rows
from tensorcore._core.array cimport Shape
from tensorcore._dtypes.format cimport Format

cdef enum:
    MAX_TERMS = 4
    MAX_K_SPLIT = 8192


cdef enum Form:
    GEMM  # both operands are packed into panels
    GEMV_NT  # M or N is small, and the large operand is contiguous along K: x @ w.T
    GEMV_NN  # the same, but it is contiguous along N: x @ w
    VECDOT  # many dot products, contiguous along the batch axis, which takes the place of N
    SMALL  # the rhs is tiny, so whole matrices are decoded, many per call


# A result is the sum of its terms, each a real matmul. Complex numbers and tf32x3 need several.
cdef struct Term:
    int64_t offsets[2]  # bits added to the position of each operand's codes
    OperandRounding roundings[2]
    bint negated


# Finished sums. Rows are numbered through the whole batch.
cdef struct Tile:
    int64_t row
    int64_t rows
    int64_t column
    int64_t columns
    Rows sums  # readable for kBlock values past each row's end


# Gets each tile once, on any thread, in any order.
ctypedef void (*Epilogue)(void* context, const Tile* tile, int worker) noexcept nogil


cdef struct Problem:
    Shape batch
    int64_t mn_size[2]  # M and N
    int64_t k_size
    Operand operands[2]
    Term terms[MAX_TERMS]
    int term_count

    # The plan.
    Form form
    int skinny  # 0 if M <= N, else 1. A GEMV takes this operand as its vectors
    ComputeType compute
    ComputeType accumulator
    int64_t k_split  # K is summed in splits of this length, which are added in 64 bits
    int safe_steps  # see GemmBlock
    bint rescales  # whether integer sums stand for floats
    double peak  # for integral operands, the greatest |lhs * rhs|
    const Format* result  # of the tiles

    Epilogue epilogue
    void* context
    uint8_t* direct_result  # if set, may be filled in place of calling the epilogue


# The greatest M and N of a thread's tile, and what each should be a multiple of.
cdef struct TaskSize:
    int64_t most[2]
    int64_t multiples[2]


# One thread's packing buffers.
cdef struct Scratch:
    uint8_t* lhs
    uint8_t* rhs
    uint8_t* staging
