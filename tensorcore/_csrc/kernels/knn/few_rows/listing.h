// Lists the rows that may be a query's nearest, from estimates for them all.
#pragma once

#include "kernels/knn/few_rows/table.h"
#include "kernels/knn/kth_bound.h"
#include "kernels/knn/list_within.h"

namespace tc::TC_ISA {

constexpr int kQueriesInCache = 12;  // the most that are listed together

TC_INLINE i64 padded(i64 n, i64 multiple) { return (n + multiple - 1) / multiple * multiple; }

// One query's estimates for every row. Each is within `error` times its row's gain of bias - a.z.
struct Estimated {
  const float* values;
  const float* gains;
  float error;
  float margin;

  // `side` is -1 for the lower bounds, and 1 for the upper.
  TC_INLINE auto bounds(float side) const {
    return [values = values, gains = gains, factor = splat<f32v>(side * error)](i64 i)
               TC_LAMBDA { return fma(load<f32v>(gains + i), factor, load<f32v>(values + i)); };
  }
};

// A bias is at most 2 (bias - a.z + |a|^2), so the last term and the margin cover its rounding.
TC_INLINE f32v limit_for(f32v kth_upper, float margin) {
  return kth_upper + margin + fabs(kth_upper) * 0x1p-17f;
}

TC_INLINE f32v kth_limit(const PackedRows& rows, const Estimated& query, int k) {
  return limit_for(kth_bound(padded(rows.count, kPanelRows), k, query.bounds(1)), query.margin);
}

// Lists the rows whose lower bounds are within the limit. Returns how many there are.
TC_INLINE int list_rows(const PackedRows& rows, const Estimated& query, f32v limit, u16* places) {
  const auto lowers = query.bounds(-1);
  int count = 0;
  for (i64 start = 0; start < rows.count;) {
    count += list_within<kMostPackedRows>(start, rows.count, limit, lowers, places + count);
  }
  return count;
}

// These two list the candidates of `count` queries after the `listed` so far, and return the new
// total. Each step is done for all the queries in turn, so that their latencies overlap.
TC_INLINE int list_k_nearest(const PackedRows& rows, const Estimated* queries, int count, int k,
                             u16* places, int listed, i32* ends) {
  f32v limits[kQueriesInCache];
  for (int i = 0; i < count; ++i) limits[i] = kth_limit(rows, queries[i], k);
  for (int i = 0; i < count; ++i) {
    ends[i] = listed += list_rows(rows, queries[i], limits[i], places + listed);
  }
  return listed;
}

// As a rule only one class has a row that passes, even if every row is allowed the largest error.
// Then no other class is read again.
TC_INLINE int list_nearest(const PackedRows& rows, const Estimated* queries, int count, u16* places,
                           int listed, i32* ends) {
  const i64 n = padded(rows.count, kPanelRows);
  f32v minima[kQueriesInCache][kClassVectors], limits[kQueriesInCache];
  for (int i = 0; i < count; ++i) {
    f32v own[kClassVectors];
    find_minima(n, [&](i64 j) TC_LAMBDA { return load<f32v>(queries[i].values + j); }, own);
    TC_UNROLL
    for (int j = 0; j < kClassVectors; ++j) minima[i][j] = own[j];
    limits[i] = least_minimum(own);
  }
  u64 classes[kQueriesInCache];
  for (int i = 0; i < count; ++i) {
    const float error = queries[i].error * rows.largest_gain;
    limits[i] = limit_for(limits[i] + error, queries[i].margin) + error;
    classes[i] = bits_not_above([&](int j) TC_LAMBDA { return minima[i][j / kLanes]; }, limits[i]);
  }
  for (int i = 0; i < count; ++i) {
    if (classes[i] & (classes[i] - 1)) {
      listed += list_rows(rows, queries[i], kth_limit(rows, queries[i], 1), places + listed);
    } else {
      for (i64 row = __builtin_ctzll(classes[i]); row < n; row += kClasses) {
        places[listed] = u16(row);
        listed += queries[i].values[row] <= limits[i][0];
      }
    }
    ends[i] = listed;
  }
  return listed;
}

}  // namespace tc::TC_ISA
