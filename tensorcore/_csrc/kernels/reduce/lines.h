// Reductions of a line of at least kColumnTile 32-bit values, with the states in registers.
// The tail is read as a whole vector that overlaps the one before it.
#pragma once

#include "kernels/reduce/extremes.h"

namespace tc::TC_ISA {

// The values in one iteration: a cache line, whatever the width of a vector.
constexpr int kStep = 16, kStepVectors = kStep / kLanes;

TC_INLINE f32v load_ahead(const float* from) {
  __builtin_prefetch(from + 256);
  return load<f32v>(from);
}

TC_INLINE double total_of(const float* values, i64 n) {
  const f32v nothing = splat<f32v>(-0.0f);
  f64v totals[2 * kStepVectors];
  for (f64v& total : totals) total = splat<f64v>(-0.0);
  const auto add_row_block = [&](auto at) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kStepVectors; ++v) {
      State<f64v, 1> halves[2];
      sum_block([&](int row) TC_LAMBDA { return at(row, v * kLanes); }, halves);
      totals[2 * v] += halves[0][0];
      totals[2 * v + 1] += halves[1][0];
    }
  };
  for (; n >= kRowBlock * kStep; n -= kRowBlock * kStep, values += kRowBlock * kStep) {
    add_row_block([&](int row, int lane)
                      TC_LAMBDA { return load_ahead(values + row * kStep + lane); });
  }
  if (n) {
    add_row_block([&](int row, int lane) TC_LAMBDA {
      if (row < n / kStep) return load_ahead(values + row * kStep + lane);
      if (row < kRowBlock - 1) return nothing;
      const auto unseen = lane_numbers<i32v>() + lane >= i32(kStep - n % kStep);
      return unseen ? load<f32v>(values + n - kStep + lane) : nothing;
    });
  }
  double lanes[kStep];
  __builtin_memcpy(lanes, totals, sizeof lanes);
  return tree_sum([&](int i) TC_LAMBDA { return lanes[i] + lanes[i + kStep / 2]; });
}

inline void sum_lines(const KernelSettings*, const Rows* given, States to) {
  const Rows rows = *given;
  for (i64 row = 0; row < rows.count; ++row) {
    const auto* values = reinterpret_cast<const float*>(rows.values + row * rows.stride);
    store(to.data + 8 * row, total_of(values, rows.columns));
  }
}

// The values have at most 16 bits, and a line is too short for a lane's total to wrap.
TC_INLINE i64 integer_total_of(const u8* values, i64 n) {
  i32v totals =
      load<i32v>(values + 4 * (n - kLanes)) & (lane_numbers<i32v>() >= i32(kLanes - n % kLanes));
  for (i64 i = 0; i + kLanes <= n; i += kLanes) totals += load<i32v>(values + 4 * i);
  const i64v halves = as_int(widened(totals, 0)) + as_int(widened(totals, 1));
  i64 total = 0;
  for (int lane = 0; lane < kHalf; ++lane) total += halves[lane];
  return total;
}

inline void integer_sum_lines(const KernelSettings*, const Rows* given, States to) {
  const Rows rows = *given;
  for (i64 row = 0; row < rows.count; ++row) {
    store(to.data + 8 * row, integer_total_of(rows.values + row * rows.stride, rows.columns));
  }
}

// `to` may be `values`.
template <class Function>
TC_INLINE void map_line(const float* values, i64 n, float* to, Function function) {
  const auto compute = [&](i64 first, f32v* results) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kStepVectors; ++v) {
      results[v] = function(load<f32v>(values + first + v * kLanes));
    }
  };
  const auto put = [&](i64 first, const f32v* results) TC_LAMBDA {
#pragma GCC unroll 4
    for (int v = 0; v < kStepVectors; ++v) store(to + first + v * kLanes, results[v]);
  };
  f32v step[kStepVectors], last[kStepVectors];
  compute(n - kStep, last);
  for (i64 first = 0; first + kStep < n; first += kStep) {
    compute(first, step);
    put(first, step);
  }
  put(n - kStep, last);
}

// The line stays in the cache, so each exponential is computed once and kept.
inline void softmax_line(const float* values, i64 n, float* to) {
  using Floats = Extremes<FloatOrder<i32>>;
  const auto greatest = Floats::order_of({-1, INT32_MIN});
  const float centre =
      -as_float(Floats::least_of(greatest, reinterpret_cast<const u8*>(values), n));
  map_line(values, n, to, [&](f32v x) TC_LAMBDA { return exp(x - centre); });
  const float factor = float(1 / total_of(to, n));
  map_line(to, n, to, [&](f32v term) TC_LAMBDA { return term * factor; });
}

}  // namespace tc::TC_ISA
