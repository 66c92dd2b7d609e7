// How a format's codes map to sort keys.
#pragma once

#include "shared/format.h"

namespace tc {

// Equal values have equal keys: both zeros share one, and all NaNs share the highest.
struct KeyLayout {
  bool is_float;
  bool sign_is_nan;  // whether the code of -0 is NaN
  u64 sign;          // the sign bit, or 0
  u64 largest;       // the largest magnitude that is not NaN
  u64 zero_key;
  u64 nan_key;
  u64 flip;  // xored into every key; all of the format's bits reverse the order
};

}  // namespace tc
