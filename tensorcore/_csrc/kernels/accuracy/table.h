// How far converted values are from their originals.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Of original - result, in float64. The range includes zero, and a NaN shows only in `squares`.
struct Differences {
  double lowest, highest, squares;
  i64 zeroed;  // results that are zero where the original is not
};

// Null `results` stand for zeros.
struct AccuracyKernels {
  Differences (*float32)(const float* originals, const float* results, i64 n);
  Differences (*float64)(const double* originals, const double* results, i64 n);
};

TC_KERNEL_TABLE(AccuracyKernels, accuracy_kernels)

}  // namespace tc
