from libc.stdint cimport int8_t, int64_t, uint8_t

from tensorcore._backend.cpu.matmul.operands cimport Scaling
from tensorcore._backend.cpu.quantize.encode cimport QuantParams, ScaleRule
from tensorcore._backend.cpu.runtime cimport Isa
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/matmul/quantized/table.h" namespace "tc" nogil:
    ctypedef bint Bool "bool"

    enum:
        kShortestBlock, kWholeRow, kSpan

    enum EntryKind:
        kSmallIntegers, kSignedBytes, kSignedShorts
        kSmallFloats, kPowersOfTwo, kHalves, kBfloats, kSingles

    struct StoredPlane:
        const uint8_t* data
        int64_t bytes, position, stride
        const Format* format
        EntryKind kind

    struct QuantizedMatrix:
        StoredPlane codes, scales, super_scales, zeros, super_offsets
        Scaling scaling
        int block_shift, super_shift
        int64_t block_rows
        int lowest, spread
        bint has_table
        uint8_t table[128]

    struct QuantizedProduct:
        QuantizedMatrix weights
        int64_t k_size
        int row_block_shift
        float factor

    struct ProductTile:
        const uint8_t* rows
        int64_t row_count, first_column, columns
        float* sums
        int64_t stride

    struct ProductForm:
        int row_multiple, column_multiple
        int64_t (*prepared_bytes)(const QuantizedProduct* product, int64_t row_count) noexcept nogil
        void (*prepare)(
            const QuantizedProduct* product, int8_t* codes, float* scales, int64_t row,
            int64_t row_count, uint8_t* rows,
        ) noexcept nogil
        void (*multiply)(const QuantizedProduct* product, const ProductTile* tile) noexcept nogil

    struct QuantizedKernels:
        void (*decode_row)(
            const QuantizedMatrix* matrix, int64_t row, int64_t k_size, int8_t* codes, float* scales
        ) noexcept nogil
        Bool (*quantize_row)(
            const QuantParams* params, const ScaleRule* rule, const float* values, int64_t k_size,
            int block_shift, int8_t* codes, float* scales,
        ) noexcept nogil
        Bool (*are_finite)(const float* values, int64_t n) noexcept nogil
        const ProductForm* (*form_for)(
            const QuantizedMatrix* weights, int64_t row_count
        ) noexcept nogil

    const QuantizedKernels* quantized_kernels(Isa isa)
