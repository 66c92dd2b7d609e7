// What turns one reducer into several operations, such as a sum into a mean.
#pragma once

#include "shared/format.h"

namespace tc {

struct ReductionSettings {
  // A value's 64 bits are seen as `(bits & keep) ^ flip`: this takes a magnitude, or reverses the
  // order. A 32-bit value takes the high half of each mask.
  u64 keep;
  u64 flip;
  i64 count;       // of the values in each result
  i64 index_step;  // between the indices of a result's successive values
  double divisor;  // of a total
  double power;
  bool root;     // whether a total of squares ends in a square root
  bool centred;  // whether an earlier pass found a centre for each result
  bool every;    // whether a count becomes "all of them"
};

}  // namespace tc
