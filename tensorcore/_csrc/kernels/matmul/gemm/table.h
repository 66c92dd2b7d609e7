// The table of GEMM kernels. Each multiplies a packed block of lhs by one of rhs.
#pragma once

#include "kernels/matmul/operands/table.h"

namespace tc {

constexpr int kBlockColumns = 1024;  // the most in a block

struct GemmBlock {
  const u8* lhs;
  i64 lhs_stride;  // bytes
  const u8* rhs;   // panels, each of `k_groups` x `nr` K-groups
  i64 rows;
  i64 columns;
  i64 k_groups;
  u8* sums;
  i64 stride;  // bytes
  bool accumulate;

  // For int8x4: what was added to the lhs to make it fit its bytes, and how many steps a 16-bit
  // accumulator can take.
  int offset;
  int safe_steps;
  // Also for int8x4: what the offset adds to each column's sums. It has room for kBlockColumns, and
  // is worked out only when the rhs is new.
  i32* excess;
  bool rhs_is_new;

  // The codes that will be packed next, to be prefetched meanwhile.
  Runs upcoming;
  i64 upcoming_bytes;  // in each run
};

// A row of the table. Sizes along K count K-groups.
struct GemmKernel {
  void (*multiply)(const GemmBlock* block);
  int mr, nr;                         // the register tile
  int mc, nc, kc;                     // the cache blocks
  int rhs_bytes;                      // the most in a packed block of rhs
  int small_m, small_m_kc;            // up to this M packing the rhs dominates, so blocks shrink
  int task_m, task_n, narrow_task_n;  // a thread's tile of the result
};

struct GemmKernels {
  GemmKernel by_type[kComputeTypeCount];
  int panel_bytes;
  bool has_byte_dot;   // if so, int8x4 accumulates in 32 bits, and needs no `safe_steps`
  int least_lhs_byte;  // of int8x4: 0 or -128
  // Packs K-groups `first` and on into panels of `k_groups`, from rows that are contiguous along N.
  void (*fill_panels)(const u8* from, i64 stride, i64 first, i64 rows, i64 bytes, u8* panels,
                      i64 k_groups);

  // Null without a bfloat16 dot instruction. The first four pack float32 blocks, or stored
  // bfloat16, as bfloat16 pairs. They return false unless the last will then give the very sums
  // that float32 would.
  bool (*pair_rows)(const u8* from, i64 stride, i64 rows, i64 k_groups, u8* to, i64 to_stride);
  bool (*pair_panels)(const u8* from, i64 columns, i64 k_groups, u8* to);
  bool (*pair_stored_rows)(const Runs* along_k, u8* to, i64 to_stride);
  bool (*pair_stored_panels)(const Runs* along_n, u8* to);
  void (*multiply_bfloat16)(const GemmBlock* block);
};

TC_KERNEL_TABLE(GemmKernels, gemm_kernels)

}  // namespace tc
