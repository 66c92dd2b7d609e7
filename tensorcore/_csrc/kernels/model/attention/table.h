// Attention of a block of queries, a block of keys at a time, with an online softmax.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

constexpr int kQueryBlock = 128, kKeyBlock = 128;

// Each buffer has room for kQueryBlock rows, in a layout that the kernels choose.
struct AttentionState {
  i64 rows, width, value_width;
  float scale;
  float* queries;
  float* weights;  // kKeyBlock for each row
  float* sums;     // of weighted values
  float* peaks;    // the greatest score so far
  float* totals;   // of weights
  float* factors;  // by which the latest keys shrank the earlier weights
};

struct KeyBlock {
  i64 count;
  const i32* visible;  // how many of the keys each row may see
  const float* mask;   // null, or kKeyBlock values for each row
  bool mask_is_bool;   // else it is added to the scores
};

struct AttentionSteps {
  void (*start)(const AttentionState* state, const float* queries);
  // May read up to 15 keys past the last. The strides between rows count floats.
  void (*weigh)(const AttentionState* state, const KeyBlock* block, const float* keys, i64 stride);
  void (*add_values)(const AttentionState* state, const KeyBlock* block, const float* values,
                     i64 stride);
  // Writes rows of weighted means. A row with no weight gets zeros.
  void (*finish)(const AttentionState* state, float* means);
};

struct AttentionKernels {
  AttentionSteps panels;  // a query in each lane
  AttentionSteps dots;    // for fewer rows than `lanes`, and widths that are multiples of it
  int lanes;
};

TC_KERNEL_TABLE(AttentionKernels, attention_kernels)

}  // namespace tc
