// From a block's extremes to its scale and zero point, and from its values to elements.
#pragma once

#include "shared/block_params.h"
#include "shared/lanes.h"

namespace tc::TC_ISA {

// The power of two at or below the magnitude; zero for a subnormal.
template <class F>
TC_INLINE F binade(F x) {
  return as_float(as_int(x) & Ieee<F>::kInfinity);
}

// Maps float bits to integers in the same order, with NaNs at the ends; and back.
template <class I>
TC_INLINE I ordered(I bits) {
  return bits ^ ((bits >> (Ieee<I>::kBits - 1)) & Ieee<I>::kMagnitude);
}

template <class F>
TC_INLINE F within(F x, Scalar<F> lowest, Scalar<F> highest) {
  return min(max(x, splat<F>(lowest)), splat<F>(highest));
}

// The nearest value of an element format. Adding a float whose last bit is one step rounds.
template <class F>
TC_INLINE F nearest_element(F x, const Grid& grid) {
  using S = Scalar<F>;
  constexpr S kShift = S(u64(3) << (Ieee<F>::kMantissa - 1));
  x = within(x, S(grid.lowest), S(grid.highest));
  const F magic = max(binade(x) * S(grid.eps * kShift), splat<F>(S(grid.finest * kShift)));
  return (x + magic) - magic;
}

template <class F>
struct BlockChoice {
  F scale;
  F zero_point;
  F factor;      // `BlockScaler` divides by this, or multiplies with `reciprocal`
  Int<F> flags;  // status flags, the same under every rule
};

template <class F>
class ScaleChooser {
  using S = Scalar<F>;
  using I = Int<F>;

 public:
  TC_INLINE ScaleChooser(const QuantParams& params, const ScaleRule& rule)
      : params_(params), rule_(rule) {}

  // `above` is the largest magnitude. With a zero point or an unsigned element it is the largest
  // value, and `below` is minus the smallest. Either is NaN or infinite if the block holds such.
  TC_INLINE BlockChoice<F> operator()(F above, F below) const {
    F magnitude = largest(above, below);
    const auto finite = as_int(magnitude) < Ieee<F>::kInfinity;
    I flags = flag_beyond_float32(magnitude);
    BlockChoice<F> choice{};
    F divisor;
    if (params_.zero_point) {
      if (!has_integers()) above = max(above, F{}), below = max(below, F{});
      choice.scale = scale_for_range(above * S(0.5) + below * S(0.5), magnitude, flags);
      divisor = divisor_of(choice.scale, magnitude);
      choice.zero_point = centre(above, below, divisor);
    } else {
      if (params_.element.lowest == 0) {
        // Negative values become zero, so they do not affect the scale.
        magnitude = max(above, F{});
        flags |= flag(below > 0, kNegative) | flag_beyond_float32(magnitude);
      }
      const F needed = needed_scale(magnitude);
      flags |= flag(needed > S(params_.scale_limit), kScaleOverflow);
      choice.scale = scale_for(magnitude, needed, splat<F>(S(params_.scale.lowest)));
      divisor = divisor_of(choice.scale, magnitude);
    }
    choice.factor = divisor;
    if (params_.reciprocal) {
      choice.factor = magnitude == 0 ? divisor : 1 / S(params_.tensor_scale) / choice.scale;
    }
    const F nan = as_float(splat<I>(Ieee<F>::kNan));
    return {finite ? choice.scale : nan, finite ? choice.zero_point : F{},
            finite ? choice.factor : nan, finite ? flags : splat<I>(kNotFinite)};
  }

  // As integers, so that NaN wins.
  static TC_INLINE F largest(F above, F below) {
    return as_float(max(as_int(fabs(above)), as_int(fabs(below))));
  }

 private:
  TC_INLINE bool has_integers() const { return params_.element.eps == 0; }

  TC_INLINE F without_tensor_scale(F x) const {
    return params_.tensor_scale == 1 ? x : x / S(params_.tensor_scale);
  }

  template <class Mask>
  static TC_INLINE I flag(Mask found, int bit) {
    return found ? splat<I>(bit) : I{};
  }

