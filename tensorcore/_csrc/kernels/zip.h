// Interleaves two vectors of any size, and transposes by repeated interleaving.
#pragma once

#include "simd/vector.h"

namespace tc::TC_ISA {

// Lanes of `a` and `b` in turn, from the first or the second half of each.
template <int kHalf, class V, int... kLane>
TC_INLINE V zip(V a, V b) {
  constexpr int kCount = sizeof a / sizeof a[0];
  if constexpr (sizeof...(kLane) == kCount) {
    return shuffle<(kHalf * kCount / 2 + kLane / 2 + kLane % 2 * kCount)...>(a, b);
  } else {
    return zip<kHalf, V, kLane..., int(sizeof...(kLane))>(a, b);
  }
}

// `zip_both(a, b)` gives `a` the first halves of the two, zipped, and `b` the second.
template <class V, int kSide, class Zip>
TC_INLINE void transpose(V (&rows)[kSide], Zip zip_both) {
#pragma GCC unroll 4
  for (int done = 1; done < kSide; done *= 2) {
    V zipped[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = rows[i], zipped[2 * i + 1] = rows[i + kSide / 2];
      zip_both(zipped[2 * i], zipped[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
}

}  // namespace tc::TC_ISA
