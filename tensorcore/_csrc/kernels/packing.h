// Reading and writing values whose width is not a whole number of bytes.
#pragma once

#include "simd/vector.h"

namespace tc::TC_ISA {

TC_INLINE u32 read_value(const u8* data, i64 position, int bits) {
  const u8* at = data + (position >> 3);
  const int skip = position & 7;
  u32 word = at[0];
  if (skip + bits > 8) word |= u32(at[1]) << 8;
  if (skip + bits > 16) word |= u32(at[2]) << 16;
  return word >> skip & ((1u << bits) - 1);
}

// Writes up to 56 bits. Another thread may be writing the rest of the first and last bytes.
TC_INLINE void write_bits(u8* data, i64 position, int count, u64 value) {
  u8* at = data + (position >> 3);
  value <<= position & 7;
  for (u64 mask = ((u64(1) << count) - 1) << (position & 7); mask; mask >>= 8, value >>= 8, ++at) {
    if (u8(mask) == 0xff) {
      *at = u8(value);
      continue;
    }
    // No one else changes these bits, so flipping the ones that differ needs no retry loop.
    const u8 flips = (__atomic_load_n(at, __ATOMIC_RELAXED) ^ value) & mask;
    if (flips) __atomic_fetch_xor(at, flips, __ATOMIC_RELAXED);
  }
}

// A vector of 4-bit codes, one per byte, from half a vector of memory.
TC_INLINE u8v unpack_nibbles(const u8* from) {
  const u16v pairs = widen_bytes(from);
  return u8v((pairs | pairs << 4) & 0x0f0f);
}

}  // namespace tc::TC_ISA
