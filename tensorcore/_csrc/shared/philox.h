// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

// Replaces each of `kCount` counters by its four random words. Several at once hide the latency.
template <int kCount, class U>
TC_INLINE void philox(U (&counters)[kCount][4], u64 key) {
  u32 key_low = u32(key), key_high = u32(key >> 32);
  for (int round = 0; round < 10; ++round) {
    for (auto& words : counters) {
      U high0, low0, high1, low1;
      multiply_wide(words[0], 0xD2511F53u, high0, low0);
      multiply_wide(words[2], 0xCD9E8D57u, high1, low1);
      words[0] = high1 ^ words[1] ^ key_low;
      words[1] = low1;
      words[2] = high0 ^ words[3] ^ key_high;
      words[3] = low0;
    }
    key_low += 0x9E3779B9u;
    key_high += 0xBB67AE85u;
  }
}

}  // namespace tc::TC_ISA
