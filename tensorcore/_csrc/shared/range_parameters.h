// The parameters of `arange` and `linspace`.
#pragma once

#include "shared/format.h"

namespace tc {

// Value i is first + i * step, modulo 2^64.
struct IntegerRange {
  u64 first;
  u64 step;
};

// Value i is first + i * span / steps * scale. The scale is a power of two that keeps the sum from
// overflowing on the way.
struct RealRange {
  double first;
  double span;
  double steps;
  double scale;
  i64 end_index;  // of the value that is `end` itself, or -1
  double end;
};

}  // namespace tc
