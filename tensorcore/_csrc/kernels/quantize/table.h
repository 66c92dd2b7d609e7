// The steps of quantizing and dequantizing, each over a group of consecutive blocks.
#pragma once

#include "kernels/dispatch.h"
#include "shared/block_params.h"

namespace tc {

constexpr int kGroupBlocks = 256;
// Kernels access whole vectors, so buffers need padding unless every block's length is a
// multiple of this.
constexpr int kWidestVector = 16;

// Consecutive blocks, which may cross rows. The last block of each row may be short.
struct GroupShape {
  i64 blocks;
  i64 length;
  i64 last_length;
  i64 per_row;
  i64 left_in_row;  // blocks, counting the first
};

// One float32 or float64 for each block of a group.
struct alignas(64) PerBlock {
  unsigned char bytes[8 * kGroupBlocks];
};

struct Extremes {
  PerBlock above;
  PerBlock below;
};

struct Choices {
  PerBlock scales;
  PerBlock zero_points;
  PerBlock factors;
  bool limited;  // some block has codes whose values exceed the ceiling
};

struct BlockKernels {
  void (*start)(Measure measure, i64 blocks, Extremes* extremes);
  // Widens `extremes` to cover the values.
  void (*measure)(Measure measure, const void* values, const GroupShape* shape, Extremes* extremes);
  // Returns the status flags of all the blocks.
  int (*choose)(const QuantParams* params, const ScaleRule* rule, const Extremes* extremes,
                i64 blocks, Choices* choices);
  // Adds each block's squared error, in a unit that depends only on its extremes. Errors are
  // first multiplied by `error_factors`, unless that is null.
  void (*add_errors)(const QuantParams* params, const void* values, const void* error_factors,
                     const GroupShape* shape, const Extremes* extremes, const Choices* choices,
                     double* errors);
  void (*keep_better)(const Choices* trial, const double* errors, i64 blocks, Choices* best,
                      double* least);
  void (*scale)(const QuantParams* params, const void* values, const GroupShape* shape,
                const Choices* choices, void* to, const void* upcoming);
  // `zero_points` may be null.
  void (*dequantize)(const Decoding* decoding, const void* codes, const GroupShape* shape,
                     const void* scales, const void* zero_points, void* to);
};

struct BlockKernelsByWidth {
  BlockKernels float32;
  BlockKernels float64;
  // `scale` in float32 and then the `n` codes, a byte each: for integers, and for signed floats
  // with a -0 that `NearestEncoder` takes. Encoding here hides the prefetch of `upcoming`.
  void (*encode_bytes)(const QuantParams* params, const Format* element, const void* values,
                       const GroupShape* shape, i64 n, const Choices* choices, void* to,
                       const void* upcoming);
};

TC_KERNEL_TABLE(BlockKernelsByWidth, block_kernels)

}  // namespace tc
