// The parameters of rounding with error feedback, from _backend/plans/feedback.py.
#pragma once

#include "shared/block_params.h"

namespace tc {

struct FeedbackParams {
  Grid element;  // with a codebook, only its ends apply
  Grid scale;    // and of offsets
  int levels;    // in the codebook; 0 if there is none
  int block;
  int trials;       // a multiple of kTrialsAtOnce; with none, the scales stay as they are
  int wide_trials;  // these come first, and vary the given scale; the rest vary the best so far
  bool offset;
  bool zero_point;
};

// What a block has for each row. Zero points take the place of offsets.
enum BlockField { kBlockScale, kBlockOffset, kScaleFactor, kOffsetFactor, kBlockFields };

constexpr int kLongestPanel = 128;
// Each value waits for the error of the one before it, so several trials share that time.
constexpr int kTrialsAtOnce = 4;

}  // namespace tc
