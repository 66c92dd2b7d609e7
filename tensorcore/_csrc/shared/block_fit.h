// Chooses the scales and offsets of one super-block, or of one block if the scheme has none. Each
// lane of F has a super-block of its own, so a CPU vector and a GPU thread give the same bits.
//
// 1. Each block tries a range of scales. A trial rounds the values, and solves for the scale and
//    offset that suit those codes best.
// 2. The super-scale is the one whose multiples lie nearest to those scales, likewise the offset's.
// 3. Each block measures its error under the storable scales and offsets around its own.
// 4. The super-scale and super-offset are solved for again, given all the codes.
// 5. The scales that the extremes alone give are kept instead, if they have less error.
//
// Values are first multiplied by `unit`, a power of two, so that their squares stay in range.
// Scales and offsets are in those terms, except for those called stored.
#pragma once

#include "shared/block_levels.h"

namespace tc::TC_ISA {

template <class F>
struct BlockFit {
  BlockRange<F> range;
  F scale, offset;
  F mean_level;
  F curvature;  // the error grows by this times the square of a change in the scale
  F stored_scale, stored_offset;
};

// `Blocks` has `count` blocks, and gives for each `range(block)`, `moments(block, 1 / scale,
// offset)` and room for a `fit(block)`. After `rescale(unit)` its values are multiplied by that.
template <class F, class Blocks>
class Fitter {
  using S = Scalar<F>;
  using I = Int<F>;
  using Fit = BlockFit<F>;
  static constexpr bool kIsNarrow = sizeof(S) == 4;

 public:
  TC_INLINE Fitter(const FitParams& params, Blocks& blocks) : params_(params), blocks_(blocks) {}

  // Leaves each block's stored scale and offset in its `fit`, and returns the status flags.
  TC_INLINE I run() {
    measure();
    F needed{};
    for (i64 block = 0; block < blocks_.count; ++block) needed = max(fit_block(block), needed);
    const auto overflows = (stored(needed, splat<F>(reach())) > S(params_.scale_limit)) |
                           (whole_.magnitude * S(1 - 0x1p-18) > S(params_.product_ceiling));
    super_scale = super_offset = splat<F>(1);
    const bool searches = params_.search.trials;
    F error{};
    if (searches) {
      if (params_.has_super_scales) choose_super_scales(true);
      Normal normal{};
      for (i64 block = 0; block < blocks_.count; ++block) error += try_neighbours(block, normal);
      if (params_.has_super_scales) error -= refit_super_scales(normal);
    }
    // A lone scale has had the plain ones among its neighbours.
    if (!searches || params_.offset || params_.has_super_scales) round_plainly(searches, error);
    mark_not_finite();
    const I flags = flag(overflows, kScaleOverflow) | flag(loses_sign(), kNegative);
    return is_finite() ? flags : splat<I>(kNotFinite);
  }

  TC_INLINE Coding<F> coding(const Fit& fit) const {
    const F scale = super_scale * fit.stored_scale;
    const F divisor = bounded(working(scale), S(kIsNarrow ? 0x1p-120 : 0x1p-1000));
    return {unit_, params_.offset ? working(super_offset * fit.stored_offset) : F{},
            fabs(scale) > 0 ? divisor : F{}};
  }

  F super_scale, super_offset;  // as stored

 private:
  struct Trial {
    F error, scale, offset, mean_level, curvature;
  };

  // The normal equations for relative changes of the super-scale (s) and the super-offset (o).
  struct Normal {
    F ss, so, oo, s, o;
  };

  template <class Mask>
  static TC_INLINE I flag(Mask found, int bit) {
    return found ? splat<I>(bit) : I{};
  }

  static TC_INLINE F ratio(F a, F b) { return b > 0 ? a / b : F{}; }

  static TC_INLINE F bounded(F x, S least) {
    return copysign(within(fabs(x), least, 1 / least), x);
  }

  // A scale that values can be divided by, and the quotients squared. It may stand for zero.
  static TC_INLINE F invertible(F scale) {
    return bounded(scale, S(kIsNarrow ? 0x1p-44 : 0x1p-400));
  }

  // The value of a format whose magnitude is `round` of that of x, counted in the format's steps.
  template <class Round>
  static TC_INLINE F on_grid(F x, const Grid& grid, Round round) {
    const F size = min(fabs(x), splat<F>(S(max(grid.highest, -grid.lowest))));
    F rounded;
    if (grid.eps == 0) {
      rounded = round(size);
    } else {
      const F step = max(binade(size) * S(grid.eps), splat<F>(S(grid.finest)));
      rounded = round(size / step) * step;
    }
    return within(copysign(max(rounded, F{}), x) + 0, S(grid.lowest), S(grid.highest));
  }

