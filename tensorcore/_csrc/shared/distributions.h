// What each sampler accepts, and how it makes a value from its random words.
#pragma once

#include "shared/float_codec.h"
#include "shared/random_bits.h"
#include "shared/philox.h"
#include "shared/variates.h"

namespace tc::TC_ISA {

constexpr double kLargestDouble = 0x1.fffffffffffffp1023;

// A call reserves one word for each value. Whatever more a value needs comes from the same counter
// with these added to its high half, so no value's draws depend on another tile's.
enum RandomBitsPlane : u64 {
  kLowWords = 1 << 8,
  kSpareWords = 1 << 9,
  kNextVariate = 1 << 10,
  kFurtherOut = 1 << 16,
  kNextAttempt = u64(1) << 32,
};

TC_INLINE RandomBits in_plane(RandomBits random_bits, u64 plane) {
  random_bits.domain += plane;
  return random_bits;
}

// More bits for the rare value that needs them, without making a whole tile.
TC_INLINE u64 spare_word(const RandomBits& random_bits, i64 value, u64 attempt) {
  const u64 index = random_bits.first * 4 + value;
  const u64 domain = random_bits.domain + kSpareWords + attempt * kNextAttempt;
  u32 counter[1][4] = {{u32(index), u32(index >> 32), u32(domain), u32(domain >> 32)}};
  philox(counter, random_bits.key);
  return u64(counter[0][0]) << 32 | counter[0][1];
}

// The exponential is memoryless: a sample known to exceed t is t plus a fresh sample, drawn from
// `kFurtherOut`. So the tail has no cutoff and no gaps.
constexpr int kTailBits = 16;

template <class U>
TC_INLINE auto is_in_tail(U word) {
  return word >> (Ieee<U>::kBits - kTailBits) == 0;
}

template <class Real>
TC_INLINE Real tail_value(Real fresh) {
  return Real(kTailBits * kLn2 + fresh);
}

// The float before x, where `too_high` is all ones. x is not +0 there.
template <class F>
TC_INLINE F step_down(F x, Int<F> too_high) {
  using I = Int<F>;
  return as_float(as_int(x) + (too_high & -((as_int(x) < 0 ? splat<I>(-1) : I{}) | 1)));
}

// A bound rounded up or down to a finite value of the format.
template <class F>
TC_INLINE F round_bound(F x, const Format& format, Rounding mode) {
  if (format.kind == kFloat && format.bits < 64) {
    return FloatDecoder<F>(format)(FloatEncoder<F>(Codec{format, mode, kSaturate})(x, Uint<F>{}));
  }
  const bool whole = format.kind == kInteger;
  const F lowest = splat<F>(whole ? double(format.lowest) : -kLargestDouble);
  const F highest = splat<F>(whole ? double(format.highest) : kLargestDouble);
  return min(highest, max(lowest, whole ? round_to_integer(x, mode, Uint<F>{}) : x));
}

// Past 2^53 a double would skip integers.
TC_INLINE double uniform_reach(const Format& format) {
  return format.kind == kInteger && format.bits == 64 ? 0x1p53 - 1 : kLargestDouble;
}

// `first` is `low` rounded up.
TC_INLINE bool uniform_accepts(double low, double first, double high, double reach) {
  return (-reach <= low) & (low <= first) & (first < high) & (high <= reach) &
         (high - low <= kLargestDouble);
}

// From a 32-bit word, given as its value. The result is yet to be rounded down.
template <class F>
TC_INLINE F narrow_uniform(F word, F from, F to) {
  const F x = from + (word + 0.5) * 0x1p-32 * (to - from);
  return x < to ? x : from;  // the sum can round up to `to` if the span is tiny
}

// From a 64-bit word, rounded down.
template <class F>
TC_INLINE F wide_uniform(Uint<F> word, F from, F to) {
  using I = Int<F>;
  F rest;
  const F offset = open_unit_interval(word, rest) * (to - from);
  const F sum = from + offset, added = sum - from;
  const F error = (from - (sum - added)) + (offset - added);
  const F x = step_down(sum, error < 0 ? splat<I>(-1) : I{});
  return x < to ? x : step_down(to == 0 ? -F{} : to, splat<I>(-1));
}

TC_INLINE bool scaled_accepts(double location, double scale) {
  return (fabs(location) <= kLargestDouble) & (scale >= 0) & (scale <= kLargestDouble);
}

// `first` and `last` are the bounds rounded inward.
TC_INLINE bool truncated_accepts(double low, double first, double last, double high) {
  return (low < high) & (low <= first) & (first <= last) & (last <= high);
}

// Robert's (1995) three ways to propose a truncated normal. Each is accepted about half the time
// or more, however far out or narrow the interval.
struct Proposal {
  enum Shape { kNormal = 1, kUniform = 2, kExponential = 4 };

