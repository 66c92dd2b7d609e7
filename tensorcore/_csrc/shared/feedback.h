// Rounds a panel of columns in order, and adds each one's error to those that follow it, as GPTQ
// does. Each lane of F has a row of its own.
//
// Feedback moves values away from the scale that was fitted to them. So each block is rounded under
// several scales and offsets, with its own feedback, and keeps those that cost least.
#pragma once

#include "shared/block_levels.h"
#include "shared/feedback_params.h"

namespace tc::TC_ISA {

template <class F>
struct Strided {
  F* first;
  i64 stride;

  TC_INLINE F& operator[](int index) const { return first[index * stride]; }
};

template <class F>
struct Panel {
  int columns;
  Strided<F> codes;    // before: what earlier panels add to each value
  Strided<F> errors;   // before: the values
  Strided<F> blocks;   // kBlockFields for each
  Strided<F> scratch;  // kTrialsAtOnce for each column of a block
  // Row j has the share of each earlier error that column j takes, and on the diagonal what the
  // square of its own rounding error costs.
  const float* shares;
  const float* trials;  // pairs of a factor for the scale, and a shift of the offset in steps
};

template <class F, class Levels>
class Feedback {
 public:
  TC_INLINE Feedback(const FeedbackParams& params, const Levels& levels, const Panel<F>& panel)
      : params_(params), levels_(levels), panel_(panel) {}

  TC_INLINE void run() {
    for (int block = 0; (first_ = block * params_.block) < panel_.columns; ++block) {
      stop_ = min(first_ + params_.block, panel_.columns);
      const Strided<F> fields = {&panel_.blocks[block * kBlockFields], panel_.blocks.stride};
      scale_factor_ = fields[kScaleFactor], offset_factor_ = fields[kOffsetFactor];
      for (int j = first_; j < stop_; ++j) {
        panel_.codes[j] += panel_.errors[j] + carried(j, 0, first_);
      }
      const Choice best = searched({fields[kBlockScale], fields[kBlockOffset]});
      fields[kBlockScale] = best.scale, fields[kBlockOffset] = best.offset;
      const Line line = line_of(best);
      for (int j = first_; j < stop_; ++j) {
        const F scaled = (panel_.codes[j] + carried(j, first_, j) - line.shift) * line.inverse;
        panel_.codes[j] = levels_.code(scaled);
        panel_.errors[j] -= fma(levels_(scaled), line.step, line.shift);
      }
    }
  }

 private:
  // As stored.
  struct Choice {
    F scale, offset;
  };

  // A value is level x step + shift.
  struct Line {
    F step, inverse, shift;
  };

  static TC_INLINE F reciprocal(F x) { return fabs(x) > 0x1p-126f ? 1 / x : F{}; }

  TC_INLINE Line line_of(const Choice& choice) const {
    const F step = scale_factor_ * choice.scale;
    return {step, reciprocal(step), choice.offset * (params_.zero_point ? -step : offset_factor_)};
  }

  // What column j takes of the errors from `i` to before `stop`.
  TC_INLINE F carried(int j, int i, int stop) const {
    const float* shares = panel_.shares + j * panel_.columns;
    F sums[4] = {};
    for (; i + 4 <= stop; i += 4) {
      for (int k = 0; k < 4; ++k) {
        sums[k] = fma(splat<F>(shares[i + k]), panel_.errors[i + k], sums[k]);
      }
    }
    for (; i < stop; ++i) sums[0] = fma(splat<F>(shares[i]), panel_.errors[i], sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // An offset follows the scale, so that the middle level stays where it is but for the shift.
  TC_INLINE Choice varied(const Choice& from, int trial) const {
    const float factor = panel_.trials[2 * trial], shift = panel_.trials[2 * trial + 1];
    const F scale = nearest_element(from.scale * factor, params_.scale);
    if (!params_.offset) return {scale, from.offset};
    const float middle = float(params_.element.lowest + params_.element.highest) / 2;
    const F move = ((from.scale - scale) * middle + scale * shift) * scale_factor_;
    return {scale, nearest_element(from.offset + move * reciprocal(offset_factor_), params_.scale)};
  }

  TC_INLINE Choice searched(const Choice given) const {
    Choice best = given;
    F least = BlockRange<F>::empty().least;
    // Errors count in steps, so that their squares stay in range.
    const F inverse = line_of(given).inverse, unit = inverse == 0 ? splat<F>(1) : inverse;
    for (int trial = 0; trial < params_.trials; trial += kTrialsAtOnce) {
      Choice choices[kTrialsAtOnce];
      Line lines[kTrialsAtOnce];
      F costs[kTrialsAtOnce] = {};
      const Choice from = trial < params_.wide_trials ? given : best;
      for (int k = 0; k < kTrialsAtOnce; ++k) {
        choices[k] = varied(from, trial + k);
        lines[k] = line_of(choices[k]);
      }
      add_costs(lines, unit, costs);
      for (int k = 0; k < kTrialsAtOnce; ++k) {
        const auto wins = costs[k] < least;
        best = {wins ? choices[k].scale : best.scale, wins ? choices[k].offset : best.offset};
        least = wins ? costs[k] : least;
      }
    }
    return best;
  }

  TC_INLINE void add_costs(const Line* lines, F unit, F* costs) const {
    for (int j = first_; j < stop_; ++j) {
      const float* shares = panel_.shares + j * panel_.columns;
      F targets[kTrialsAtOnce];
      for (int k = 0; k < kTrialsAtOnce; ++k) targets[k] = panel_.codes[j];
      for (int i = first_; i < j; ++i) {
        for (int k = 0; k < kTrialsAtOnce; ++k) {
          targets[k] = fma(splat<F>(shares[i]), trial_error(i, k), targets[k]);
        }
      }
      for (int k = 0; k < kTrialsAtOnce; ++k) {
        const Line& line = lines[k];
        const F level = levels_((targets[k] - line.shift) * line.inverse);
        const F value = fma(level, line.step, line.shift), miss = (targets[k] - value) * unit;
        trial_error(j, k) = panel_.errors[j] - value;
        costs[k] = fma(miss * shares[j], miss, costs[k]);
      }
    }
  }

  TC_INLINE F& trial_error(int column, int trial) const {
    return panel_.scratch[(column - first_) * kTrialsAtOnce + trial];
  }

  const FeedbackParams params_;
  const Levels levels_;
  const Panel<F> panel_;
  int first_, stop_;  // the present block's columns
  F scale_factor_, offset_factor_;
};

template <class F>
TC_INLINE void round_with_feedback(const FeedbackParams& params, const float* codebook,
                                   const Panel<F>& panel) {
  with_levels(params, codebook, [&](auto levels) TC_LAMBDA {
    Feedback<F, decltype(levels)>(params, levels, panel).run();
  });
}

}  // namespace tc::TC_ISA
