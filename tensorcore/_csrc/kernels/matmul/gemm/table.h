// The product of two packed blocks.
#pragma once

#include "kernels/matmul/operands/table.h"

namespace tc {

constexpr int kBlockColumns = 1024;  // the most in a block
constexpr int kPanelRows = 6;

struct BlockProduct {
  const u8* left;
  i64 left_stride;  // bytes
  const u8* right;  // panels, each `words` rows of `panel_bytes`
  i64 rows;
  i64 columns;
  i64 words;
  u8* sums;
  i64 stride;  // bytes
  bool accumulate;

  // Quads: what was added to the left values to make them fit their bytes, and how many steps a
  // 16-bit sum can take.
  int offset;
  int safe_steps;

  // The codes that will be packed next, to be fetched meanwhile.
  Runs upcoming;
  i64 upcoming_bytes;  // in each run
};

struct BlockedKernels {
  int panel_bytes;
  bool has_byte_dot;    // if so, quads go straight into 32-bit sums, and need no `safe_steps`
  int least_left_byte;  // of a quad: 0 or -128
  void (*multiply[kCarrierCount])(const BlockProduct* product);
  // Writes rows `first` and on of panels that are `words` deep, from rows that cross the panels.
  void (*fill_panels)(const u8* from, i64 stride, i64 first, i64 rows, i64 bytes, u8* panels,
                      i64 words);

  // Null without a bfloat16 dot instruction. The first two turn float32 words into half as many
  // pairs, and return false unless the third will then give the very sums that float32 would.
  bool (*pair_rows)(const u8* from, i64 stride, i64 rows, i64 words, u8* to, i64 to_stride);
  bool (*pair_panels)(const u8* from, i64 columns, i64 words, u8* to);
  void (*multiply_bfloat16)(const BlockProduct* product);
};

TC_KERNEL_TABLE(BlockedKernels, blocked_kernels)

}  // namespace tc
