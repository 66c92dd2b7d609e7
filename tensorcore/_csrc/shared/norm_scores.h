// Scores for a norm, whose sum of powers can leave float64's range while its root does not.
//
// Norms rank by that sum where it is moderate, since a root would merge sums that differ. Elsewhere
// they rank by the root. The three ranges share one float64, in order and with no loss:
//
//   sum                 score
//   under 2^-500        from -2 up to 0: the root's bits, counted from those of -2
//   2^-500 to 2^500     the sum times 2^-500, so at most 1
//   over 2^500          the root, which is above 1
#pragma once

#include "shared/wide_math.h"

namespace tc::TC_ISA::norm_scores {

constexpr double kLeastSum = 0x1p-500, kMostSum = 0x1p500, kScoreOfZero = -2;

template <class F>
TC_INLINE auto is_moderate(F sum) {
  return (sum >= kLeastSum) & (sum <= kMostSum);
}

// For a sum that is moderate, or zero.
template <class F>
TC_INLINE F of_sum(F sum) {
  return sum == 0 ? splat<F>(kScoreOfZero) : sum * kLeastSum;
}

// For the root of any other sum.
TC_INLINE double of_root(double root) {
  return root <= 1 ? as_float(as_uint(kScoreOfZero) - as_uint(root)) : root;
}

template <class F>
TC_INLINE auto holds_root(F score) {
  return (score < 0) | (score > 1);
}

template <class F>
TC_INLINE F sum_of(F score) {
  return score * kMostSum;
}

template <class F>
TC_INLINE F root_of(F score) {
  return score < 0 ? as_float(as_uint(kScoreOfZero) - as_uint(score)) : score;
}

// The prefilter bounds sums. These three convert bounds between sums and scores, and keep NaN.
TC_INLINE double greatest_sum(double score) {
  return score < 0 ? kLeastSum : score > 1 ? kWideInf : sum_of(score);
}

// The bound is infinite, or at most kMostSum.
TC_INLINE double of_lower_bound(double sum) { return sum < kLeastSum ? kScoreOfZero : of_sum(sum); }

TC_INLINE double of_upper_bound(double sum) {
  return sum > kMostSum ? kWideInf : of_sum(max(kLeastSum, sum));
}

}  // namespace tc::TC_ISA::norm_scores
