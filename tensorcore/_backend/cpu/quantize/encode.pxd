from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer
from tensorcore._backend.cpu.iterator.loaders cimport Loader, Storer
from tensorcore._backend.cpu.runtime cimport kMaxThreads
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/quantize/table.h" namespace "tc" nogil:
    enum:
        kGroupBlocks
        kWidestVector

    struct Grid:
        double eps
        double finest
        double lowest
        double highest

    struct ScaleRule:
        double double_above
        double round_up_below
        double multiplier

    struct QuantParams:
        Grid element
        Grid scale
        double tensor_scale
        double full_extent
        double ceiling
        double scale_limit
        bint zero_point
        double lowest_zero_point
        double highest_zero_point
        double least_relative_scale
        double zero_point_reach
        bint reciprocal

    struct Decoding:
        double inner
        double outer
        bint to_odd

    struct GroupShape:
        int64_t blocks
        int64_t length
        int64_t last_length
        int64_t per_row
        int64_t left_in_row

    struct PerBlock:
        uint8_t bytes[1]

    struct Extremes:
        PerBlock above
        PerBlock below

    struct Choices:
        PerBlock scales
        PerBlock zero_points

    enum Measure:
        kMagnitude
        kFiniteMagnitude
        kRange
        kRangeWithZero

    enum:
        kNotFinite
        kBeyondFloat32
        kScaleOverflow
        kNegative

    struct BlockKernels:
        void (*start)(Measure, int64_t blocks, Extremes*) noexcept nogil
        void (*measure)(Measure, const void* values, const GroupShape*, Extremes*) noexcept nogil
        int (*choose)(
            const QuantParams*, const ScaleRule*, const Extremes*, int64_t blocks, Choices*
        ) noexcept nogil
        void (*add_errors)(
            const QuantParams*, const void* values, const void* error_factors, const GroupShape*,
            const Extremes*, const Choices*, double* errors,
        ) noexcept nogil
        void (*keep_better)(
            const Choices* trial, const double* errors, int64_t blocks, Choices* best, double* least
        ) noexcept nogil
        void (*scale)(
            const QuantParams*, const void* values, const GroupShape*, const Choices*, void* to,
            const void* upcoming,
        ) noexcept nogil
        void (*dequantize)(
            const Decoding*, const void* codes, const GroupShape*, const void* scales,
            const void* zero_points, void* to,
        ) noexcept nogil

    struct BlockKernelsByWidth:
        BlockKernels float32
        BlockKernels float64
        void (*encode_bytes)(
            const QuantParams*, const Format* element, const void* values, const GroupShape*,
            int64_t n, const Choices*, void* to, const void* upcoming,
        ) noexcept nogil


cdef enum:
    GROUP_VALUES = 2 * TILE
    CHUNK = 16 * GROUP_VALUES  # values that a thread takes at a time
    MAX_RULES = 16


cdef struct Job:
    const BlockKernels* kernels
    Loader values
    Loader error_factors
    bint is_weighted
    Storer codes
    Storer scales
    Storer zero_points
    bint has_zero_points

    int64_t row_length
    GroupShape row  # the blocks of one row
    bint in_whole_vectors
    int64_t blocks
    int64_t group  # blocks
    int64_t chunk  # blocks
    int threads

    Measure measure
    const Format* element  # NULL unless the kernel writes codes, not scaled floats
    QuantParams params
    ScaleRule rules[MAX_RULES]
    int rule_count
    int flags[kMaxThreads]
    Decoding decoding


cdef struct Group:
    int64_t first_block
    int64_t start
    int64_t n
    GroupShape shape
    const void* values  # once loaded, if there are at most GROUP_VALUES
    Extremes extremes
    Choices choices


cdef struct Buffers:
    TileBuffer loaded[2]
    TileBuffer result[2]


cdef int start_job(Job* job, Array values, int64_t block, DType compute) except -1


cdef inline int64_t first_value(const Job* job, int64_t block) noexcept nogil:
    return block // job.row.per_row * job.row_length + block % job.row.per_row * job.row.length


cdef inline void find_group(const Job* job, int64_t block, Group* group) noexcept nogil:
    group.first_block, group.shape, group.values = block, job.row, NULL
    group.shape.blocks = min(job.group, job.blocks - block)
    group.shape.left_in_row = job.row.per_row - block % job.row.per_row
    group.start = first_value(job, block)
    group.n = first_value(job, block + group.shape.blocks) - group.start


cdef inline GroupShape shape_of(const Group* group, int64_t n) noexcept nogil:
    """For `n` of the group's values: all of them, or a part of its one block."""
    return group.shape if n == group.n else GroupShape(1, n, n, 1, 1)
