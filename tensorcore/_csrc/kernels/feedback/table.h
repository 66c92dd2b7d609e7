// Rounding a panel of columns with error feedback.
#pragma once

#include "kernels/dispatch.h"
#include "shared/feedback_params.h"

namespace tc {

// The arrays are those of `Panel`. In the first three, each entry is a run of `rows` floats.
struct FeedbackJob {
  FeedbackParams params;
  i64 rows;
  int columns;
  float* codes;
  float* errors;
  float* blocks;
  const float* shares;
  const float* trials;
  const float* codebook;  // as `CodebookLevels` takes it
};

struct FeedbackKernels {
  void (*round_rows)(const FeedbackJob* job, i64 first, i64 stop);
};

TC_KERNEL_TABLE(FeedbackKernels, feedback_kernels)

}  // namespace tc
