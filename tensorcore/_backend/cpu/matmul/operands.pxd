from libc.stdint cimport int8_t, int64_t, uint8_t

from tensorcore._core.array cimport MAX_AXES
from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/matmul/operands/table.h" namespace "tc" nogil:
    enum Carrier:
        kF32
        kF64
        kI32
        kI64
        kPairs
        kQuads

    enum Portion:
        kWhole
        kTf32
        kBfloat16
        kBig
        kSmall
        kBigAndSmall
        kFiniteBig

    struct IntegerMap:
        float scale
        int offset

    struct NibbleTable:
        uint8_t low[16]
        uint8_t high[16]
        int8_t integers[16]

    struct Codes:
        const Format* format
        const NibbleTable* table
        int offset

    struct Runs:
        const uint8_t* data
        int64_t position
        int64_t stride
        int64_t count
        int64_t length

    enum:
        kBfloat16Reader
        kFloat16Reader
        kFloat8Reader
        kByteReader
        kNibbleReader
        kBytePairReader
        kNibblePairReader
        kShortPairReader
        kByteQuadReader
        kNibbleQuadReader
        kShortReader
        kPowerReader
        kIntegerCodes
        kPairCodes
        kFiniteCodes
        kSpecialCodes
        kHalvedCodes
        kWideCodes
        kPackedSlack


# A product numbers its batch axes from 0. A line is a row of the left factor, or a column of the
# right one; the sum runs along the depth.
cdef enum:
    LINE = MAX_AXES
    DEPTH = MAX_AXES + 1
    NO_AXIS = -1
    NO_READER = -1


# One array of a factor. Positions and strides count bits.
cdef struct Plane:
    uint8_t* data  # NULL if the factor has none
    int64_t end  # of the storage
    int64_t offset
    int64_t strides[DEPTH + 1]
    const Format* format
    Conversion conversion


cdef struct Factor:
    Plane codes
    Plane scales
    Plane zeros
    double tensor_scale
    int blocked_axis
    int64_t block
    int run_axis  # LINE or DEPTH: the one whose values lie closer together

    # If `integral`, every value is an integer in this range, times 2^exponent.
    bint integral
    double lowest
    double highest
    int exponent

    Carrier carrier
    IntegerMap integers
    NibbleTable table
    int reader  # that gives the carrier's words along the depth
    int value_reader  # that gives the values, which for pairs and quads are float32


# One matrix of a factor, as one term of the product sees it.
cdef struct Matrix:
    const Factor* factor
    int64_t codes
    int64_t scales
    int64_t zeros
    Portion portion
    bint negated


cdef struct Region:
    int64_t line
    int64_t lines
    int64_t start  # in depth
    int64_t depth


cdef struct Rows:
    uint8_t* data
    int64_t stride  # bytes


cdef const Format* format_of(Carrier carrier) noexcept nogil
cdef Runs runs_of(const Matrix* matrix, int run_axis, Region region) noexcept nogil
cdef Rows read_words(
    const Matrix* matrix, int run_axis, Region region, Rows room, bint must_copy
) noexcept nogil
cdef void read_blocks(
    const Matrix* matrix, const Plane* plane, int run_axis, Region region, Rows* room
) noexcept nogil
cdef const void* read_dense(
    const Matrix* matrix, const StridedIterator* iterator, int64_t start, int64_t n, void* room
) noexcept nogil
cdef void transpose(Rows source, int64_t rows, int64_t columns, int size, Rows to) noexcept nogil
cdef void multiply(void* values, int64_t n, int size, double factor) noexcept nogil


cdef inline int word_bytes(Carrier carrier) noexcept nogil:
    return 8 if carrier == kF64 or carrier == kI64 else 4


cdef inline int word_values(Carrier carrier) noexcept nogil:
    return 4 if carrier == kQuads else 2 if carrier == kPairs else 1


cdef inline int64_t divide_up(int64_t n, int64_t step) noexcept nogil:
    return (n + step - 1) // step


cdef inline int64_t round_up(int64_t n, int64_t step) noexcept nogil:
    return divide_up(n, step) * step


cdef inline int64_t padded_stride(int64_t words, int size) noexcept nogil:
    """Room for whole blocks, and a cache line more, which spreads rows over the cache's sets."""
    return round_up(words, 64) * size + 64


cdef inline Codes codes_of(const Factor* factor) noexcept nogil:
    return Codes(factor.codes.format, &factor.table, factor.integers.offset)


cdef inline int64_t block_along(const Factor* factor, int axis) noexcept nogil:
    """How many neighbours on this axis have one scale."""
    if factor.blocked_axis == axis:
        return factor.block
    if factor.scales.strides[axis] or (factor.zeros.data and factor.zeros.strides[axis]):
        return 1
    return <int64_t>1 << 62


cdef inline Rows rows_at(Rows rows, int64_t row, int64_t byte) noexcept nogil:
    return Rows(rows.data + row * rows.stride + byte, rows.stride)
