// A metric functor's run-time settings, and its compile-time traits.
#pragma once

#include "shared/format.h"

namespace tc {

struct MetricSettings {
  i64 width;
  double p;
  int whole_p;  // p, if that is a small integer; else 0
  bool squared;
  bool has_float64;  // if not, no product of two values overflows or vanishes
};

// What is done to each row before it is measured.
enum Preparation { kUnprepared, kLessItsMean, kSquareRoots, kOverItsSum };

// How a metric follows from a matmul, if it does: as |x - y|, as an angle, or as x.y.
enum Geometry { kNoGeometry, kLength, kAngle, kProjection };

}  // namespace tc
