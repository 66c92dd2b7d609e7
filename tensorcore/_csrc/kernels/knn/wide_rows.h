// Rows of float64, followed by zeros up to a multiple of 16.
//
// Sums run in the same order in every instruction set: a narrower one takes several vectors for the
// lanes of the widest.
#pragma once

#include "kernels/matmul/multiply_add.h"
// This needs the SIMD functions, so it comes last.
#include "shared/wide_math.h"

namespace tc::TC_ISA {

constexpr int kWideLanes = kLanesOf<f64v>;

// Adds the second half of the vectors to the first, and so on, as `add_lanes` does with lanes.
template <int kCount>
TC_INLINE f64v add_halves(f64v (&sums)[kCount]) {
  TC_UNROLL
  for (int half = kCount / 2; half > 0; half /= 2) {
    TC_UNROLL
    for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

// The sum of `term(i)` over the vectors of a row.
template <class Term>
TC_INLINE double sum_over(i64 width, Term term) {
  f64v sums[16 / kWideLanes] = {};
  for (i64 i = 0; i < width; i += 16) {
    for (int j = 0; j < 16 / kWideLanes; ++j) sums[j] += term(i + j * kWideLanes);
  }
  return add_lanes<double>(add_halves(sums));
}

TC_INLINE double largest_lane(f64v x) {
  double largest = x[0];
  for (int lane = 1; lane < kWideLanes; ++lane) largest = max(x[lane], largest);
  return largest;
}

// The largest `term(i)`, or 0. NaN is skipped.
template <class Term>
TC_INLINE double largest_over(i64 width, Term term) {
  f64v largest = {};
  for (i64 i = 0; i < width; i += kWideLanes) largest = max(term(i), largest);
  return largest_lane(largest);
}

TC_INLINE double row_sum(const double* row, i64 width) {
  return sum_over(width, [&](i64 i) TC_LAMBDA { return load<f64v>(row + i); });
}

TC_INLINE double row_dot(const double* a, const double* b, i64 width) {
  return sum_over(width, [&](i64 i) TC_LAMBDA { return load<f64v>(a + i) * load<f64v>(b + i); });
}

// Scales a row by a power of two if `total`, its sum or sum of squares, is beyond 2^+-500. Only for
// metrics that ignore a row's scale. Returns whether it was scaled.
TC_INLINE bool moderate_row(double* row, i64 width, double total) {
  if (__builtin_expect(fabs(total) >= 0x1p-500 && fabs(total) <= 0x1p500, 1)) return false;
  const double scale = moderating_scale(
      largest_over(width, [&](i64 i) TC_LAMBDA { return fabs(load<f64v>(row + i)); }));
  if (scale == 1) return false;
  for (i64 i = 0; i < width; i += kWideLanes) store(row + i, load<f64v>(row + i) * scale);
  return true;
}

struct RowTotal {
  double value;
  bool was_scaled;
};

// `total(row)`, after `moderate_row` has scaled the row if it needed that.
template <class Total>
TC_INLINE RowTotal moderate_total(double* row, i64 width, Total total) {
  const double first = total(row, width);
  if (!moderate_row(row, width, first)) return {first, false};
  return {total(row, width), true};
}

TC_INLINE RowTotal moderate_sum(double* row, i64 width) {
  return moderate_total(row, width, [](const double* x, i64 n) TC_LAMBDA { return row_sum(x, n); });
}

// Returns the mean.
TC_INLINE RowTotal subtract_mean(double* row, i64 width) {
  RowTotal mean = moderate_sum(row, width);
  mean.value /= width;
  for (i64 i = 0; i < width; ++i) row[i] -= mean.value;
  return mean;
}

}  // namespace tc::TC_ISA
