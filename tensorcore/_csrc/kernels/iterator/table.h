// Moving codes between a tensor's memory and a tile, where each has a container of its own.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Rows of values in memory. The position and strides count bits.
struct Patch {
  u8* data;
  i64 position;
  i64 rows;
  i64 row_stride;
  i64 columns;
  i64 stride;
  int bits;
  const i64* offsets;  // if not null, each column's position in its row, in place of `stride`
};

// These touch exactly the tile's rows * columns containers, and no byte before the patch's lowest
// or after its highest.
struct IteratorKernels {
  void (*gather)(const Patch* patch, void* tile);
  // Bytes shared with other values are changed atomically.
  void (*scatter)(const Patch* patch, const void* tile);
  // Copies past the caches. `finish_streaming` publishes all that this thread has copied.
  void (*stream)(void* to, const void* from, i64 bytes);
  void (*finish_streaming)();
};

TC_KERNEL_TABLE(IteratorKernels, iterator_kernels)

}  // namespace tc