  static TC_INLINE I flag_beyond_float32(F magnitude) {
    if constexpr (sizeof(S) == 4) {
      return flag((magnitude > 0x1p80f) | ((magnitude < 0x1p-80f) & (magnitude > 0)),
                  kBeyondFloat32);
    } else {
      return I{};
    }
  }

  // The scale before rounding and clamping. A power-of-two scale follows OCP's formula.
  TC_INLINE F needed_scale(F extent) const {
    const S full = S(params_.full_extent);
    if (params_.scale.eps == 1) return binade(without_tensor_scale(extent)) * (1 / binade(full));
    return without_tensor_scale(extent / full);
  }

  TC_INLINE F scale_for(F extent, F needed, F least) const {
    const Grid& grid = params_.scale;
    const S multiplier = S(rule_.multiplier);
    F scale;
    if (grid.eps == 1) {
      const auto doubles = without_tensor_scale(extent) > needed * S(rule_.double_above);
      scale = (doubles ? needed + needed : needed) * multiplier;
    } else {
      const F exact = min(needed * multiplier, splat<F>(S(grid.highest)));
      const F step = max(binade(exact) * S(grid.eps), splat<F>(S(grid.finest)));
      const F steps = exact / step;
      scale = (exact < S(rule_.round_up_below) ? ceil(steps) : rint(steps)) * step;
      if constexpr (sizeof(S) == 8) {
        // The division has already rounded a subnormal float64, perhaps down.
        const auto clips = scale * params_.full_extent * params_.tensor_scale < extent;
        scale = (exact < min(rule_.round_up_below, 0x1p-1022)) & clips ? scale + step : scale;
      }
    }
    return min(max(scale, least), splat<F>(S(grid.highest)));
  }

  TC_INLINE F scale_for_range(F extent, F magnitude, I& flags) const {
    const auto constant = extent == 0;
    // A constant block is one step from its zero point, where the scale is precise enough for that.
    if (params_.scale.eps < params_.least_relative_scale) {
      extent = constant ? magnitude * S(params_.full_extent) : extent;
    }
    const F needed = needed_scale(extent), distance = without_tensor_scale(magnitude);
    const auto too_wide = (constant ? F{} : needed) > S(params_.scale_limit);
    flags |= flag(too_wide | (distance > S(params_.zero_point_reach)), kScaleOverflow);
    const F least = binade(distance) * S(params_.least_relative_scale);
    return scale_for(extent, needed, max(least, splat<F>(S(params_.scale.lowest))));
  }

  TC_INLINE F divisor_of(F scale, F magnitude) const {
    const F smallest = as_float(splat<Int<F>>(1));
    return max((magnitude == 0 ? splat<F>(1) : scale * S(params_.tensor_scale)), smallest);
  }

  // Puts the middle of the block on the middle of the format, so that both ends clip alike.
  TC_INLINE F centre(F above, F below, F divisor) const {
    const Grid& grid = params_.element;
    const F point =
        S((grid.lowest + grid.highest) / 2) - (above * S(0.5) - below * S(0.5)) / divisor;
    // Where the block may hold zeros, zero must be one of the codes.
    const F code = nearest_element(point, grid);
    if (!has_integers()) return code;
    const F far = within(rint(point), S(params_.lowest_zero_point), S(params_.highest_zero_point));
    return min(above, below) >= 0 ? code : far;
  }

  QuantParams params_;
  ScaleRule rule_;
};

// One block's values in units of its elements, yet to be rounded and clamped.
template <class F, bool kReciprocal, bool kZeroPoint>
class BlockScaler {
  using S = Scalar<F>;

 public:
  TC_INLINE BlockScaler(const QuantParams& params, S factor, S zero_point)
      : factor_(factor), zero_point_(zero_point), has_integers_(params.element.eps == 0) {}

  TC_INLINE F operator()(F x) const {
    x = kReciprocal ? x * factor_ : x / factor_;
    if constexpr (!kZeroPoint) return x;
    return (has_integers_ ? rint(x) : x) + zero_point_;
  }

