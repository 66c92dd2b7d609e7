// Turning decoded values into the words that a product multiplies.
#pragma once

#include "kernels/matmul/compute_type.h"

namespace tc {

// What is kept of a float32 value. The last four are tf32x3's.
enum Portion { kWhole, kTf32, kBfloat16, kBig, kSmall, kBigAndSmall, kFiniteBig };

// A value becomes the integer `value * scale + offset`.
struct IntegerMap {
  float scale;
  int offset;
};

// The values of a 4-bit format, as the two bytes of a bfloat16 and as integers.
struct NibbleTable {
  u8 low[16];
  u8 high[16];
  i8 integers[16];
};

// What a reader needs to know about the codes.
struct Codes {
  const Format* format;
  const NibbleTable* table;
  int offset;  // added to the bytes of a quad
};

// Codes that have a decoder of their own, and what it gives: float32 unless the name says
// otherwise. The first numbers stand for the carriers' own words.
enum Reader {
  kBfloat16Reader = kPairs + 1,
  kFloat16Reader,
  kFloat8Reader,
  kByteReader,
  kNibbleReader,
  kBytePairReader,
  kNibblePairReader,
  kShortPairReader,
  kByteQuadReader,
  kNibbleQuadReader,
  kShortReader,
  kPowerReader,
  // Those of code_readers.h, which may read kPackedSlack bytes more.
  kIntegerCodes,
  kPairCodes,
  kFiniteCodes,
  kSpecialCodes,
  kHalvedCodes,
  kWideCodes,
  kReaderCount,
};

constexpr int kPackedSlack = 16;

// A reader takes `step` values at once, and deals them to `ways` vectors in turn.
struct ReaderShape {
  int step;
  int ways;
};

// Evenly spaced runs of contiguous codes. The position and stride count bits.
struct Runs {
  const u8* data;
  i64 position;
  i64 stride;
  i64 count;
  i64 length;
};

// Rows of values, which become (value - zero) * scale. There is one of each for `block` values, and
// `skipped` of the first block are absent. Strides count bytes.
struct Rescaling {
  u8* values;
  i64 stride;
  i64 count;
  i64 length;
  const u8* scales;
  const u8* zeros;  // may be null
  i64 scale_stride;
  i64 block;
  i64 skipped;
};

using Decode = void (*)(const Codes* codes, const Runs* runs, u8* to, i64 to_stride);

// Arrays of two are for words of 4 and of 8 bytes. Strides count bytes. All but `transpose` and
// `copy_rows` work on whole blocks; that one reads exactly its rows, and writes whole vectors.
struct FactorKernels {
  void (*keep)(float* values, i64 n, Portion portion);
  void (*multiply[2])(void* values, i64 n, double factor);
  void (*rescale[2])(const Rescaling* rescaling);
  // Into words of `group` integers: neighbours in one run, or one from each of `group` runs.
  void (*join_along)(const float* from, i64 n, int group, IntegerMap map, void* to);
  void (*join_across)(const float* from, i64 stride, i64 n, int group, IntegerMap map, void* to);
  void (*transpose[2])(const u8* from, i64 from_stride, i64 rows, i64 columns, u8* to,
                       i64 to_stride);
  void (*copy_rows)(const u8* from, i64 from_stride, i64 rows, i64 bytes, u8* to, i64 to_stride);
};

// Null where the general conversion is as fast. They work on whole blocks, and may read a byte
// more.
struct Decoders {
  Decode by_reader[kReaderCount];
};

TC_KERNEL_TABLE(Decoders, decoders)
TC_KERNEL_TABLE(FactorKernels, factor_kernels)

}  // namespace tc
