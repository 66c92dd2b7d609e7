#include "kernels/generators/draws.h"
#include "shared/float_codec.h"

namespace tc::TC_ISA {
namespace {

constexpr double kLargest = __DBL_MAX__;

// One of a distribution's parameters, for each value of the tile. It need not be aligned.
template <class T = double>
struct Input {
  const void* values;

  TC_INLINE T operator[](i64 i) const { return load<T>(static_cast<const T*>(values) + i); }
  TC_INLINE f64v at(i64 i) const { return load_lanes<f64v, T>(values, i); }
};

// A word as a double, read out of one whose last bit is worth 1.
TC_INLINE f64v word_value(const Tile<u32>& words, i64 i) {
  return as_float(words.at<u64v>(i) | as_uint(0x1p52)) - 0x1p52;
}

// The float before x, where `too_high` is all ones. x is not +0 there.
template <class F>
TC_INLINE F step_down(F x, Int<F> too_high) {
  return as_float(as_int(x) + (too_high & -((as_int(x) < 0) | 1)));
}

// The bounds rounded up or down to finite values of the format.
void round_bounds(const Sampling& sampling, Input<> bounds, Rounding mode, i64 n,
                  Tile<double>& to) {
  const Format& format = sampling.format;
  const FloatEncoder<f64v> encode(Codec{format, mode, kSaturate});
  const auto rounded = [&](f64v x) TC_LAMBDA {
    if (format.kind == kFloat && format.bits < 64) {
      return FloatDecoder<f64v>(format)(encode(x, u64v{}));
    }
    const bool whole = format.kind == kInteger;
    const f64v lowest = splat<f64v>(whole ? double(format.lowest) : -kLargest);
    const f64v highest = splat<f64v>(whole ? double(format.highest) : kLargest);
    return min(highest, max(lowest, whole ? round_to_integer(x, mode, u64v{}) : x));
  };
  for (i64 i = 0; i < (sampling.varies ? n : 1); i += kLanesOf<f64v>) {
    store(to.values + i, rounded(bounds.at(i)));
  }
  if (sampling.varies) return;
  const f64v first = splat<f64v>(to.values[0]);
  generate<double>(to.values, n, [&](i64) TC_LAMBDA { return first; });
}

template <bool kWide>
void uniform(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> low{inputs[0]}, high{inputs[1]};
  Tile<double> firsts;
  round_bounds(sampling, low, kUp, n, firsts);
  const Input<> first{firsts.values};
  // Past 2^53 a double would skip integers.
  const bool long_integers = sampling.format.kind == kInteger && sampling.format.bits == 64;
  const double reach = long_integers ? 0x1p53 - 1 : kLargest;
  const auto holds = [&](i64 i) {
    return (-reach <= low[i]) & (low[i] <= first[i]) & (first[i] < high[i]) & (high[i] <= reach) &
           (high[i] - low[i] <= kLargest);
  };
  if (!accepts(sampling, n, holds)) return;

  const Draws draws(sampling, start, n);
  if constexpr (kWide) {
    Tile<u64> words;
    draws.words(words);
    generate<double>(result, n, [&](i64 i) TC_LAMBDA {
      f64v rest;
      const f64v from = first.at(i), to = high.at(i);
      const f64v offset = open_unit_interval(words.at<u64v>(i), rest) * (to - from);
      const f64v sum = from + offset, added = sum - from;
      const f64v error = (from - (sum - added)) + (offset - added);
      const f64v x = step_down(sum, i64v(error < 0));
      return x < to ? x : step_down(to == 0 ? -f64v{} : to, i64v{} - 1);
    });
  } else {
    Tile<u32> words;
    draws.words(words);
    const auto wide = [&](i64 i) TC_LAMBDA {
      const f64v from = first.at(i), to = high.at(i);
      const f64v x = from + (word_value(words, i) + 0.5) * 0x1p-32 * (to - from);
      return x < to ? x : from;  // the sum can round up to `to` if the span is tiny
    };
    generate<float>(result, n, [&](i64 i) TC_LAMBDA {
      constexpr int kHalf = kLanes / 2;
      const f64v a = wide(i), b = wide(i + kHalf);
      float nearest[kLanes];
      store(nearest, narrow(a, b));
      const i32v too_high = narrow(i64v(widen(nearest) > a), i64v(widen(nearest + kHalf) > b));
      return step_down(load<f32v>(nearest), too_high);
    });
  }
}

// A variate from `kDraw`, times the second input, plus the first.
template <class F, void (Draws::*kDraw)(Tile<Scalar<F>>&) const>
void scaled(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> location{inputs[0]}, scale{inputs[1]};
  const auto holds = [&](i64 i) {
    return (fabs(location[i]) <= kLargest) & (scale[i] >= 0) & (scale[i] <= kLargest);
  };
  if (!accepts(sampling, n, holds)) return;
  Tile<Scalar<F>> standard;
  (Draws(sampling, start, n).*kDraw)(standard);
  generate<double>(result, n, [&](i64 i) TC_LAMBDA {
    return location.at(i) + scale.at(i) * standard.template at<f64v>(i);
  });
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

template <class F>
void truncated_normal(const void* const* inputs, void* result, i64 n, i64 start,
                      const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> low{inputs[0]}, high{inputs[1]};
  Tile<double> first, last, found;
  round_bounds(sampling, low, kUp, n, first);
  round_bounds(sampling, high, kDown, n, last);
  const auto holds = [&](i64 i) {
    return (low[i] < high[i]) & (low[i] <= first.values[i]) & (first.values[i] <= last.values[i]) &
           (last.values[i] <= high[i]);
  };
  if (!accepts(sampling, n, holds)) return;

  const Proposal fixed(low[0], high[0]);
  const int shapes = sampling.varies ? ~0 : fixed.shape;
  Tile<Scalar<F>> variates[3], slack;  // by shape
  u16 waiting[kSamplerTile];
  for (i64 i = 0; i < n; ++i) waiting[i] = u16(i);
  // The values still waiting take an attempt's draws in order, so few are wasted.
  for (i64 left = n, attempt = 0; left > 0; ++attempt) {
    const Draws draws = Draws(sampling, start, left).in_plane(attempt * kNextAttempt);
    if (shapes & Proposal::kNormal) draws.normals<F>(variates[0]);
    if (shapes & Proposal::kUniform) draws.in_plane(kNextVariate).uniforms<F>(variates[1]);
    if (shapes & Proposal::kExponential) {
      draws.in_plane(2 * kNextVariate).exponentials<F>(variates[2]);
    }
    if (shapes != Proposal::kNormal) draws.in_plane(3 * kNextVariate).exponentials<F>(slack);
    const auto sift = [&](auto proposal_for) TC_LAMBDA {
      i64 rejected = 0;
      for (i64 k = 0; k < left; ++k) {
        const u16 i = waiting[rejected] = waiting[k];
        const Proposal proposal = proposal_for(i);
        double x;
        rejected += !proposal.propose(variates[proposal.shape / 2].values[k], slack.values[k], x);
        found.values[i] = x * proposal.sign;
      }
      return rejected;
    };
    left = sampling.varies ? sift([&](i64 i) TC_LAMBDA { return Proposal(low[i], high[i]); })
                           : sift([&](i64) TC_LAMBDA { return fixed; });
  }
  generate<double>(result, n, [&](i64 i) TC_LAMBDA {
    return min(max(found.at<f64v>(i), first.at<f64v>(i)), last.at<f64v>(i));
  });
}

// The word is the first 32 bits of a uniform number. Where they tie with p's, 64 more decide.
void bernoulli(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> p{inputs[0]};
  if (!accepts(sampling, n, [&](i64 i) { return (p[i] >= 0) & (p[i] <= 1); })) return;
  const Draws draws(sampling, start, n);
  Tile<u32> words;
  draws.words(words);
  i64v any_tie{};
  const auto below = [&](i64 i) TC_LAMBDA {
    const f64v lead = p.at(i) * 0x1p32 - word_value(words, i);
    any_tie |= (lead > 0) & (lead < 1);
    return i64v(lead >= 1);
  };
  generate<u8>(result, n,
               [&](i64 i) TC_LAMBDA { return narrow(below(i), below(i + kLanes / 2)) & 1; });
  if (!any(any_tie)) return;
  for (i64 i = 0; i < n; ++i) {
    const double lead = p[i] * 0x1p32 - words.values[i];
    if (lead > 0 && lead < 1) static_cast<u8*>(result)[i] = draws.spare_word(i, 0) < lead * 0x1p64;
  }
}

// Lemire's (2019) method: the high half of word * count is uniform below `count`, once the few
// words with the smallest low halves are drawn again. A count of 0 stands for 2^64.
TC_INLINE u64 uniform_below(u64 count, u64 word, const Draws& draws, i64 i) {
  if (count == 0) return word;
  for (u64 attempt = 0;; word = draws.spare_word(i, attempt++)) {
    const auto product = __uint128_t(word) * count;
    if (u64(product) >= count || u64(product) >= -count % count) return u64(product >> 64);
  }
}

template <class T>
void integers(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<T> low{inputs[0]}, high{inputs[1]};
  const T excluded = T(sampling.excluded);
  const auto holds = [&](i64 i) {
    return (low[i] >= T(sampling.lowest)) & (excluded ? low[i] < high[i] : low[i] <= high[i]) &
           (high[i] - excluded <= T(sampling.highest));
  };
  if (!accepts(sampling, n, holds)) return;
  const Draws draws(sampling, start, n);
  Tile<u64> words;
  draws.words(words);
  for (i64 i = 0; i < n; ++i) {
    const u64 count = u64(high[i] - excluded - low[i]) + 1;
    store(static_cast<u64*>(result) + i, low[i] + uniform_below(count, words.values[i], draws, i));
  }
}

void small_integers(const void* const* inputs, void* result, i64 n, i64 start,
                    const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const u32 low = load<u32>(inputs[0]), count = load<u32>(inputs[1]) - low + 1;
  const u32 rejected_below = -count % count;
  const Draws draws(sampling, start, n);
  Tile<u32> words;
  draws.words(words);
  for (i64 i = 0; i < n; i += kLanes) {
    u32v offset, remainder;
    multiply_wide(words.at<u32v>(i), count, offset, remainder);
    store(static_cast<u32*>(result) + i, low + offset);
    if (!any(remainder < rejected_below)) continue;
    for (i64 k = i; k < i + kLanes; ++k) {
      if (words.values[k] * count >= rejected_below) continue;
      const u64 word = draws.in_plane(kNextVariate).spare_word(k, 0);
      store(static_cast<u32*>(result) + k, u32(low + uniform_below(count, word, draws, k)));
    }
  }
}

// Fisher and Yates's shuffle, inside out. Places are drawn first so that they can be prefetched.
void shuffle_in(const Sampling* sampling, i64 start, i64 n, i64* values) {
  constexpr int kAhead = 32;
  const Draws draws(*sampling, start, n);
  Tile<u64> places;
  draws.words(places);
  for (i64 i = 0; i < n; ++i) {
    places.values[i] = uniform_below(start + i + 1, places.values[i], draws, i);
  }
  for (i64 i = 0; i < n; ++i) {
    __builtin_prefetch(values + places.values[min<i64>(i + kAhead, n - 1)], 1);
    values[start + i] = values[places.values[i]];
    values[places.values[i]] = start + i;
  }
}

}  // namespace

const SamplerKernels sampler_kernels = {
    .uniform = {uniform<false>, uniform<true>},
    .normal = {scaled<f32v, &Draws::normals<f32v>>, scaled<f64v, &Draws::normals<f64v>>},
    .exponential = {scaled<f32v, &Draws::exponentials<f32v>>,
                    scaled<f64v, &Draws::exponentials<f64v>>},
    .truncated_normal = {truncated_normal<f32v>, truncated_normal<f64v>},
    .bernoulli = bernoulli,
    .small_integers = small_integers,
    .integers = {integers<i64>, integers<u64>},
    .shuffle_in = shuffle_in,
};

}  // namespace tc::TC_ISA
