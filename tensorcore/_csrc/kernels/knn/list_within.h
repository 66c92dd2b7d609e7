// Lists the few values that are within a limit, with no branch that depends on where they are.
#pragma once

#include "simd/comparisons.h"

namespace tc::TC_ISA {

// Writes the places, from `start` up to n, of the values that are not above the limit, and returns
// how many there are. It moves `start` on by steps of 64, and stops short if another step could
// overflow `kRoom` places. `values(i)` is the vector from i on.
template <int kRoom, class Place, class Values>
TC_INLINE int list_within(i64& start, i64 n, f32v limit, Values values, Place* places) {
  constexpr int kMostWords = 64;
  u64 words[kMostWords];
  Place firsts[kMostWords];
  int count = 0, kept = 0;
  i64 i = start;
  for (; i < n && count <= kRoom - 64 && kept < kMostWords; i += 64) {
    u64 bits = bits_not_above([&](int j) TC_LAMBDA { return values(i + j); }, limit);
    if (n - i < 64) bits &= (u64(1) << (n - i)) - 1;
    words[kept] = bits, firsts[kept] = Place(i);
    kept += bits != 0, count += __builtin_popcountll(bits);
  }
  start = i;
  for (int j = 0, word = 0; j < count; ++j) {
    const u64 bits = words[word], rest = bits & (bits - 1);
    places[j] = Place(firsts[word] + __builtin_ctzll(bits));
    words[word] = rest, word += rest == 0;
  }
  return count;
}

}  // namespace tc::TC_ISA
