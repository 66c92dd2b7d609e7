// Codes that are known to be aligned, so that a load or a store needs no test.
#pragma once

#include "runtime/access.h"

namespace tc::cuda {

// Of 8, 16, 32 or 64 bits.
TC_INLINE u64 load_word(const u8* at, int bits) {
  if (bits == 8) return *at;
  if (bits == 16) return *reinterpret_cast<const u16*>(at);
  return bits == 32 ? *reinterpret_cast<const u32*>(at) : *reinterpret_cast<const u64*>(at);
}

TC_INLINE void store_word(u8* at, int bits, u64 word) {
  if (bits == 8) *at = u8(word);
  if (bits == 16) *reinterpret_cast<u16*>(at) = u16(word);
  if (bits == 32) *reinterpret_cast<u32*>(at) = u32(word);
  if (bits == 64) *reinterpret_cast<u64*>(at) = word;
}

}  // namespace tc::cuda
