// Bounds the k-th least of many values in one pass, by the minima of classes of them.
#pragma once

#include "kernels/knn/prefilter/table.h"
#include "kernels/knn/wide_rows.h"
#include "simd/comparisons.h"

namespace tc::TC_ISA {

constexpr int kClassVectors = kClasses / kLanes;

// Each lane gets the least of all.
template <int kApart = kLanes / 2, int... kLane>
TC_INLINE f32v least_lane(f32v x) {
  if constexpr (kApart == 0) {
    return x;
  } else if constexpr (sizeof...(kLane) == kLanes) {
    return least_lane<kApart / 2>(min(x, shuffle<(kLane ^ kApart)...>(x, x)));
  } else {
    return least_lane<kApart, kLane..., int(sizeof...(kLane))>(x);
  }
}

// The k-th least of the minima, once they are merged down to `kKept` vectors.
template <int kKept>
TC_INLINE f32v kth_minimum(f32v (&minima)[kClassVectors], int k) {
  TC_UNROLL
  for (int j = kKept; j < kClassVectors; ++j) minima[j % kKept] = min(minima[j], minima[j % kKept]);
  float others[kKept * kLanes];
  TC_UNROLL
  for (int j = 0; j < kKept; ++j) store(others + j * kLanes, minima[j]);
  i32v ranks[kKept] = {};
  for (const float other : others) {
    TC_UNROLL
    for (int j = 0; j < kKept; ++j) ranks[j] = count_where(other <= minima[j], ranks[j]);
  }
  f32v least = splat<f32v>(kInf);
  TC_UNROLL
  for (int j = 0; j < kKept; ++j) least = ranks[j] >= k ? min(minima[j], least) : least;
  return least_lane(least);
}

// The least of n values in each class. `values(i)` is the vector from i on, and NaN is skipped.
// n is a multiple of kClasses.
template <class Values>
TC_INLINE void find_minima(i64 n, Values values, f32v (&minima)[kClassVectors]) {
  TC_UNROLL
  for (int j = 0; j < kClassVectors; ++j) minima[j] = splat<f32v>(kInf);
  for (i64 i = 0; i < n; i += kClasses) {
    TC_UNROLL
    for (int j = 0; j < kClassVectors; ++j) minima[j] = min(values(i + j * kLanes), minima[j]);
  }
}

TC_INLINE f32v least_minimum(const f32v (&minima)[kClassVectors]) {
  f32v least[2] = {minima[0], minima[1]};
  TC_UNROLL
  for (int j = 2; j < kClassVectors; ++j) least[j % 2] = min(minima[j], least[j % 2]);
  return least_lane(min(least[0], least[1]));
}

// A value, in every lane, that at least k of those values do not exceed; or infinity.
template <class Values>
TC_INLINE f32v kth_bound(i64 n, int k, Values values) {
  f32v minima[kClassVectors];
  find_minima(n, values, minima);
  if (k == 1) return least_minimum(minima);
  // Ranking c minima takes c^2 comparisons, and lets about k + k^2 / 2c values pass. So for a
  // small k, half the classes are enough.
  return 6 * k <= kClasses ? kth_minimum<kClassVectors / 2>(minima, k)
                           : kth_minimum<kClassVectors>(minima, k);
}

}  // namespace tc::TC_ISA