  static TC_INLINE F nearest(F x, const Grid& grid) {
    return on_grid(x, grid, [](F steps) TC_LAMBDA { return rint(steps); });
  }

  static TC_INLINE F away_from_zero(F x, const Grid& grid) {
    return on_grid(x, grid, [](F steps) TC_LAMBDA { return ceil(steps); });
  }

  static TC_INLINE F toward_zero(F x, const Grid& grid, int steps_out = 0) {
    x = on_grid(x, grid, [=](F steps) TC_LAMBDA { return floor(steps) + S(steps_out); });
    // Several steps may end in the next binade, between its values.
    return steps_out > 1 && grid.eps != 0 ? nearest(x, grid) : x;
  }

  TC_INLINE S lowest() const { return S(params_.element.lowest); }
  TC_INLINE S highest() const { return S(params_.element.highest); }
  TC_INLINE auto is_finite() const { return as_int(whole_.magnitude) < Ieee<F>::kInfinity; }
  TC_INLINE auto is_near_ceiling() const { return whole_.magnitude > S(params_.ceiling / 8); }

  // The largest magnitude of a stored scale under a super-scale.
  TC_INLINE S reach() const {
    return params_.has_super_scales ? S(max(params_.scale.highest, -params_.scale.lowest)) : 1;
  }

  TC_INLINE auto loses_sign() const {
    const bool shifts_down =
        params_.offset && min(params_.scale.lowest, params_.super_scale.lowest) < 0;
    const bool no_negatives = !shifts_down && lowest() >= 0;
    const bool no_positives = !params_.offset && highest() <= 0;
    return max(no_negatives ? -whole_.least : F{}, no_positives ? whole_.greatest : F{}) > 0;
  }

  TC_INLINE F working(F product) const { return product * unit_ * S(params_.tensor_scale); }

  // What must be stored for `x`, if it will be multiplied by `factor`.
  TC_INLINE F stored(F x, F factor) const {
    if (params_.has_super_scales) x = factor == 0 ? F{} : x / factor;
    x *= size_;
    return params_.tensor_scale == 1 ? x : x / S(params_.tensor_scale);
  }

  TC_INLINE void measure() {
    whole_ = BlockRange<F>::empty();
    for (i64 block = 0; block < blocks_.count; ++block) {
      whole_ = whole_ + (blocks_.fit(block).range = blocks_.range(block));
    }
    size_ = bounded(binade(whole_.magnitude), S(kIsNarrow ? 0x1p-126 : 0x1p-1000));
    unit_ = 1 / size_;
    blocks_.rescale(unit_);
    for (i64 block = 0; block < blocks_.count; ++block) {
      BlockRange<F>& range = blocks_.fit(block).range;
      range.least = range.weight > 0 ? range.least * unit_ : F{};
      range.greatest = range.weight > 0 ? range.greatest * unit_ : F{};
    }
  }

  // The least positive scale at which no value between these clips, with no offset.
  TC_INLINE F covering(F least, F greatest) const {
    const F above = highest() > 0 ? greatest / highest() : F{};
    return max(max(above, lowest() < 0 ? least / lowest() : F{}), F{});
  }

  // Unsigned offsets share the sign of their super-offset.
  TC_INLINE F allowed(F offset) const {
    if (params_.scale.lowest < 0) return offset;
    if (!params_.has_super_scales || params_.super_scale.lowest >= 0) return max(offset, F{});
    return whole_.least >= 0 ? max(offset, F{}) : min(offset, F{});
  }

  // Maps the block's ends to the ends of the levels, and further by these fractions of their range.
  TC_INLINE Trial spanning(const BlockRange<F>& range, S below, S above) const {
    const S width = highest() - lowest();
    const F scale = (range.greatest - range.least) * (1 / (width * (1 + below + above)));
    const F wanted = range.least - scale * (lowest() - below * width), offset = allowed(wanted);
    const F from_zero = covering(range.least, range.greatest) * (1 / (1 + above));
    return {F{}, offset == wanted ? scale : from_zero, offset, F{}, F{}};
  }

