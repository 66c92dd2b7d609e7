# The description of a batch of matrix products, which the planner and the loops share.

from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport Shape
from tensorcore._backend.cpu.matmul.operands cimport Carrier, Factor, Portion, Rows
from tensorcore._dtypes.format cimport Format

cdef enum:
    MAX_TERMS = 4
    MAX_SPAN = 8192


cdef enum Form:
    BLOCKED  # both factors are packed
    DOTS  # a few lines meet a factor that lies along the depth
    SWEEPS  # a few lines meet a factor that lies across its lines
    PAIRED  # dot products that lie side by side: both factors have the columns as their lines
    SMALL  # many matrices are decoded at once


# A product is a sum of terms. Complex numbers and tf32x3 need more than one.
cdef struct Term:
    int64_t offsets[2]  # bits added to each factor's codes
    Portion portions[2]
    bint negated


# Finished sums. Rows are numbered through the whole batch.
cdef struct Tile:
    int64_t row
    int64_t rows
    int64_t column
    int64_t columns
    Rows sums  # a block may be read after each row


# Gets each tile once, on any thread, in any order.
ctypedef void (*Epilogue)(void* context, const Tile* tile, int worker) noexcept nogil


cdef struct Product:
    Shape batch
    int64_t lines[2]  # the result's rows and columns
    int64_t depth
    Factor factors[2]
    Term terms[MAX_TERMS]
    int term_count

    # The plan.
    Form form
    int few  # the factor with the fewer lines
    Carrier carrier
    Carrier sums
    int64_t span  # the depth after which sums are folded into 64-bit totals
    int safe_steps  # see BlockProduct
    bint rescales  # whether integer sums stand for floats
    double peak  # bounds the product of two integral values
    const Format* result  # of the tiles

    Epilogue epilogue
    void* context
    uint8_t* packed_result  # if set, may be filled in place of calling the epilogue


# A worker's memory, for the loop that it is given to.
cdef struct Scratch:
    uint8_t* left
    uint8_t* right
    uint8_t* staging
