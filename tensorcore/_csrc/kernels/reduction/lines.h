// Reductions of one run of at least kStrip float32 values, with the states kept in registers.
// A last, partial vector is read as the whole one that ends the run.
#pragma once

#include "kernels/reduction/bands.h"

namespace tc::TC_ISA {

// The values in a turn of a loop: a cache line, whatever the width of a vector.
constexpr int kTurn = 16, kTurnVectors = kTurn / kLanes;

TC_INLINE f32v load_ahead(const float* from) {
  __builtin_prefetch(from + 256);
  return load<f32v>(from);
}

TC_INLINE i32v lane_numbers() {
  i32v numbers;
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

TC_INLINE double total_of(const float* values, i64 n) {
  const f32v nothing = splat<f32v>(-0.0f);
  f64v totals[2 * kTurnVectors];
  for (f64v& total : totals) total = splat<f64v>(-0.0);
  const auto add_band = [&](auto at) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kTurnVectors; ++v) {
      State<f64v, 1> halves[2];
      sum_band([&](int row) TC_LAMBDA { return at(row, v * kLanes); }, halves);
      totals[2 * v] += halves[0][0];
      totals[2 * v + 1] += halves[1][0];
    }
  };
  for (; n >= kBand * kTurn; n -= kBand * kTurn, values += kBand * kTurn) {
    add_band([&](int row, int lane) TC_LAMBDA { return load_ahead(values + row * kTurn + lane); });
  }
  if (n) {
    add_band([&](int row, int lane) TC_LAMBDA {
      if (row < n / kTurn) return load_ahead(values + row * kTurn + lane);
      if (row < kBand - 1) return nothing;
      const auto unseen = lane_numbers() + lane >= i32(kTurn - n % kTurn);
      return unseen ? load<f32v>(values + n - kTurn + lane) : nothing;
    });
  }
  double lanes[kTurn];
  __builtin_memcpy(lanes, totals, sizeof lanes);
  return tree_sum([&](int i) TC_LAMBDA { return lanes[i] + lanes[i + kTurn / 2]; });
}

TC_INLINE float least_of(const float* values, i64 n, const ReductionSettings settings) {
  constexpr int kVectors = kStrip / kLanes;
  const auto at = [&](i64 i) TC_LAMBDA { return masked(load_ahead(values + i), settings); };
  f32v best[kVectors];
  for (int v = 0; v < kVectors; ++v) best[v] = at(n - kStrip + v * kLanes);
  for (i64 i = 0; i + kStrip < n; i += kStrip) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) best[v] = least(best[v], at(i + v * kLanes));
  }
  for (int v = 1; v < kVectors; ++v) best[0] = least(best[0], best[v]);
#pragma GCC unroll 4
  for (int gap = kLanes / 2; gap > 0; gap /= 2) {
    f32v swapped;
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) swapped[lane] = best[0][lane ^ gap];
    best[0] = least(best[0], swapped);
  }
  return best[0][0];
}

// The run must have a match. `matches` takes a vector or a value.
template <class Matches>
TC_INLINE i64 first_match(const float* values, i64 n, Matches matches) {
  i64 i = 0;
  for (; i + kStrip <= n; i += kStrip) {
    i32v found = {};
#pragma GCC unroll 8
    for (int lane = 0; lane < kStrip; lane += kLanes) {
      found |= matches(load<f32v>(values + i + lane));
    }
    if (any(found)) break;
  }
  while (i + kLanes <= n && !any(matches(load<f32v>(values + i)))) i += kLanes;
  while (!matches(load<float>(values + i))) ++i;
  return i;
}

inline void sum_line(const ReductionSettings*, const float* values, i64 n, i64, States to) {
  to.data[0] = total_of(values, n);
}

inline void least_line(const ReductionSettings* settings, const float* values, i64 n, i64,
                       States to) {
  to.data[0] = least_of(values, n, *settings);
}

inline void arg_least_line(const ReductionSettings* settings, const float* values, i64 n, i64 first,
                           States to) {
  const float best = masked(least_of(values, n, *settings), *settings);
  const i64 index = best == best ? first_match(values, n, [&](auto x) { return x == best; })
                                 : first_match(values, n, [](auto x) { return x != x; });
  ArgLeast<double> reducer;
  reducer.settings = *settings;
  const auto state = reducer.lift(best, {0, first + index});
  store(to.data, state[0]);
  store(to.data + to.pitch, state[1]);
}

// `to` may be `values`.
template <class Function>
TC_INLINE void map_line(const float* values, i64 n, float* to, Function function) {
  const auto compute = [&](i64 first, f32v* results) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kTurnVectors; ++v) {
      results[v] = function(load<f32v>(values + first + v * kLanes));
    }
  };
  const auto put = [&](i64 first, const f32v* results) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kTurnVectors; ++v) store(to + first + v * kLanes, results[v]);
  };
  f32v turn[kTurnVectors], last[kTurnVectors];
  compute(n - kTurn, last);
  for (i64 first = 0; first + kTurn < n; first += kTurn) {
    compute(first, turn);
    put(first, turn);
  }
  put(n - kTurn, last);
}

// The line stays in the cache, so each exponential is computed once and kept.
inline void softmax_line(const ReductionSettings* greatest, const float* values, i64 n, float* to) {
  const float centre = -least_of(values, n, *greatest);
  map_line(values, n, to, [&](f32v x) TC_LAMBDA { return exp(x - centre); });
  const float factor = float(1 / total_of(to, n));
  map_line(to, n, to, [&](f32v term) TC_LAMBDA { return term * factor; });
}

}  // namespace tc::TC_ISA