  TC_INLINE Trial from_extremes(const BlockRange<F>& range) const {
    if (params_.offset) return spanning(range, 0, 0);
    return {F{}, covering(range.least, range.greatest), F{}, F{}, F{}};
  }

  // Rounds the block under this scale and offset, and solves for the best ones given its codes.
  TC_INLINE Trial refitted(i64 block, F weight, F scale, F offset) const {
    scale = invertible(scale);
    const F inverse = 1 / scale;
    const Moments<F> m = blocks_.moments(block, inverse, offset);
    if (!params_.offset) {
      const F growth = ratio(m.rq, m.qq);
      return {(m.rr - growth * m.rq) * scale * scale, scale + scale * growth, F{}, F{}, m.qq};
    }
    const F share = ratio(splat<F>(1), weight), mean = m.q * share;
    const F spread = m.qq - m.q * mean;
    // Where all codes are the same, rounding leaves a spread that means nothing.
    const F slope = spread > m.qq * S(0x1p-16) ? (m.rq - m.r * mean) / spread : F{};
    const F moved = allowed(offset + (m.r * share - slope * mean) * scale);
    const F shift = (moved - offset) * inverse, rq = m.rq - shift * m.q;
    const F growth = max(ratio(rq, m.qq), splat<F>(-1));
    const F error = m.rr - shift * (2 * m.r - shift * weight) - growth * (2 * rq - growth * m.qq);
    return {error * scale * scale, scale + scale * growth, moved, mean, max(spread, F{})};
  }

  static TC_INLINE void keep_better(Trial& best, const Trial& trial) {
    const auto wins = trial.error < best.error;
    best = {wins ? trial.error : best.error, wins ? trial.scale : best.scale,
            wins ? trial.offset : best.offset, wins ? trial.mean_level : best.mean_level,
            wins ? trial.curvature : best.curvature};
  }

  // Step 1. Returns the magnitude of scale or offset that the block cannot do without.
  TC_INLINE F fit_block(i64 block) {
    Fit& fit = blocks_.fit(block);
    const BlockRange<F>& range = fit.range;
    Trial plain = from_extremes(range);
    F other_sign{};
    if (params_.signed_scales) {
      const F positive = plain.scale, negative = -covering(-range.greatest, -range.least);
      plain.scale = -negative < positive ? negative : positive;
      other_sign = -negative < positive ? positive : negative;
    }

    Trial best = plain;
    best.error = BlockRange<F>::empty().least;
    const int trials = params_.search.trials;
    const int rounds = params_.offset ? trials : params_.both_signs ? 2 : 1;
    const auto beyond = [&](int trial) TC_LAMBDA {
      return S(params_.search.first_trial) + S(params_.search.trial_step) * S(trial);
    };
    for (int round = 0; round < rounds; ++round) {
      for (int trial = 0; trial < trials; ++trial) {
        Trial start{};
        if (params_.offset) {
          start = spanning(range, beyond(round), beyond(trial));
        } else {
          start.scale = (round ? other_sign : plain.scale) * (1 / (1 + beyond(trial)));
        }
        keep_better(best, refitted(block, range.weight, start.scale, start.offset));
      }
    }
    for (int refit = 0; refit < params_.search.refits; ++refit) {
      keep_better(best, refitted(block, range.weight, best.scale, best.offset));
    }
    // A constant block needs no scale beside its offset, and a block of zeros none at all.
    fit.scale = plain.scale == 0 ? F{} : best.scale;
    fit.offset = plain.scale == 0 ? plain.offset : best.offset;
    fit.mean_level = best.mean_level, fit.curvature = best.curvature;
    return max(min(fabs(plain.scale), fabs(fit.scale)), min(fabs(plain.offset), fabs(fit.offset)));
  }

  // The offset that suits a block's codes, once its scale has changed to this one.
  TC_INLINE F offset_for(const Fit& fit, F scale) const {
    return allowed(fit.offset + (fit.scale - scale) * fit.mean_level);
  }

