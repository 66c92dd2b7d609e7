// Between GGUF's blocks, which interleave their fields, and planes.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

enum { kPlaneCount = 5 };  // codes, scales, super-scales, offsets and super-offsets
enum { kTypeCount = 43 };

struct Repacking {
  u8* blocks;
  u8* planes[kPlaneCount];
  const u8* grid;  // for the IQ1 to IQ3 types: the codes of each of the grid's vectors
};

using RepackKernel = void (*)(const Repacking* job, i64 first_block, i64 count);

struct BlockType {
  int block_bytes;
  int plane_bytes[kPlaneCount];  // for one block
  int grid_bytes;
  RepackKernel to_planes;
  RepackKernel to_blocks;  // null if the type is only decoded
};

struct GgufKernels {
  BlockType by_number[kTypeCount];
};

TC_KERNEL_TABLE(GgufKernels, gguf_kernels)

}  // namespace tc
