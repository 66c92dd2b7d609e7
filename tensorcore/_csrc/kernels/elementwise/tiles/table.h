// Kernels that the tile loop itself needs.
#pragma once

#include "kernels/dispatch.h"
#include "shared/random_bits.h"

namespace tc {

// One byte of each table entry, in rows of 16, which one shuffle can index. An entry is its row's
// base XOR the changes of every step that starts at or before its row. Rows that differ only in
// base need no step, so a cast needs few. Codes of up to 4 bits have one row, kept in `bases`.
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
  // Random words `start` to `start + n`. `start` is a multiple of kRandomBitsGroup.
  void (*fill_random_bits)(const RandomBits* random_bits, i64 start, i64 n, u32* words);
  // Makes the planes from the entries, and returns the number of shuffles that a lookup takes.
  int (*prepare_table)(CodeTable* table);
  void (*look_up)(const CodeTable* table, const u8* codes, u8* to, i64 n);
  // Joins two codes into one table index: low | high << bits.
  void (*pair_codes)(const u8* low, const u8* high, int bits, u8* to, i64 n);
};

TC_KERNEL_TABLE(TileKernels, tile_kernels)

}  // namespace tc
