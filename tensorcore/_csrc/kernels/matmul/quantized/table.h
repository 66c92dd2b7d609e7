// The kernels that multiply two quantized operands as integers.
//
// One operand, the rows, is decoded to int8 once. The other, the weights, is read in place. A group
// is a stretch of K in which neither changes its scale. Its dot product is exact in int32, and is
// then converted, multiplied by the two scales, and added in float32.
#pragma once

#include "kernels/matmul/operands/table.h"
#include "shared/block_params.h"

namespace tc {

// Block lengths are powers of two, given by their logarithms. kWholeRow stands for all of K.
constexpr int kShortestBlock = 4, kWholeRow = 20;
// Buffers that hold a row have a multiple of this many values.
constexpr int kSpanShift = 8, kSpan = 1 << kSpanShift;

// The formats of scales, offsets and zero points that the kernels decode.
enum EntryKind {
  kSmallIntegers,  // of up to 8 bits
  kSignedBytes,
  kSignedShorts,
  kSmallFloats,  // of up to 8 bits, with a zero
  kPowersOfTwo,
  kHalves,
  kBfloats,
  kSingles,
};

// A matrix whose rows are contiguous. The position and stride count bits.
struct StoredPlane {
  const u8* data;  // null if the scheme has no such plane
  i64 bytes;       // of the storage
  i64 position;
  i64 stride;
  const Format* format;
  EntryKind kind;
};

// Each code stands for an integer from `lowest` to `lowest + spread`, where spread <= 255.
struct QuantizedMatrix {
  StoredPlane codes, scales, super_scales, zeros, super_offsets;
  Scaling scaling;  // says whether `zeros` are zero points or offsets
  int block_shift, super_shift;
  i64 block_rows;
  int lowest, spread;
  bool has_table;
  u8 table[128];  // each code's integer minus `lowest`, for codes of under 8 bits
};

struct QuantizedProduct {
  QuantizedMatrix weights;
  i64 k_size;
  int row_block_shift;
  float factor;  // of every sum: the tensor scales, and the powers of two that make codes integers
};

// Prepared rows, by a range of the weights' rows.
struct ProductTile {
  const u8* rows;
  i64 row_count;
  i64 first_column;
  i64 columns;
  float* sums;  // added to; it has whole multiples of the form's rows and columns
  i64 stride;   // of the sums, in floats
};

struct ProductForm {
  int row_multiple, column_multiple;
  i64 (*prepared_bytes)(const QuantizedProduct* product, i64 row_count);
  // Lays out one of `row_count` rows for `multiply`. Overwrites the codes and scales.
  void (*prepare)(const QuantizedProduct* product, i8* codes, float* scales, i64 row, i64 row_count,
                  u8* rows);
  void (*multiply)(const QuantizedProduct* product, const ProductTile* tile);
};

// Null on a set with no byte shuffle. `decode_row` and `quantize_row` give a row's codes, with room
// for whole spans, and its scales, with room for kSpan more.
struct QuantizedKernels {
  void (*decode_row)(const QuantizedMatrix* matrix, i64 row, i64 k_size, i8* codes, float* scales);
  // To signed integers with no zero point. False if a block needs more than float32 arithmetic.
  bool (*quantize_row)(const QuantParams* params, const ScaleRule* rule, const float* values,
                       i64 k_size, int block_shift, i8* codes, float* scales);
  // n is rounded up to whole vectors.
  bool (*are_finite)(const float* values, i64 n);
  // The fastest for this many rows. A GEMV's `row_multiple` is 1.
  const ProductForm* (*form_for)(const QuantizedMatrix* weights, i64 row_count);
};

TC_KERNEL_TABLE(QuantizedKernels, quantized_kernels)

}  // namespace tc