  // The interval is mirrored so that most of it is positive.
  TC_INLINE Proposal(double low, double high)
      : sign(-low > high ? -1 : 1), from(sign < 0 ? -high : low), to(sign < 0 ? -low : high) {
    mean_step = 2 / (from + sqrt(from * from + 4));
    if (from < 0) {
      shape = to - from > 2.5 ? kNormal : kUniform;
    } else {
      shape = to - from < mean_step ? kUniform : kExponential;
    }
  }

  // Whether to keep `x`, which it sets. `variate` has this shape, and `slack` is an exponential.
  TC_INLINE bool propose(double variate, double slack, double& x) const {
    if (shape == kNormal) {
      x = variate;
      return (x >= from) & (x <= to);
    }
    if (shape == kUniform) {
      const double peak = max(from, 0.0);
      x = from + variate * (to - from);
      return (x - peak) * (x + peak) <= 2 * slack;
    }
    const double miss = (variate - 1) * mean_step;
    x = from + variate * mean_step;
    return (miss * miss <= 2 * slack) & (x <= to);
  }

  double sign, from, to, mean_step;
  Shape shape;
};

TC_INLINE bool bernoulli_accepts(double p) { return (p >= 0) & (p <= 1); }

// The word is the first 32 bits of a uniform number, which is below p if this is 1 or more.
template <class F>
TC_INLINE F bernoulli_lead(F p, F word) {
  return p * 0x1p32 - word;
}

// Where the lead is between 0 and 1, 64 more bits decide.
TC_INLINE bool wins_tie(double lead, const RandomBits& random_bits, i64 value) {
  return spare_word(random_bits, value, 0) < lead * 0x1p64;
}

// `excluded` is 1 if `high` itself is left out, else 0.
template <class T>
TC_INLINE bool integers_accept(T low, T high, T excluded, T lowest, T highest) {
  return (low >= lowest) & (excluded ? low < high : low <= high) &
         (T(u64(high) - u64(excluded)) <= highest);
}

TC_INLINE void multiply_wide(u64 a, u64 b, u64& high, u64& low) {
#ifdef __CUDACC__
  high = __umul64hi(a, b), low = a * b;
#else
  const auto product = __uint128_t(a) * b;
  high = u64(product >> 64), low = u64(product);
#endif
}

// Lemire's (2019) method: the high half of word * count is uniform below `count`, once the few
// words with the smallest low halves are drawn again. A count of 0 stands for 2^64.
TC_INLINE u64 uniform_below(u64 count, u64 word, const RandomBits& random_bits, i64 value) {
  if (count == 0) return word;
  for (u64 attempt = 0;; word = spare_word(random_bits, value, attempt++)) {
    u64 high, low;
    multiply_wide(word, count, high, low);
    if (low >= count || low >= -count % count) return high;
  }
}

// Takes the place of a 32-bit word that this method rejects.
TC_INLINE u32 redrawn_below(u32 count, const RandomBits& random_bits, i64 value) {
  return u32(uniform_below(count, spare_word(in_plane(random_bits, kNextVariate), value, 0),
                           random_bits, value));
}

}  // namespace tc::TC_ISA
