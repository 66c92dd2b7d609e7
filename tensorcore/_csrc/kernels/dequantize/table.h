// Dequantizes in the affine form: scale x codebook[code] + offset, in float32.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// The first three have a byte for each code.
enum CodeKind { kUnsignedCodes, kSignedCodes, kCodebookCodes, kFloatCodes };

struct CodeFormat {
  CodeKind kind;
  int bits;
  float codebook[256];
  u8 codebook_bytes[4][16];  // byte b of each of the first 16 entries
};

// `n` consecutive values. Their first block has `left` of them, and each later one `length`.
struct BlockRun {
  i64 n;
  i64 left;
  i64 length;
  const float* scales;
  const float* offsets;  // may be null
};

struct AffineKernels {
  // Reads and writes whole vectors from the start of each block.
  void (*dequantize)(const CodeFormat* format, const void* codes, const BlockRun* run, float* to);
};

TC_KERNEL_TABLE(AffineKernels, affine_kernels)

}  // namespace tc
