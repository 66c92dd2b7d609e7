// Functors of map.cu that make evenly spaced values from their index.
#pragma once

#include "elementwise/map.h"
#include "shared/ranges.h"

namespace tc::cuda {

// The parameters are the first value and the step, modulo 2^64.
struct IntegerSteps {
  static constexpr int kArity = 0;

  TC_INLINE u64 operator()(u64, u64, u64, i64 index, const Parameters& range) const {
    return range.words[0] + u64(index) * range.words[1];
  }
};

struct RealSteps {
  static constexpr int kArity = 0;

  // Values `first` and `end` are exact. `origin` is the first over `scale`.
  struct Range {
    double first, origin, span, steps, scale, end;
    i64 end_index, unused;
  };

  TC_INLINE u64 operator()(u64, u64, u64, i64 index, const Parameters& parameters) const {
    const Range range = bit_cast<Range>(parameters);
    const double x = range_value(double(index), range.origin, range.span, range.steps, range.scale);
    return code_of(index == range.end_index ? range.end : index == 0 ? range.first : x);
  }
};

}  // namespace tc::cuda
