cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.matmul.operands cimport Operand, Matrix, OperandRounding, Rows
from tensorcore._core.array cimport Array


cdef extern from "kernels/knn/distances/table.h" namespace "tc" nogil:
    struct MetricSettings:
        int64_t width
        double p
        int whole_p
        bint squared
        bint has_float64

    enum Preparation:
        kUnprepared
        kLessItsMean

    enum Geometry:
        kAngle

    struct Pairs:
        const uint8_t* queries
        int64_t query_stride
        int64_t query_count
        const uint8_t* rows
        int64_t row_stride
        int64_t row_count
        double* scores

    struct ListedPairs:
        const uint8_t* queries
        int64_t query_stride
        int64_t query_count
        const uint8_t* rows
        int64_t row_stride
        const uint16_t* places
        const int32_t* ends
        double* scores

    ctypedef void (*ScoreKernel)(const Pairs* pairs, const MetricSettings* settings) noexcept nogil
    ctypedef void (*DistanceKernel)(
        const double* scores, int64_t n, const MetricSettings* settings, void* to
    ) noexcept nogil

    struct MetricKernels:
        const char* name
        Preparation preparation
        Geometry geometry
        void (*prepare)(double* row, int64_t width) noexcept nogil
        ScoreKernel scores
        ScoreKernel scores_of_bits
        void (*scores_of_listed)(
            const ListedPairs* pairs, const MetricSettings* settings
        ) noexcept nogil
        DistanceKernel distances[2]


# A Segment's data, for use without the GIL: its rows, and the prefilter that an index built.
cdef struct Part:
    Operand narrow  # read as float32
    Operand wide  # read as float64
    int64_t count
    const int32_t* columns  # for each stored column, the one that it holds; or NULL
    const int32_t* places  # for each row, where it is stored; or NULL
    bint is_float32
    bint narrows_safely  # whether `narrow` gives each value to within a few roundings
    uint8_t* codes  # a row of int8 for each row, or NULL
    float* terms  # an array for each RowTerm but the last, or NULL
    int64_t term_stride
    float* lengths  # of the codes times their gains, or NULL


@cython.final
cdef class Segment:
    cdef Part part
    cdef readonly object rows
    cdef readonly dict prefilter  # the arrays behind the part's terms and codes
    cdef object view
    cdef bytes codebook
    cdef bytearray order  # the part's columns or places


# A Source's data, for use without the GIL.
cdef struct Selection:
    const Part* part
    int64_t count  # of the positions, or else of the part's rows
    const int64_t* positions  # each of these three may be NULL
    const uint8_t* mask
    const int64_t* ids
    int64_t first_id


# A DistanceComputer's data, for use without the GIL.
cdef struct Measure:
    const MetricKernels* metric
    MetricSettings settings
    OperandRounding rounding  # what is kept of float32 values
    Conversion widening
    bint counts_bits
    int64_t row_bytes  # from one loaded row to the next
    int64_t tile_rows  # how many loaded rows fit the L1 cache


@cython.final
cdef class DistanceComputer:
    cdef Measure measure
    cdef int threads
    cdef object allocate

    cdef Array memory(self, int64_t nbytes)
    cdef int threads_for(self, int64_t queries, int64_t rows) noexcept


cdef Selection selection_of(source)
cdef Matrix matrix_of(
    const Measure* measure, const Part* part, const Operand* operand
) noexcept nogil
cdef void read_wide(
    const Measure* measure, const Part* part, int64_t row, int64_t n, uint8_t* to
) noexcept nogil
cdef Rows load_rows(
    const Measure* measure, const Part* part, int64_t row, int64_t n, uint8_t* scratch
) noexcept nogil
cdef void find_scores(
    const Measure* measure, Rows queries, int64_t query_count, Rows rows, int64_t row_count,
    double* scores,
) noexcept nogil
cdef double score_of(
    const Measure* measure, Rows query, const Part* part, int64_t row, uint8_t* scratch
) noexcept nogil
cdef int64_t next_within(
    const double* scores, int64_t start, int64_t n, double limit
) noexcept nogil


cdef inline int64_t row_at(const Selection* selection, int64_t place) noexcept nogil:
    return selection.positions[place] if selection.positions else place


cdef inline int64_t id_at(const Selection* selection, int64_t row) noexcept nogil:
    return selection.ids[row] if selection.ids else selection.first_id + row


cdef inline uint8_t* carve(uint8_t** memory, int64_t nbytes) noexcept nogil:
    """A bump allocator of whole cache lines. Run from NULL, it finds the size of a layout."""
    cdef uint8_t* taken = memory[0]
    memory[0] = <uint8_t*>(<size_t>taken + (nbytes + 63) // 64 * 64)
    return taken
