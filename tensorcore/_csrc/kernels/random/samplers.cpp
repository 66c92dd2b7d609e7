#include "kernels/random/draws.h"

namespace tc::TC_ISA {
namespace {

// One of a distribution's parameters, for each value of the tile. It need not be aligned.
template <class T = double>
struct Input {
  const void* values;

  TC_INLINE T operator[](i64 i) const { return load<T>(static_cast<const T*>(values) + i); }
  TC_INLINE f64v at(i64 i) const { return load_lanes<f64v, T>(values, i); }
};

// Converts a 32-bit word to double, by placing it in the mantissa of 2^52.
TC_INLINE f64v word_value(const Tile<u32>& words, i64 i) {
  return as_float(words.at<u64v>(i) | as_uint(0x1p52)) - 0x1p52;
}

// The bounds rounded up or down to finite values of the format.
void round_bounds(const Sampling& sampling, Input<> bounds, Rounding mode, i64 n,
                  Tile<double>& to) {
  const Format format = sampling.format;
  for (i64 i = 0; i < (sampling.varies ? n : 1); i += kLanesOf<f64v>) {
    store(to.values + i, round_bound(bounds.at(i), format, mode));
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
  const double reach = uniform_reach(sampling.format);
  const auto holds = [&](i64 i) { return uniform_accepts(low[i], first[i], high[i], reach); };
  if (!accepts(sampling, n, holds)) return;

  const Draws draws(sampling, start, n);
  if constexpr (kWide) {
    Tile<u64> words;
    draws.words(words);
    generate<double>(result, n, [&](i64 i) TC_LAMBDA {
      return wide_uniform(words.at<u64v>(i), first.at(i), high.at(i));
    });
  } else {
    Tile<u32> words;
    draws.words(words);
    const auto wide = [&](i64 i) TC_LAMBDA {
      return narrow_uniform(word_value(words, i), first.at(i), high.at(i));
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
  const auto holds = [&](i64 i) { return scaled_accepts(location[i], scale[i]); };
  if (!accepts(sampling, n, holds)) return;
  Tile<Scalar<F>> standard;
  (Draws(sampling, start, n).*kDraw)(standard);
  generate<double>(result, n, [&](i64 i) TC_LAMBDA {
    return location.at(i) + scale.at(i) * standard.template at<f64v>(i);
  });
}

template <class F>
void truncated_normal(const void* const* inputs, void* result, i64 n, i64 start,
                      const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> low{inputs[0]}, high{inputs[1]};
  Tile<double> first, last, found;
  round_bounds(sampling, low, kUp, n, first);
  round_bounds(sampling, high, kDown, n, last);
  const auto holds = [&](i64 i) {
    return truncated_accepts(low[i], first.values[i], last.values[i], high[i]);
  };
  if (!accepts(sampling, n, holds)) return;

  const Proposal fixed(low[0], high[0]);
  const int shapes = sampling.varies ? ~0 : fixed.shape;
  Tile<Scalar<F>> variates[3], slack;  // by shape
  u16 waiting[kSamplerTile];
  for (i64 i = 0; i < n; ++i) waiting[i] = u16(i);
  // Values not yet accepted take each attempt's draws in order, so few are wasted.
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

void bernoulli(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<> p{inputs[0]};
  if (!accepts(sampling, n, [&](i64 i) { return bernoulli_accepts(p[i]); })) return;
  const Draws draws(sampling, start, n);
  Tile<u32> words;
  draws.words(words);
  i64v any_tie{};
  const auto below = [&](i64 i) TC_LAMBDA {
    const f64v lead = bernoulli_lead(p.at(i), word_value(words, i));
    any_tie |= (lead > 0) & (lead < 1);
    return i64v(lead >= 1);
  };
  generate<u8>(result, n,
               [&](i64 i) TC_LAMBDA { return narrow(below(i), below(i + kLanes / 2)) & 1; });
  if (!any(any_tie)) return;
  for (i64 i = 0; i < n; ++i) {
    const double lead = bernoulli_lead<double>(p[i], words.values[i]);
    if (lead > 0 && lead < 1)
      static_cast<u8*>(result)[i] = wins_tie(lead, sampling.random_bits, start + i);
  }
}

template <class T>
void integers(const void* const* inputs, void* result, i64 n, i64 start, const void* parameters) {
  const Sampling& sampling = *static_cast<const Sampling*>(parameters);
  const Input<T> low{inputs[0]}, high{inputs[1]};
  const T excluded = T(sampling.excluded);
  const auto holds = [&](i64 i) {
    return integers_accept(low[i], high[i], excluded, T(sampling.lowest), T(sampling.highest));
  };
  if (!accepts(sampling, n, holds)) return;
  const Draws draws(sampling, start, n);
  Tile<u64> words;
  draws.words(words);
  for (i64 i = 0; i < n; ++i) {
    const u64 count = u64(high[i] - excluded - low[i]) + 1;
    store(static_cast<u64*>(result) + i,
          low[i] + uniform_below(count, words.values[i], sampling.random_bits, start + i));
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
      store(static_cast<u32*>(result) + k,
            low + redrawn_below(count, sampling.random_bits, start + k));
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
    places.values[i] =
        uniform_below(start + i + 1, places.values[i], sampling->random_bits, start + i);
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
