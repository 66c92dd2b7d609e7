// A functor for map.cu: codes to sort keys by the KeyLayout LAYOUT, or keys to codes if INVERSE.
#pragma once

#include "elementwise/map.h"
#include "shared/keys.h"

namespace tc::cuda {

struct Recode {
  static constexpr int kArity = 1;
  TC_INLINE u64 operator()(u64 x, u64, u64, i64, const Parameters&) const {
    // The key of NaN has every bit of the format set.
    return (INVERSE ? code_for_key<u64>(x, LAYOUT) : key_for_code<u64>(x, LAYOUT)) & LAYOUT.nan_key;
  }
};

}  // namespace tc::cuda
