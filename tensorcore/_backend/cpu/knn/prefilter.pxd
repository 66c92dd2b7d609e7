cimport cython
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t

from tensorcore._backend.cpu.knn.distances cimport Geometry, Measure, Part
from tensorcore._backend.cpu.matmul.operands cimport Operand, Rows
from tensorcore._backend.cpu.matmul.problem cimport Problem, Scratch
from tensorcore._core.array cimport Array


cdef extern from "kernels/knn/prefilter/table.h" namespace "tc" nogil:
    enum:
        kSplitColumns
        kMostHits
        kClasses

    struct Frame:
        const double* centre
        double unit
        int64_t width
        Geometry geometry
        bint less_mean

    enum:
        kBias
        kStoredGain
        kStoredError
        kCodeGain
        kCodeError
        kCentredError
        kRowTerms

    struct QueryTerms:
        double base
        double stored_base

    struct Estimates:
        const void* products
        const float* biases
        const float* gains
        const float* errors
        const float* lengths
        int64_t n
        bint are_integers

    struct Hit:
        int64_t place
        double lower
        double upper

    struct PrefilterKernels:
        void (*encode_row)(
            const Frame* frame, double* row, float* z, int8_t* codes, float* terms
        ) noexcept nogil
        void (*encode_query)(
            const Frame* frame, const double* query, float* a, void* codes, int bits,
            QueryTerms* terms,
        ) noexcept nogil
        void (*measure_codes)(
            const int8_t* codes, int64_t width, int64_t n, const float* gains, float* lengths
        ) noexcept nogil
        void (*multiply_codes)(
            const int16_t* query, const int8_t* codes, int64_t width, int64_t n, int32_t* products
        ) noexcept nogil
        int (*prune)(
            const Estimates* estimates, const QueryTerms* query, double base, double limit,
            int64_t* start, Hit* hits,
        ) noexcept nogil
        double (*first_limit)(
            const Estimates* estimates, const QueryTerms* query, double base, int k
        ) noexcept nogil
        bint (*finish)(
            const Frame* frame, const Estimates* estimates, const QueryTerms* query, bint take_root,
            float* to,
        ) noexcept nogil


# The copy of a row that the matmul reads, from the fastest to the one with the tightest bound.
cdef enum Copy:
    CODES  # int8
    STORED  # the row itself
    CENTRED  # float32
    NO_COPY


@cython.final
cdef class Origin:
    cdef Frame frame
    cdef readonly Array centre


# The matmuls of one call: `group` queries (lhs) by `block` rows (rhs).
cdef struct Prefilter:
    const Measure* measure
    const Frame* frame
    int64_t group
    int64_t block
    int64_t padded_width
    int64_t sums_stride
    Problem floats  # its operands are dense float32
    Problem integers  # int16 by int8, or int8 by int8


# A group of queries: loaded as float64, and encoded as float32 and as integers.
cdef struct Queries:
    int64_t first
    int64_t count
    uint8_t* scratch
    Rows loaded
    float* floats
    uint8_t* codes
    QueryTerms* terms


# One thread's scratch memory.
cdef struct Workspace:
    uint8_t* loaded  # a tile of rows
    uint8_t* copies  # of a block of rows
    float* z
    float* terms
    float* lengths
    uint8_t* sums
    Scratch scratch


cdef const PrefilterKernels* kernels

cdef void start_prefilter(
    Prefilter* prefilter, const Measure* measure, const Frame* frame, int64_t group, int64_t block
) noexcept nogil
cdef void carve_queries(
    Queries* queries, const Prefilter* prefilter, uint8_t** memory
) noexcept nogil
cdef void carve_workspace(
    Workspace* space, const Prefilter* prefilter, uint8_t** memory
) noexcept nogil
cdef void load_queries(
    const Prefilter* prefilter, Queries* queries, const Part* part, int64_t first, int64_t count
) noexcept nogil
cdef void carve_codes(Part* to, int64_t rows, int64_t width, uint8_t** memory) noexcept nogil
cdef void copy_codes(
    const Prefilter* prefilter, const Part* part, int64_t row, int64_t n, const int64_t* positions,
    const Part* to, const Workspace* space,
) noexcept nogil
cdef Estimates estimate(
    const Prefilter* prefilter, const Queries* queries, const Part* part, int64_t row, int64_t n,
    const int64_t* positions, Copy copy, const Workspace* space,
) noexcept nogil


cdef inline const Frame* frame_of(Origin origin) noexcept:
    return <Frame*>NULL if origin is None else &origin.frame
