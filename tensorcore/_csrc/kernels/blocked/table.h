// The product of two packed blocks.
#pragma once

#include "kernels/factors/table.h"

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

  // Quads: what was added to the left values to make them unsigned, and how many steps a 16-bit
  // sum can take.
  int offset;
  int safe_steps;

  // The codes that will be packed next, to be fetched meanwhile.
  Runs upcoming;
  i64 upcoming_bytes;  // in each run
};

struct BlockedKernels {
  int panel_bytes;
  void (*multiply[kCarrierCount])(const BlockProduct* product);
  // Writes rows `first` and on of panels that are `words` deep, from rows that cross the panels.
  void (*fill_panels)(const u8* from, i64 stride, i64 first, i64 rows, i64 bytes, u8* panels,
                      i64 words);
};

TC_KERNEL_TABLE(BlockedKernels, blocked_kernels)

}  // namespace tc
