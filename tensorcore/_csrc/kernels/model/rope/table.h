// Rotary position embeddings, on rows of `2 * half` values.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

struct RotationKernels {
  // Of n angles, in turns. It rounds n up to a multiple of kBlock.
  void (*find_cosines)(const double* turns, i64 n, void* cosines, void* sines);
  void (*rotate)(const void* x, const void* cosines, const void* sines, i64 rows, i64 half,
                 bool interleaved, void* result);
};

struct RopeKernels {
  RotationKernels float32, float64;
};

TC_KERNEL_TABLE(RopeKernels, rope_kernels)

}  // namespace tc