  // The stored factor whose multiples best match `wanted(fit)`, each weighted by `cost(fit)`.
  template <class Wanted, class Cost>
  TC_INLINE F common_factor(bool searches, Wanted wanted, Cost cost) const {
    const Grid& grid = params_.scale;
    F extreme{};
    for (i64 block = 0; block < blocks_.count; ++block) {
      const F own = wanted(blocks_.fit(block));
      extreme = fabs(own) > fabs(extreme) ? own : extreme;
    }
    // Signed integers reach further below zero, which a negative factor can make use of.
    const bool is_signed = params_.super_scale.lowest < 0 && (searches || grid.lowest >= 0);
    const S end = is_signed && -grid.lowest > grid.highest ? S(grid.lowest) : S(grid.highest);
    const F exact = stored(is_signed ? extreme : fabs(extreme), splat<F>(end));
    F best = away_from_zero(exact, params_.super_scale), least = BlockRange<F>::empty().least;
    for (int trial = 0; searches && trial < params_.search.super_trials; ++trial) {
      const F factor = away_from_zero(exact * (1 + S(params_.search.super_step) * S(trial - 1)),
                                      params_.super_scale);
      const F step = invertible(working(factor)), inverse = 1 / step;
      F error{};
      for (i64 block = 0; block < blocks_.count; ++block) {
        const Fit& fit = blocks_.fit(block);
        const F own = wanted(fit), miss = nearest_element(own * inverse, grid) * step - own;
        error += miss * miss * cost(fit);
      }
      best = error < least ? factor : best, least = min(error, least);
    }
    return best;
  }

  // Step 2.
  TC_INLINE void choose_super_scales(bool searches) {
    super_scale = common_factor(
        searches, [](const Fit& fit) TC_LAMBDA { return fit.scale; },
        [](const Fit& fit) TC_LAMBDA { return fit.curvature; });
    if (!params_.offset) return;
    super_offset = common_factor(
        searches, [](const Fit& fit) TC_LAMBDA { return fit.offset; },
        [](const Fit& fit) TC_LAMBDA { return fit.range.weight; });
  }

  // Steps a stored scale and offset toward zero until none of their codes passes the ceiling.
  TC_INLINE void stay_finite(F& scale, F& offset) const {
    if (!any(is_near_ceiling())) return;
    const Grid& grid = params_.scale;
    const auto limited = [&](F x, F limit, F factor) TC_LAMBDA {
      const F most = toward_zero(copysign(stored(limit, fabs(factor)), x), grid);
      return is_near_ceiling() & (fabs(x) > fabs(most)) ? most : x;
    };
    const F ceiling = S(params_.ceiling) * unit_;
    F shift{};
    if (params_.offset) {
      offset = limited(offset, ceiling, super_offset);
      shift = working(super_offset * offset);
    }
    F limit = S(params_.product_ceiling) * unit_ / max(max(highest(), -lowest()), S(1));
    if (highest() > 0) limit = min(limit, (ceiling - shift) / highest());
    if (lowest() < 0) limit = min(limit, (ceiling + shift) / -lowest());
    scale = limited(scale, max(limit, F{}), super_scale);
  }

  // Step 3. Returns the block's error.
  TC_INLINE F try_neighbours(i64 block, Normal& normal) {
    const Grid& grid = params_.scale;
    Fit& fit = blocks_.fit(block);
    const F exact = stored(fit.scale, super_scale);
    // Trying the scale of the other rules too means that no block does worse than under those.
    const bool tries_plain = !params_.offset && !params_.has_super_scales;
    const F size = max(fit.range.greatest, -fit.range.least);
    const F plain =
        params_.levels ? covering(fit.range.least, fit.range.greatest) : size / highest();
    const int neighbours = params_.search.neighbours, offsets = params_.offset ? 2 : 1;

    F least = BlockRange<F>::empty().least, best_scale{}, best_offset{};
    Moments<F> best{};
    for (int i = 0; i < neighbours + 2 * tries_plain; ++i) {
      const F near = i < neighbours ? toward_zero(exact, grid, i + 1 - neighbours / 2)
                                    : toward_zero(stored(plain, super_scale), grid, i - neighbours);
      F wanted{};
      if (params_.offset) {
        wanted = stored(offset_for(fit, working(super_scale * near)), super_offset);
      }
      for (int j = 0; j < offsets; ++j) {
        F scale = near, offset = params_.offset ? toward_zero(wanted, grid, j) : F{};
        stay_finite(scale, offset);
        const F step = invertible(working(super_scale * scale));
        const Moments<F> m = blocks_.moments(block, 1 / step, working(super_offset * offset));
        const F error = m.rr * step * step;
        if (i + j == 0) best_scale = scale, best_offset = offset;
        const auto wins = error < least;
        const auto pick = [&](F tried, F kept) TC_LAMBDA { return wins ? tried : kept; };
        best_scale = pick(scale, best_scale), best_offset = pick(offset, best_offset);
        best = m.with(best, pick), least = pick(error, least);
      }
    }
    // The stand-in for a zero scale does not quite give zeros, so another might seem as good.
    const F zero = splat<F>(S(max(grid.lowest, 0.0)));
    fit.stored_scale = size == 0 ? zero : best_scale;
    fit.stored_offset = size == 0 ? zero : best_offset;

    const F s = invertible(working(super_scale * fit.stored_scale));
    const F o = working(super_offset * fit.stored_offset);
    normal.ss += s * s * best.qq, normal.s += s * s * best.rq;
    if (!params_.offset) return least;
    normal.so += s * o * best.q, normal.oo += o * o * fit.range.weight, normal.o += s * o * best.r;
    return least;
  }

