// Kernels that the tile loop itself needs.
#pragma once

#include "kernels/dispatch.h"
#include "shared/random_bits.h"

namespace tc {

// One byte of a table's entries, as rows of 16. An entry is its row's base, xor the changes of the
// steps that start at or before its row. Rows of one shape need no step, and a cast has few shapes.
// Up to 4 bits there is one row, which is kept as the bases.
struct Plane {
  u8 bases[16];
  int shared_steps;  // these start within either half of the codes; the rest, only the upper half
  int steps;
  u8 starts[16][16];
  u8 changes[16][16];
};

// The result for each code of `bits` bits, in `width` bytes: 1 or 2.
struct CodeTable {
  int bits;
  int width;
  u8 entries[512];
  Plane planes[2];
};

struct TileKernels {
  // Words `start` to `start + n` of the stretch. `start` is a multiple of kRandomBitsGroup.
  void (*fill_random_bits)(const RandomBits* random_bits, i64 start, i64 n, u32* words);
  // Makes the planes from the entries, and returns the steps that a code will take.
  int (*prepare_table)(CodeTable* table);
  void (*look_up)(const CodeTable* table, const u8* codes, u8* to, i64 n);
  // One code from two: `high` goes above the `bits` of `low`.
  void (*pair_codes)(const u8* low, const u8* high, int bits, u8* to, i64 n);
};

TC_KERNEL_TABLE(TileKernels, tile_kernels)

}  // namespace tc
