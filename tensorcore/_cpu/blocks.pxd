from libc.stdint cimport int64_t, uint8_t

from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/blocks/table.h" namespace "tc" nogil:
    enum:
        kSpanBlocks
        kWidestVector

    struct Grid:
        double eps
        double finest
        double lowest
        double highest

    struct ScaleRule:
        double double_above
        bint round_up
        double multiplier

    struct BlockRecipe:
        Grid element
        Grid scale
        double tensor_scale
        double full_extent
        double ceiling
        bint zero_point
        double lowest_zero_point
        double highest_zero_point
        double least_relative_scale
        bint reciprocal

    struct Decoding:
        double inner
        double outer
        bint to_odd

    struct Span:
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

    enum:
        kNotFinite
        kBeyondFloat32

    struct BlockKernels:
        void (*start)(Measure, int64_t blocks, Extremes*) noexcept nogil
        void (*measure)(Measure, const void* values, const Span*, Extremes*) noexcept nogil
        int (*choose)(
            const BlockRecipe*, const ScaleRule*, const Extremes*, int64_t blocks, Choices*
        ) noexcept nogil
        void (*add_errors)(
            const BlockRecipe*, const void* values, const Span*, const Extremes*, const Choices*,
            double* errors,
        ) noexcept nogil
        void (*keep_better)(
            const Choices* trial, const double* errors, int64_t blocks, Choices* best, double* least
        ) noexcept nogil
        void (*scale)(
            const BlockRecipe*, const void* values, const Span*, const Choices*, void* to,
            const void* upcoming,
        ) noexcept nogil
        void (*restore)(
            const Decoding*, const void* codes, const Span*, const void* scales,
            const void* zero_points, void* to,
        ) noexcept nogil

    struct BlockKernelsByWidth:
        BlockKernels float32
        BlockKernels float64
        void (*encode_bytes)(
            const BlockRecipe*, const Format* element, const void* values, const Span*, int64_t n,
            const Choices*, void* to, const void* upcoming,
        ) noexcept nogil
