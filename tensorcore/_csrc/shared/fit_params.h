// The parameters of fitting scales to blocks, from _backend/plans/fit.py.
#pragma once

#include "shared/block_params.h"

namespace tc {

// Which scales to try. With no `trials`, a block's extremes decide.
struct FitSearch {
  // A trial puts the block's extreme beyond the last level by a fraction of the levels' extent.
  // With offsets, the two ends vary apart, so there are `trials` squared.
  double first_trial;
  double trial_step;
  double super_step;  // the relative distance between trial super-scales
  int trials;
  int refits;      // further rounds of choosing codes and then solving for the scale
  int neighbours;  // the stored scales that are tried around the fitted one
  int super_trials;
};

// A level is the value of a code before scaling: the element itself, or its codebook entry.
struct FitParams {
  Grid element;      // with a codebook, only its ends apply
  Grid scale;        // and of offsets
  Grid super_scale;  // and of super-offsets
  double tensor_scale;
  double ceiling;          // no dequantized value may exceed this
  double product_ceiling;  // nor may scale x level exceed this
  double scale_limit;      // a larger scale, or super-scale if there is one, overflows its format
  double round_up_below;   // without trials, a smaller scale rounds up, and any other to nearest
  FitSearch search;
  int levels;  // in the codebook; 0 if there is none
  bool offset;
  bool has_super_scales;
  bool signed_scales;
  bool both_signs;  // whether a scale of the sign that fits the extremes less well is tried too
};

// A long block's values are dealt in turn to kPartialSums sums, which every device adds up alike:
// each takes its share of kSumChunk values at a time, and at the end they are added in pairs.
constexpr int kPartialSums = 32;
constexpr int kSumChunk = 2048;

}  // namespace tc
