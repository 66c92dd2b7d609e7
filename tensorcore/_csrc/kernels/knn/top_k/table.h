// The rows that may be among a query's nearest, and their order.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

constexpr int kFewCandidates = 64;

// A row and the bounds on its score, as ranks. Equal bounds mean that the score is exact.
struct Candidate {
  i64 lower, upper, row;
  i64 id;  // breaks ties. It is read along with the exact score, and is the least i64 until then

  __attribute__((always_inline)) bool operator<(const Candidate& other) const {
    return lower != other.lower ? lower < other.lower : id < other.id;
  }
};

struct TopKKernels {
  void (*sort_few)(Candidate* items, int n);  // of up to kFewCandidates
};

TC_KERNEL_TABLE(TopKKernels, top_k_kernels)

}  // namespace tc
