// Rounding a block's values to levels, and the sums that a least-squares fit needs of that.
#pragma once

#include "shared/block_scale.h"
#include "shared/fit_params.h"

namespace tc::TC_ISA {

// Fused only in float32, where every instruction set can give the same bits.
template <class F>
TC_INLINE F add_product(F sum, F a, F b) {
  if constexpr (sizeof(Scalar<F>) == 4) {
    return fma_exact(a, b, sum);
  } else {
    return sum + a * b;
  }
}

// Each of these gives the level nearest to a scaled value, and `code` gives that level's code.
template <class S>
struct IntegerLevels {
  S lowest, highest;

  template <class F>
  TC_INLINE F operator()(F x) const {
    constexpr S kShift = S(u64(3) << (Ieee<F>::kMantissa - 1));
    return (within(x, lowest, highest) + kShift) - kShift;
  }

  template <class F>
  TC_INLINE F code(F x) const {
    return (*this)(x);
  }
};

struct FloatLevels {
  Grid grid;

  template <class F>
  TC_INLINE F operator()(F x) const {
    return nearest_element(x, grid);
  }

  template <class F>
  TC_INLINE F code(F x) const {
    return (*this)(x);
  }
};

// `table` has three rows of `count`: the levels in order, the midpoint under each, and their codes.
template <class S>
struct CodebookLevels {
  const S* table;
  int count;

  template <class F>
  TC_INLINE F operator()(F x) const {
    return find(table, x);
  }

  template <class F>
  TC_INLINE F code(F x) const {
    return find(table + 2 * count, x);
  }

 private:
  template <class F>
  TC_INLINE F find(const S* row, F x) const {
    const S* midpoints = table + count;
    // For a vector, a select for each level is quicker than gathers until the table is long.
    if (sizeof(F) > sizeof(S) && count <= 4 * int(sizeof(F) / sizeof(S)) + 8) {
      F found = splat<F>(row[0]);
      for (int i = 1; i < count; ++i) found = x > midpoints[i] ? splat<F>(row[i]) : found;
      return found;
    }
    const auto bisect = [&](S value) TC_LAMBDA {
      int first = 0;
      for (int left = count; left > 1; left -= left / 2) {
        first += value > midpoints[first + left / 2] ? left / 2 : 0;
      }
      return row[first];
    };
    return by_lane(bisect, x);
  }
};

template <class Params, class S, class Use>
TC_INLINE auto with_levels(const Params& params, const S* table, Use use) {
  if (params.levels) return use(CodebookLevels<S>{table, params.levels});
  if (params.element.eps != 0) return use(FloatLevels{params.element});
  return use(IntegerLevels<S>{S(params.element.lowest), S(params.element.highest)});
}

// The weight of a value that counts once. Multiplying by it costs nothing.
struct Unweighted {};

template <class F>
TC_INLINE F operator*(Unweighted, F x) {
  return x;
}

// Weighted sums over a block, of each value's level q and its residual r = scaled value - q.
// Unlike sums of the values, those of residuals do not cancel when the error is taken from them.
template <class F>
struct Moments {
  F rr, rq, qq;
  F r, q;  // only with offsets

  template <class Levels, class Weight>
  TC_INLINE void add(const Levels& nearest, bool has_offset, F x, Weight weight, F inverse,
                     F offset) {
    const F scaled = (has_offset ? x - offset : x) * inverse;
    const F level = nearest(scaled), residual = scaled - level;
    const F weighted_level = weight * level, weighted_residual = weight * residual;
    rr = add_product(rr, weighted_residual, residual);
    rq = add_product(rq, weighted_residual, level);
    qq = add_product(qq, weighted_level, level);
    if (has_offset) r += weighted_residual, q += weighted_level;
  }

  template <class Combine>
  TC_INLINE Moments with(const Moments& other, Combine combine) const {
    return {combine(rr, other.rr), combine(rq, other.rq), combine(qq, other.qq),
            combine(r, other.r), combine(q, other.q)};
  }

  TC_INLINE Moments operator+(const Moments& other) const {
    return with(other, [](F a, F b) TC_LAMBDA { return a + b; });
  }
};

// A block's extremes and total weight. Zero counts as +0, and NaN shows only in `magnitude`.
template <class F>
struct BlockRange {
  F least, greatest, magnitude, weight;

  static TC_INLINE BlockRange empty() {
    const F infinity = as_float(splat<Int<F>>(Ieee<F>::kInfinity));
    return {infinity, -infinity, F{}, F{}};
  }

  TC_INLINE void add(F x, Unweighted) { *this = *this + BlockRange{x + 0, x + 0, x, splat<F>(1)}; }

  // A weight of zero marks padding, whose value is zero.
  TC_INLINE void add(F x, F own) {
    *this = *this + BlockRange{own > 0 ? x + 0 : least, own > 0 ? x + 0 : greatest, x, own};
  }

  TC_INLINE BlockRange operator+(const BlockRange& other) const {
    return {min(other.least, least), max(other.greatest, greatest),
            ScaleChooser<F>::largest(magnitude, other.magnitude), weight + other.weight};
  }
};

// What takes a block's values to codes, once its scale and offset are chosen.
template <class F>
struct Coding {
  F unit, offset, divisor;

  // A divisor of zero stands for a zero or NaN scale, and gives the code nearest to zero.
  template <class V, class Levels>
  TC_INLINE V code(const Levels& levels, V x) const {
    return levels.code(divisor == 0 ? V{} : (x * unit - offset) / divisor);
  }
};

}  // namespace tc::TC_ISA
