// The tables of GEMV kernels: a few decoded rows by a large matrix, the weights, read in place.
#pragma once

#include "kernels/matmul/operands/table.h"

namespace tc {

enum Scaling { kUnscaled, kScaled, kScaledFromZero, kScalingCount };

constexpr int kTailBytes = 80;  // the most that a reader of any width sees from a step's start

// The weights are `runs` runs of `length` contiguous values.
struct GemvCall {
  const u8* rows;
  i64 row_count;
  i64 row_stride;  // bytes

  const u8* data;
  i64 position;  // bits
  i64 run_stride;
  i64 runs;
  i64 length;
  // As many runs of as many values, which are prefetched evenly while these are multiplied.
  const u8* upcoming;
  i64 upcoming_stride;  // bytes
  int upcoming_bits;    // of a value
  bool far_apart;  // whether NT reads distant runs side by side, for more memory streams
  Codes codes;
  // The last kTailBytes of the storage, and a copy of them that has as many again to spare.
  const u8* tail;
  const u8* padded_tail;

  // Value i of run r has the scale and zero at `r * scale_stride + ((skipped + i) >> block_shift)`.
  const float* scales;
  const float* zeros;
  i64 scale_stride;
  i64 skipped;
  int block_shift;
  const float* column_scales;  // or null. They multiply the sums, and are in their order

  u8* sums;  // added to
  i64 sums_stride;
};

using GemvFunction = void (*)(const GemvCall* call);
using SmallKernel = void (*)(const void* lhs, const void* rhs, void* sums, i64 count, i64 rows,
                             i64 columns, i64 k_size);

// A missing kernel is null.
struct DotKernels {
  ReaderShape shapes[kReaderCount];
  // Each run is a column of the product. The rows are dealt and padded to whole steps, unless they
  // meet a carrier's own words.
  GemvFunction dot[kReaderCount][kScalingCount];
  GemvFunction single_dot[kReaderCount];  // for one row and one run
};

struct SweepKernels {
  // Each run is one step in depth. The sums are dealt and padded to whole blocks.
  GemvFunction gemv_nn[kReaderCount][kScalingCount];
  // Deals or collects n values of 2 or 4 bytes in place; n is a whole number of steps.
  void (*deinterleave)(void* values, i64 n, int size, int ways, bool undo);
  // `count` products of dense matrices. All three need a block of spare room after them.
  SmallKernel small[kI64 + 1];
  // Multiplies each run by its own row, value by value, and adds up the runs.
  GemvFunction vecdot[kI64 + 1];
  // Whether each of n floats is zero, or far enough from both ends of float32's range that its
  // products with unscaled codes, and their sums, stay inside it.
  bool (*has_headroom)(const float* values, i64 n);
};

TC_KERNEL_TABLE(DotKernels, dot_kernels)
TC_KERNEL_TABLE(SweepKernels, sweep_kernels)

}  // namespace tc
