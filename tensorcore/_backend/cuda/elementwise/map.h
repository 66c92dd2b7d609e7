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

// Keeps the sign of a float16 NaN that is widened, since `signbit` and `copysign` read it.
TC_INLINE u64 convert_signed(u64 code, const Format& from, const Codec& to, u32 random_bits) {
  const bool widens = to.format.kind == kFloat && to.format.bits >= 32 && to.overflow != kRaise;
  const u64 sign = widens && is_ieee(from, 5, 10) ? code >> 15 << (to.format.bits - 1) : 0;
  return convert(code, from, to, random_bits) | sign;
}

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
