// From a block's extremes to its scale and zero point, and from its values to elements.
#pragma once

#include "shared/block_recipe.h"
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
  F factor;  // what `BlockScaler` applies
};

template <class F>
class ScaleChooser {
  using S = Scalar<F>;

 public:
  TC_INLINE ScaleChooser(const BlockRecipe& recipe, const ScaleRule& rule)
      : recipe_(recipe), rule_(rule) {}

  // `above` is the largest magnitude. With a zero point it is the largest value, and `below` is
  // minus the smallest. Either is NaN or infinite if the block holds such a value.
  TC_INLINE BlockChoice<F> operator()(F above, F below) const {
    const F magnitude = largest(above, below);
    BlockChoice<F> choice{};
    F divisor;
    if (recipe_.zero_point) {
      if (!has_integers()) above = max(above, F{}), below = max(below, F{});
      choice.scale = scale_for_range(above * S(0.5) + below * S(0.5), magnitude);
      divisor = divisor_of(choice.scale, magnitude);
      choice.zero_point = centre(above, below, divisor);
    } else {
      choice.scale = scale_for(magnitude, splat<F>(S(recipe_.scale.lowest)));
      divisor = divisor_of(choice.scale, magnitude);
    }
    choice.factor = divisor;
    if (recipe_.reciprocal) {
      choice.factor = magnitude == 0 ? divisor : 1 / S(recipe_.tensor_scale) / choice.scale;
    }
    const auto finite = as_int(magnitude) < Ieee<F>::kInfinity;
    const F nan = as_float(splat<Int<F>>(Ieee<F>::kNan));
    return {finite ? choice.scale : nan, finite ? choice.zero_point : F{},
            finite ? choice.factor : nan};
  }

  // As integers, so that NaN wins.
  static TC_INLINE F largest(F above, F below) {
    return as_float(max(as_int(fabs(above)), as_int(fabs(below))));
  }

 private:
  TC_INLINE bool has_integers() const { return recipe_.element.eps == 0; }

  TC_INLINE F without_tensor_scale(F x) const {
    return recipe_.tensor_scale == 1 ? x : x / S(recipe_.tensor_scale);
  }

  TC_INLINE F scale_for(F extent, F least) const {
    const Grid& grid = recipe_.scale;
    const S full = S(recipe_.full_extent), multiplier = S(rule_.multiplier);
    F scale;
    if (grid.eps == 1) {
      extent = without_tensor_scale(extent);
      scale = binade(extent) * (1 / binade(full));
      scale = (extent > scale * S(rule_.double_above) ? scale + scale : scale) * multiplier;
    } else {
      scale = min(without_tensor_scale(extent / full) * multiplier, splat<F>(S(grid.highest)));
      const F step = max(binade(scale) * S(grid.eps), splat<F>(S(grid.finest)));
      scale = (rule_.round_up ? ceil(scale / step) : rint(scale / step)) * step;
    }
    return min(max(scale, least), splat<F>(S(grid.highest)));
  }

  TC_INLINE F scale_for_range(F extent, F magnitude) const {
    // A constant block is one step from its zero point, where the scale is precise enough for that.
    if (recipe_.scale.eps < recipe_.least_relative_scale) {
      extent = extent == 0 ? magnitude * S(recipe_.full_extent) : extent;
    }
    const F least = binade(without_tensor_scale(magnitude)) * S(recipe_.least_relative_scale);
    return scale_for(extent, max(least, splat<F>(S(recipe_.scale.lowest))));
  }

  TC_INLINE F divisor_of(F scale, F magnitude) const {
    const F smallest = as_float(splat<Int<F>>(1));
    return max((magnitude == 0 ? splat<F>(1) : scale * S(recipe_.tensor_scale)), smallest);
  }

  // Puts the middle of the block on the middle of the format, so that both ends clip alike.
  TC_INLINE F centre(F above, F below, F divisor) const {
    const Grid& grid = recipe_.element;
    const F point =
        S((grid.lowest + grid.highest) / 2) - (above * S(0.5) - below * S(0.5)) / divisor;
    // Where the block may hold zeros, zero must be one of the codes.
    const F code = nearest_element(point, grid);
    if (!has_integers()) return code;
    const F far = within(rint(point), S(recipe_.lowest_zero_point), S(recipe_.highest_zero_point));
    return min(above, below) >= 0 ? code : far;
  }

  BlockRecipe recipe_;
  ScaleRule rule_;
};

// One block's values in units of its elements, yet to be rounded and clamped.
template <class F, bool kReciprocal, bool kZeroPoint>
class BlockScaler {
  using S = Scalar<F>;
  // Only float64 lanes are given values near the ceiling.
  static constexpr bool kLimits = kZeroPoint && sizeof(S) == 8;

 public:
  TC_INLINE BlockScaler(const BlockRecipe& recipe, S factor, S zero_point)
      : factor_(factor), zero_point_(zero_point), has_integers_(recipe.element.eps == 0) {
    if constexpr (kLimits) {
      // A float element is yet to be rounded, perhaps up.
      const Grid& grid = recipe.element;
      const F steps = splat<F>(recipe.ceiling / factor);
      const S rounding = max(binade(grid.highest) * grid.eps, grid.finest) / 2;
      most_steps_ = has_integers_ ? floor(steps) : max(steps - rounding, F{});
    }
  }

  TC_INLINE F operator()(F x) const {
    x = kReciprocal ? x * factor_ : x / factor_;
    if constexpr (!kZeroPoint) return x;
    if (has_integers_) x = rint(x);
    if constexpr (kLimits) x = min(most_steps_, max(-most_steps_, x));
    return x + zero_point_;
  }

 private:
  S factor_;
  S zero_point_;
  bool has_integers_;
  F most_steps_{};
};

template <class F>
TC_INLINE Int<F> findings_of(F magnitude) {
  using I = Int<F>;
  I found{};
  if constexpr (sizeof(Scalar<F>) == 4) {
    const auto beyond = (magnitude > 0x1p80f) | ((magnitude < 0x1p-80f) & (magnitude > 0));
    found = beyond ? splat<I>(kBeyondFloat32) : found;
  }
  return as_int(magnitude) < Ieee<F>::kInfinity ? found : splat<I>(kNotFinite);
}

// How far from `x` it would come back, where a `BlockScaler` has made it `scaled`.
template <class F>
TC_INLINE F element_error(F x, F scaled, const BlockRecipe& recipe, Scalar<F> scale,
                          Scalar<F> zero_point) {
  const F code = nearest_element(scaled, recipe.element);
  return (code - zero_point) * scale * Scalar<F>(recipe.tensor_scale) - x;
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