 private:
  S factor_;
  S zero_point_;
  bool has_integers_;
};

// The float32 kernels accept no magnitude above 2^80, and rounding at most doubles one.
template <class F>
TC_INLINE bool ceiling_is_in_reach(const QuantParams& params) {
  return sizeof(Scalar<F>) == 8 || params.ceiling < 0x1p82;
}

// Whether one of a block's codes stands for a magnitude above the ceiling.
template <class F>
TC_INLINE auto passes_ceiling(const QuantParams& params, F factor, F zero_point) {
  using S = Scalar<F>;
  const S ceiling = S(params.ceiling);
  const F steps =
      max(S(params.element.highest) - zero_point, zero_point - S(params.element.lowest));
  return params.reciprocal ? steps > ceiling * factor : steps * factor > ceiling;
}

template <class F>
struct CodeLimits {
  F lowest;
  F highest;
};

template <class F>
TC_INLINE F element_at_or_below(F x, const Grid& grid) {
  using S = Scalar<F>;
  const F step = max(binade(x) * S(grid.eps), splat<F>(S(grid.finest)));
  return floor(x / step) * step;
}

// The outermost codes that stay under the ceiling; infinite where all of them do.
template <class F>
TC_INLINE CodeLimits<F> code_limits(const QuantParams& params, F factor, F zero_point) {
  using S = Scalar<F>;
  const F infinity = as_float(splat<Int<F>>(Ieee<F>::kInfinity));
  const auto passes = passes_ceiling(params, factor, zero_point);
  if (!ceiling_is_in_reach<F>(params) || !any(passes)) return {-infinity, infinity};
  const Grid& grid = params.element;
  const F steps = params.reciprocal ? S(params.ceiling) * factor : S(params.ceiling) / factor;
  const F lowest = within(zero_point - steps, S(grid.lowest), S(grid.highest));
  const F highest = within(zero_point + steps, S(grid.lowest), S(grid.highest));
  return {passes ? -element_at_or_below(-lowest, grid) : -infinity,
          passes ? element_at_or_below(highest, grid) : infinity};
}

// Any `BlockScaler`, chosen at run time, with its result clamped to `limits`.
template <class F>
class LimitedScaler {
  using S = Scalar<F>;

 public:
  TC_INLINE LimitedScaler(const QuantParams& params, S factor, S zero_point, CodeLimits<S> limits)
      : shifting_(params, factor, zero_point),
        multiplying_(params, factor, zero_point),
        dividing_(params, factor, zero_point),
        shifts_(params.zero_point),
        multiplies_(params.reciprocal),
        limits_(limits) {}

  TC_INLINE F operator()(F x) const {
    x = shifts_ ? shifting_(x) : multiplies_ ? multiplying_(x) : dividing_(x);
    // This order of operands propagates NaN.
    return min(splat<F>(limits_.highest), max(splat<F>(limits_.lowest), x));
  }

 private:
  BlockScaler<F, false, true> shifting_;
  BlockScaler<F, true, false> multiplying_;
  BlockScaler<F, false, false> dividing_;
  bool shifts_;
  bool multiplies_;
  CodeLimits<S> limits_;
};

// dequantize(quantize(x)) - x, where `scaled` is a `BlockScaler`'s result for x.
template <class F>
TC_INLINE F element_error(F x, F scaled, const QuantParams& params, Scalar<F> scale,
                          Scalar<F> zero_point) {
  const F code = nearest_element(scaled, params.element);
  return (code - zero_point) * scale * Scalar<F>(params.tensor_scale) - x;
}

// What a block's errors are multiplied by, since the square of a float64 may leave its range.
template <class S>
TC_INLINE S error_unit(S above, S below) {
  if constexpr (sizeof(S) == 8) {
    return 1 / max(0x1p-1000, binade(ScaleChooser<S>::largest(above, below)));
  } else {
    return 1;
  }
}

// In float32: truncates, and sets the last bit if anything was lost. That must not underflow.
template <class F>
TC_INLINE F multiply_to_odd(F a, float b) {
  const F nearest = a * b, lost = fma_exact(a, splat<F>(b), -nearest);
  const Int<F> bits = as_int(nearest), inward = (bits ^ as_int(lost)) >> 31;
  return fabs(lost) > 0 ? as_float((bits + inward) | 1) : nearest;
}

}  // namespace tc::TC_ISA
