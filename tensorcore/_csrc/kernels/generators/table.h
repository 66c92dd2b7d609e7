// Tile kernels that make values from their index: ranges and random samples.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Value i is first + i * step, modulo 2^64.
struct IntegerRange {
  u64 first;
  u64 step;
};

// Value i is (first + i * span / steps) * scale. Dividing last keeps exact values exact.
struct RealRange {
  double first;
  double span;
  double steps;
  double scale;
  i64 end_index;  // of the value that is `end` itself, or -1
  double end;
};

struct RangeKernels {
  TileKernel integers;
  TileKernel reals;
};

TC_KERNEL_TABLE(RangeKernels, range_kernels)

}  // namespace tc
