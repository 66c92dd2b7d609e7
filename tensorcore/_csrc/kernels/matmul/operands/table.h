// The kernels that decode a matmul's operands, and pack them into K-groups.
#pragma once

#include "kernels/matmul/compute_type.h"

namespace tc {

// How a float32 operand is rounded. The last four are the parts of tf32x3.
enum OperandRounding { kUnrounded, kTf32, kBfloat16, kBig, kSmall, kBigAndSmall, kFiniteBig };

// A value becomes the integer `value * scale + offset`.
struct IntegerMap {
  float scale;
  int offset;
};

// How a block turns its codes into values: code * scale, (code - zero) * scale, or
// code * scale + offset.
enum Scaling { kUnscaled, kScaled, kZeroPoints, kOffsets, kScalingCount };

// The values of codes of up to 4 bits: as floats, as each byte of those, and as integers.
struct NibbleTable {
  float values[16];
  u8 bytes[4][16];
  i8 integers[16];
};

// What a reader needs to know about the codes.
struct Codes {
  const Format* format;
  const NibbleTable* table;
  int offset;  // added to each byte of int8x4
};

// Each reader decodes a family of formats, to float32 unless its name says otherwise. A ComputeType
// also serves as a reader, of values that need no decoding. The order means nothing.
enum Reader {
  kBfloat16Reader = kComputeTypeCount,
  kFloat16Reader,
  kFloat8Reader,
  kByteReader,
  kNibbleReader,
  kByteToInt16x2,
  kNibbleToInt16x2,
  kShortToInt16x2,
  kByteToInt8x4,
  kNibbleToInt8x4,
  kShortReader,
  kPowerReader,
  kCodebookReader,
  // Those of code_readers.h, for codes of any width.
  kIntegerCodes,
  kCodesToInt16x2,
  kFiniteCodes,
  kSpecialCodes,
  kHalvedCodes,
  kWideCodes,
  kIntegerQuads,
  kCodebookQuads,
  kReaderCount,
};

// Evenly spaced runs of contiguous codes. The position and stride count bits.
struct Runs {
  const u8* data;
  i64 position;
  i64 stride;
  i64 count;
  i64 length;
};

// Rows of values, to be scaled. There is a scale for each `block` values, and `skipped` of the
// first block are absent. Strides count bytes.
struct Rescaling {
  u8* values;
  i64 stride;
  i64 count;
  i64 length;
  const u8* scales;
  Scaling scaling;
  const u8* zeros_or_offsets;
  i64 scale_stride;
  i64 block;
  i64 skipped;
};

using Decode = void (*)(const Codes* codes, const Runs* runs, u8* to, i64 to_stride);

// Arrays of two are for values of 4 and of 8 bytes. Strides count bytes. Up to `join_across` they
// round n up to kBlock. `copy_rows` reads exactly its rows, and writes whole vectors.
struct OperandKernels {
  void (*round_values)(float* values, i64 n, OperandRounding rounding);
  void (*multiply[2])(void* values, i64 n, double operand);
  void (*rescale[2])(const Rescaling* rescaling);
  // Replaces n codes, held as floats, with their entries. A codebook has 16 entries or more.
  void (*look_up)(float* values, i64 n, const float* codebook, int bits);
  // Into K-groups of `group` integers: neighbours in one run, or one from each of `group` runs.
  void (*join_along)(const float* from, i64 n, int group, IntegerMap map, void* to);
  void (*join_across)(const float* from, i64 stride, i64 n, int group, IntegerMap map, void* to);
  // As `rescale` of float32 with kScaled, for rows that have no padding between them.
  void (*rescale_dense)(const Rescaling* rescaling);
  void (*transpose[2])(const u8* from, i64 from_stride, i64 rows, i64 columns, u8* to,
                       i64 to_stride);
  void (*copy_rows)(const u8* from, i64 from_stride, i64 rows, i64 bytes, u8* to, i64 to_stride);
  // De-interleaves n values of 2 or 4 bytes in place, or undoes that. n is a multiple of the step.
  void (*deinterleave)(void* values, i64 n, int size, int ways, bool undo);
  // Whether each of n floats is 0, or so far inside float32's range that its products with unscaled
  // codes, and their sums, can neither overflow nor underflow.
  bool (*has_headroom)(const float* values, i64 n);
};

// Null where the general conversion is as fast. Each rounds a run's length up to kBlock.
struct Decoder {
  Decode decode;
  int overread;  // the bytes that it may read after that
};

struct Decoders {
  Decoder by_reader[kReaderCount];
};

TC_KERNEL_TABLE(Decoders, decoders)
TC_KERNEL_TABLE(OperandKernels, operand_kernels)

}  // namespace tc
