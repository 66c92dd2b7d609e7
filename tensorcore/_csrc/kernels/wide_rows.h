// Rows of float64, followed by zeros up to a whole vector.
#pragma once

#include "kernels/multiply_add.h"

namespace tc::TC_ISA {

constexpr int kWideLanes = kLanesOf<f64v>;

// The sum of `term(i)` over the vectors of a row.
template <class Term>
TC_INLINE double sum_over(i64 width, Term term) {
  f64v sums[4] = {};
  i64 i = 0;
  for (; i + 3 * kWideLanes < width; i += 4 * kWideLanes) {
    for (int j = 0; j < 4; ++j) sums[j] += term(i + j * kWideLanes);
  }
  for (; i < width; i += kWideLanes) sums[0] += term(i);
  return add_lanes<double>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

TC_INLINE double row_sum(const double* row, i64 width) {
  return sum_over(width, [&](i64 i) TC_LAMBDA { return load<f64v>(row + i); });
}

TC_INLINE double row_dot(const double* a, const double* b, i64 width) {
  return sum_over(width, [&](i64 i) TC_LAMBDA { return load<f64v>(a + i) * load<f64v>(b + i); });
}

// Returns the mean.
TC_INLINE double subtract_mean(double* row, i64 width) {
  const double mean = row_sum(row, width) / width;
  for (i64 i = 0; i < width; ++i) row[i] -= mean;
  return mean;
}

}  // namespace tc::TC_ISA
