// Moves a row or a query into a prefilter's frame.
#pragma once

#include "kernels/knn/prefilter/table.h"
#include "kernels/knn/wide_rows.h"

namespace tc::TC_ISA {

constexpr float kShortest = 0x1p-60f;

TC_INLINE bool within(double x, double limit) { return x >= 1 / limit && x <= limit; }

// Writes (gain row - centre) unit, up to a whole block. Returns its squared length.
template <bool kCentres = true>
TC_INLINE double move(const Frame& frame, const double* row, double gain, double unit, float* to) {
  f64v sums[2] = {};
  i64 i = 0;
  for (; i < frame.width; i += kLanes) {
    f64v halves[2];
    for (int j = 0; j < 2; ++j) {
      const i64 at = i + j * kWideLanes;
      const f64v centre = kCentres ? load<f64v>(frame.centre + at) : f64v{};
      halves[j] = (load<f64v>(row + at) * gain - centre) * unit;
      sums[j] = fma(halves[j], halves[j], sums[j]);
    }
    store(to + i, narrow(halves[0], halves[1]));
  }
  for (; i % kBlock; i += kLanes) store(to + i, f32v{});
  return add_lanes<double>(sums[0] + sums[1]);
}

}  // namespace tc::TC_ISA
