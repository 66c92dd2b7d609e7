// Quantizing by fitting each block's scale and offset, with blocks along rows.
#pragma once

#include "kernels/dispatch.h"
#include "shared/fit_params.h"

namespace tc {

enum FitInput { kValues, kWeights, kFitInputs };
enum FitPlane { kCodes, kScales, kOffsets, kSuperScales, kSuperOffsets, kFitPlanes };

// Without super-scales, each block counts as a super-block. A row's last of each may be short.
struct FitJob {
  FitParams params;
  const void* codebook;  // as `CodebookLevels` takes it
  i64 row_length;
  i64 block;
  i64 super_block;  // values
  bool is_long;     // whether a vector's lanes share one super-block, or each takes its own
  bool is_weighted;

  // Both count in row-major order, and in the compute type. `load` gives `to`, filled, or if
  // `in_place` perhaps the array's own memory.
  const void* arrays;
  const void* (*load)(const void* arrays, int input, i64 start, i64 n, void* to, int in_place);
  void (*store)(const void* arrays, int plane, i64 start, i64 n, const void* values);
};

struct FitKernels {
  i64 (*scratch_bytes)(const FitJob* job);
  // Quantizes the super-blocks from `first` to before `stop`, and returns their status flags.
  int (*quantize)(const FitJob* job, i64 first, i64 stop, void* scratch);
};

struct FitKernelsByWidth {
  FitKernels float32;
  FitKernels float64;
};

TC_KERNEL_TABLE(FitKernelsByWidth, fit_kernels)

}  // namespace tc
