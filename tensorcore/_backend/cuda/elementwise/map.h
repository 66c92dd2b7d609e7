// What map.cu asks of a functor, and the functors that only move codes.
#pragma once

#include "runtime/access.h"
#include "cast/convert.h"

namespace tc::cuda {

// Numbers for a functor that change from call to call. `value_of` reads one.
struct Parameters {
  u64 words[8];
};

// How one input is read.
struct Loader {
  Format format;
  Codec seen_as;  // what the functor is given
  bool by_value;  // whether the view has no memory, and its offset is the one code
};

// A functor takes each input's code and the row-major index, and gives the result's code.
struct PassThrough {
  static constexpr int kArity = 1;
  TC_INLINE u64 operator()(u64 x, u64, u64, i64, const Parameters&) const { return x; }
};

struct Where {
  static constexpr int kArity = 3;
  TC_INLINE u64 operator()(u64 condition, u64 x, u64 y, i64, const Parameters&) const {
    return condition != 0 ? x : y;
  }
};

}  // namespace tc::cuda
