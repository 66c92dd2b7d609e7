// Unsigned keys, as wide as a code's container, that are ordered as the values are.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Equal values have equal keys: both zeros share one, and all NaNs share the highest.
struct KeyLayout {
  bool is_float;
  bool sign_is_nan;  // whether the code of -0 is NaN
  u64 sign;          // the sign bit, or 0
  u64 largest;       // the largest magnitude that is not NaN
  u64 zero_key;
  u64 nan_key;
  u64 flip;  // xored into every key; all of the format's bits reverse the order
};

struct Ranked {
  u64 key;
  i64 index;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

struct KeyKernels {
  TileKernel to_keys;
  TileKernel to_codes;  // gives +0 for the zeros, and any code for the NaNs
  // Appends the keys up to `limit`, numbered from `start`, until `room` is used or they end.
  // It may overrun `room` by less than a block. Returns how many keys it has passed.
  i64 (*keep_lowest)(const void* keys, i64 n, i64 start, u64 limit, Ranked* kept, i64* count,
                     i64 room);
};

struct OrderingKernels {
  KeyKernels by_container[4];  // of 1, 2, 4 and 8 bytes
};

TC_KERNEL_TABLE(OrderingKernels, ordering_kernels)

}  // namespace tc
