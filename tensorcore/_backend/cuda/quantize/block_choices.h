// Choosing and applying the scales of PARAMS, by the first RULE_COUNT of RULES.
#pragma once

#include "quantize/block_passes.h"

namespace tc::cuda {

constexpr int kMaxRules = 9;

struct ScaleRules {
  ScaleRule each[kMaxRules];
};

// Uses selects, since indexing the table at run time would spill it to local memory.
TC_INLINE ScaleRule rule_at(int number) {
  const ScaleRules rules = RULES;
  ScaleRule rule = rules.each[0];
#pragma unroll
  for (int i = 1; i < kMaxRules; ++i) {
    const auto [double_above, round_up_below, multiplier] = rules.each[i];
    if (i >= RULE_COUNT) continue;
    rule.double_above = i == number ? +double_above : +rule.double_above;
    rule.round_up_below = i == number ? +round_up_below : +rule.round_up_below;
    rule.multiplier = i == number ? +multiplier : +rule.multiplier;
  }
  return rule;
}

// A tensor scale, and so the highest block scale, may differ from call to call.
TC_INLINE QuantParams params_with(double tensor_scale, double highest_scale) {
  QuantParams params = PARAMS;
  if (SCALE_VARIES) params.tensor_scale = tensor_scale, params.scale.highest = highest_scale;
  return params;
}

class Scaler {
 public:
  TC_INLINE Scaler(Real factor, Real zero_point)
      : scaler_(PARAMS, factor, zero_point, code_limits(PARAMS, factor, zero_point)) {}

  TC_INLINE Real scaled(Real x) const { return scaler_(x); }

  // From a code of SOURCE to one of ELEMENT.
  TC_INLINE u64 operator()(u64 code) const {
    return encode(scaled(decode<Real>(code, SOURCE)), {ELEMENT, kNearestEven, kSaturate}, 0);
  }

 private:
  LimitedScaler<Real> scaler_;
};

// For a lone thread. The eight sums and their order are the CPU's, so that both choose alike.
// If WEIGHTED, each error is multiplied by its entry in `error_factors`.
TC_INLINE double squared_error(const View& values, const View& error_factors, ValueRange range,
                               const QuantParams& params, const BlockChoice<Real>& choice,
                               Real unit) {
  const Scaler scaler(choice.factor, choice.zero_point);
  double sums[kRun] = {};
  for_each_run(values, range, [&](i64 start, int count, const Run& run) TC_LAMBDA {
    const Run factors = WEIGHTED ? load_run(error_factors, 32, start, count) : Run{};
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const Real x = decode<Real>(run.codes[j], SOURCE);
      Real error =
          element_error(x, scaler.scaled(x), params, choice.scale, choice.zero_point) * unit;
      if (WEIGHTED) error *= bit_cast<float>(u32(factors.codes[j]));
      if (j < count) sums[j] += double(error) * error;
    }
  });
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

}  // namespace tc::cuda
