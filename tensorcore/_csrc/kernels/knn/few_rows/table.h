// Finds the rows that may be a query's nearest, among few enough rows to stay in cache.
//
// Rows and queries are centred as in the prefilter, and both are rounded to integers. The bound is
// tight enough to leave few more than k candidates, so no top-k buffer is needed.
#pragma once

#include "kernels/knn/prefilter/table.h"

namespace tc {

constexpr int kPanelRows = kClasses;
constexpr int kMostPackedRows = 4096;
constexpr int kQueryBatch = 48;

// Each array is padded to a multiple of kPanelRows rows.
struct RowCodes {
  i32* codes;  // each row's, in groups of 32 bits that are interleaved across rows
  float* gains;
};

struct PackedRows {
  i64 count;
  float* biases;
  RowCodes shorts;
  float largest_gain;  // of those

  // Bytes multiply faster, but leave more candidates. Each query adds `allowance` to the credit,
  // and each candidate takes one. Once it is negative, only int16 is used. Threads share it, and
  // a stale value is safe.
  i64 credit;
  int allowance;
  RowCodes bytes;
  float* floats;       // the rows in the frame, each padded to whole blocks
  i32* starts;         // of each row's sums
  float largest_loss;  // the length of a row's rounding errors, in steps
};

// The stored values of the next batch of queries, to be prefetched meanwhile.
struct Upcoming {
  const u8* data;
  i64 bytes;
};

// Rows and queries are prepared float64, `stride` bytes apart.
struct FewRowsKernels {
  i64 (*scratch_bytes)(i64 width);
  // Returns false if some row has no error bound.
  bool (*pack)(const Frame* frame, const u8* rows, i64 stride, int k, PackedRows* to, u8* scratch);
  // Lists the candidates of up to kQueryBatch queries, one after another, and where each ends.
  // `k` is at most kPanelRows.
  void (*find_candidates)(const Frame* frame, PackedRows* rows, const u8* queries, i64 stride,
                          int count, int k, Upcoming upcoming, u8* scratch, u16* places, i32* ends);
};

TC_KERNEL_TABLE(FewRowsKernels, few_rows_kernels)

}  // namespace tc
