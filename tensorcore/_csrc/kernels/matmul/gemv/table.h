// The tables of GEMV kernels: a few decoded rows by a large matrix, the weights, read in place.
#pragma once

#include "kernels/matmul/operands/table.h"

namespace tc {

constexpr int kMaxStep = 128, kMinScaleBlock = 16;  // values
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
  bool far_apart;       // whether NT reads distant runs side by side, for more memory streams
  Codes codes;
  // The last kTailBytes of the storage, and a copy of them that has as many again to spare.
  const u8* tail;
  const u8* padded_tail;

  // Value i of run r has the entries at `r * scale_stride + ((skipped + i) >> block_shift)`.
  const float* scales;
  const float* zeros_or_offsets;
  bool has_exact_products;  // of codes and scales, so that an FMA may add the offsets
  i64 scale_stride;
  i64 skipped;
  int block_shift;
  const float* column_scales;  // or null. They multiply the sums, and are in their order

  u8* sums;  // added to
  i64 sums_stride;
};

using GemvFunction = void (*)(const GemvCall* call);

// A row of a table: the kernel for one reader and one kind of scaling.
struct GemvKernel {
  GemvFunction multiply;  // null if there is none
  int step, ways;         // its reader's values in one step, and the vectors that they alternate in
  int max_m;              // each pass decodes again, so more rows are better off with a buffer
  int min_block;          // the shortest block of scales; a block must also be a power of two
  bool decodes;           // false if the weights are already in the compute type
  bool needs_tail;        // whether it reads past a step, and so needs `padded_tail`
};

struct GemvTiles {
  int max_m, max_n;                   // beyond these, GEMM is faster
  int task_n, task_sums, n_multiple;  // a thread's tile of the result
  int pass_m;                         // the rows that one pass over the weights serves
  int runs, length;                   // of one call; NN takes its runs whole
  int buffer_runs, buffer_length;     // the same, for weights that are decoded into a buffer
  int short_length, short_runs, short_buffer_runs;  // runs this short go many to a call
};

struct GemvKernels {
  GemvTiles tiles;
  Isa narrower;  // whose kernels take the blocks that are too short for these
  GemvKernel by_reader[kReaderCount][kScalingCount];
};

using SmallFunction = void (*)(const void* lhs, const void* rhs, void* sums, i64 count, i64 m,
                               i64 n, i64 k);

// By compute type.
struct SmallKernels {
  int small_values;  // the most of either operand, or of the sums, in one call of `small`
  int vecdot_runs, vecdot_length;
  // `count` matmuls of contiguous matrices. All three need kBlock spare values after them.
  SmallFunction small[kComputeTypeCount];
  GemvFunction vecdot[kComputeTypeCount];  // sums[i] += the sum over r of run r[i] * row r[i]
  GemvFunction dot[kComputeTypeCount];     // for M = N = 1
};

// On the instruction sets that have a byte dot product, this replaces kByteToInt16x2's NT kernel if
// the rows fit int8. It is compiled for more sets than the rest, and so has a table of its own.
struct ByteDotKernels {
  GemvFunction dot;
  int max_k;
};

// In NT a run is a column of the result. If the kernel decodes, the rows must be de-interleaved and
// padded to whole steps. In NN a run is one step along K, and it is the sums that must be.
TC_KERNEL_TABLE(GemvKernels, gemv_nt_kernels)
TC_KERNEL_TABLE(GemvKernels, gemv_nn_kernels)
TC_KERNEL_TABLE(SmallKernels, small_kernels)
TC_KERNEL_TABLE(ByteDotKernels, byte_dot_kernels)

}  // namespace tc
