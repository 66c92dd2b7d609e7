// Sort keys, and the search for the lowest of them.
#pragma once

#include "kernels/dispatch.h"
#include "shared/key_layout.h"

namespace tc {

struct Ranked {
  u64 key;
  i64 index;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

struct KeyKernels {
  TileKernel to_keys;
  TileKernel to_codes;
  // Appends the keys up to `limit`, numbered from `start`, until `room` is used or they end.
  // It may overrun `room` by less than a block. Returns how many keys it has read.
  i64 (*keep_lowest)(const void* keys, i64 n, i64 start, u64 limit, Ranked* kept, i64* count,
                     i64 room);
};

struct OrderingKernels {
  KeyKernels by_container[4];  // of 1, 2, 4 and 8 bytes
};

TC_KERNEL_TABLE(OrderingKernels, ordering_kernels)

}  // namespace tc
