// The weights of an online softmax.
#pragma once

#include "shared/math.h"

namespace tc::cuda {

// While every score is hidden the peak is -inf, and subtracting it would give NaN.
TC_INLINE float weight_of(float score, float peak) {
  return exp(score - (peak == -kInf ? 0.0f : peak));
}

}  // namespace tc::cuda
