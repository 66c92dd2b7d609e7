// What a metric's functor is told, and what it tells of itself.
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

// How a metric follows from a matrix product, if it does.
enum Geometry { kNoGeometry, kLength, kAngle, kProjection };

}  // namespace tc
