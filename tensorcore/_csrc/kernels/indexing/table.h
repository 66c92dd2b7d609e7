// Gather and scatter of raw codes.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Items at `position + group * group_stride + offsets[entry]`, all in bits. An item is whole bytes
// on a byte boundary, or else one value, which has a container of its own on the dense side.
struct Items {
  u8* data;
  i64 position;
  i64 groups;
  i64 group_stride;
  const i64* offsets;
  i64 entries;
  i64 bits;
};

// The axis that an index array runs along. `outside` is set if an index misses it.
struct IndexedAxis {
  i64 length;
  i64 stride;
  bool is_signed;
  bool adds;  // whether a second input holds the offsets along other axes
  mutable int outside;
};

struct IndexingKernels {
  void (*take)(const Items* items, void* dense);
  void (*put)(const Items* items, const void* dense);
  TileKernel find_offsets;  // from int64 indices and an IndexedAxis
};

TC_KERNEL_TABLE(IndexingKernels, indexing_kernels)

}  // namespace tc
