// Evenly spaced reals.
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

// (origin + index * span / steps) * scale. Dividing last keeps exact values exact.
template <class F>
TC_INLINE F range_value(F index, double origin, double span, double steps, double scale) {
  const F offset = index * span;
  return (origin + (steps == 1 ? offset : offset / steps)) * scale;
}

}  // namespace tc::TC_ISA
