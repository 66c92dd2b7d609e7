// Tile kernels that make values from their index: ranges and random samples.
#pragma once

#include "kernels/dispatch.h"
#include "shared/random_bits.h"
#include "shared/range_parameters.h"

namespace tc {

struct RangeKernels {
  TileKernel integers;
  TileKernel reals;
};

// What a sampler needs besides its two inputs, which are the distribution's parameters.
struct Sampling {
  void (*fill_random_bits)(const RandomBits* random_bits, i64 start, i64 n, u32* words);
  RandomBits random_bits;
  Format format;  // that the samples are narrowed to
  bool varies;    // whether the parameters differ between values
  int* refused;   // set, in place of sampling, by a tile with a bad parameter

  // For integers: the range that the bounds must keep to, and 1 if `high` itself is left out.
  u64 lowest;
  u64 highest;
  u64 excluded;
};

// Pairs are indexed by whether they draw 64 bits for a value or 32. Unless a comment says
// otherwise, inputs and results are float64.
struct SamplerKernels {
  TileKernel uniform[2];  // the first gives float32, already rounded down
  TileKernel normal[2];
  TileKernel exponential[2];
  TileKernel truncated_normal[2];
  TileKernel bernoulli;       // gives bool
  TileKernel small_integers;  // int32; the bounds do not vary, and are under 2^24 apart
  TileKernel integers[2];     // int64, then uint64
  // Adds values `start` to `start + n` to a shuffle of those before. Needs `n <= kSamplerTile`.
  void (*shuffle_in)(const Sampling* sampling, i64 start, i64 n, i64* values);
};

constexpr int kSamplerTile = 1024;  // the most values that a sampler takes in one call

TC_KERNEL_TABLE(RangeKernels, range_kernels)
TC_KERNEL_TABLE(SamplerKernels, sampler_kernels)

}  // namespace tc
