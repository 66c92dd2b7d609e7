// Kernels that the tile loop itself needs.
#pragma once

#include "kernels/dispatch.h"
#include "shared/noise.h"

namespace tc {

struct TileKernels {
  // Words `start` to `start + n` of the stretch. `start` is a multiple of kNoiseGroup.
  void (*fill_noise)(const Noise* noise, i64 start, i64 n, u32* words);
  // to[i] = table[codes[i]], for codes of `bits` bits. The table has 256 bytes.
  void (*look_up)(const u8* table, int bits, const u8* codes, u8* to, i64 n);
};

TC_KERNEL_TABLE(TileKernels, tile_kernels)

}  // namespace tc