  // Step 4. Returns how much less the error is.
  TC_INLINE F refit_super_scales(const Normal& n) {
    const F coupling = ratio(n.so, n.oo);
    const auto changed = [&](F factor, F& change) TC_LAMBDA {
      const F next =
          nearest(factor + factor * within(change, S(-0.25), S(0.25)), params_.super_scale);
      change = factor == 0 ? F{} : (next - factor) / factor;
      return next;
    };
    F s = ratio(n.s - coupling * n.o, n.ss - coupling * n.so);
    const F scale = changed(super_scale, s);
    F o = ratio(n.o - s * n.so, n.oo);
    const F offset = params_.offset ? changed(super_offset, o) : super_offset;
    const F gain = s * (2 * n.s - s * n.ss) + o * (2 * (n.o - s * n.so) - o * n.oo);
    const auto wins = (is_near_ceiling() ? F{} : gain) > 0;
    super_scale = wins ? scale : super_scale, super_offset = wins ? offset : super_offset;
    return wins ? gain : F{};
  }

  // Step 5, and all that there is without a search. It reuses each block's `scale` and `offset`.
  TC_INLINE void round_plainly(bool searches, F searched_error) {
    const F searched_scale = super_scale, searched_offset = super_offset;
    for (i64 block = 0; searches && block < blocks_.count; ++block) {
      Fit& fit = blocks_.fit(block);
      const Trial plain = from_extremes(fit.range);
      fit.scale = plain.scale, fit.offset = plain.offset;
    }
    if (params_.has_super_scales) choose_super_scales(false);
    const Grid& grid = params_.scale;
    F error{};
    for (i64 block = 0; block < blocks_.count; ++block) {
      Fit& fit = blocks_.fit(block);
      const F exact = stored(fit.scale, super_scale);
      F scale = fabs(exact) < S(params_.round_up_below) ? away_from_zero(exact, grid)
                                                        : nearest(exact, grid);
      F offset = params_.offset ? nearest(stored(fit.offset, super_offset), grid) : F{};
      stay_finite(scale, offset);
      fit.scale = scale, fit.offset = offset;
      if (!searches) continue;
      const F step = invertible(working(super_scale * scale));
      error += blocks_.moments(block, 1 / step, working(super_offset * offset)).rr * step * step;
    }
    const auto wins = (searches ? searched_error - error : splat<F>(1)) > 0;
    super_scale = wins ? super_scale : searched_scale;
    super_offset = wins ? super_offset : searched_offset;
    for (i64 block = 0; any(wins) && block < blocks_.count; ++block) {
      Fit& fit = blocks_.fit(block);
      fit.stored_scale = wins ? fit.scale : fit.stored_scale;
      fit.stored_offset = wins ? fit.offset : fit.stored_offset;
    }
  }

  TC_INLINE void mark_not_finite() {
    if (!any(as_int(whole_.magnitude) >= Ieee<F>::kInfinity)) return;
    const F nan = as_float(splat<I>(Ieee<F>::kNan)), one = splat<F>(1);
    const F least = splat<F>(S(max(params_.scale.lowest, 0.0)));
    const bool is_nested = params_.has_super_scales;
    super_scale = is_finite() ? super_scale : is_nested ? nan : one;
    super_offset = is_finite() ? super_offset : one;
    for (i64 block = 0; block < blocks_.count; ++block) {
      Fit& fit = blocks_.fit(block);
      fit.stored_scale = is_finite() ? fit.stored_scale : is_nested ? least : nan;
      fit.stored_offset = is_finite() ? fit.stored_offset : least;
    }
  }

  const FitParams& params_;
  Blocks& blocks_;
  BlockRange<F> whole_;  // of all the blocks, before `unit_` is applied
  F size_, unit_;
};

}  // namespace tc::TC_ISA
