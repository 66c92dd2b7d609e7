#include "kernels/knn/top_k/table.h"
#include "simd/comparisons.h"

namespace tc::TC_ISA {
namespace {

// A comparison sort mispredicts about every other branch. So each item is first placed by counting
// the smaller keys, which are the bounds' top bits. An insertion sort then has next to no work.
void sort_few(Candidate* items, int n) {
  i32 keys[kFewCandidates], places[kFewCandidates];
  for (int i = 0; i < n; ++i) keys[i] = (i32(items[i].lower >> 32) & -kFewCandidates) | i;
  for (int i = n; i % kLanes; ++i) keys[i] = 0;
  for (int i = 0; i < n; i += kLanes) {
    const i32v own = load<i32v>(keys + i);
    i32v smaller = {};
    for (int j = 0; j < n; ++j) smaller = count_where(keys[j] < own, smaller);
    store(places + i, smaller);
  }
  Candidate placed[kFewCandidates];
  for (int i = 0; i < n; ++i) placed[places[i]] = items[i];
  for (int i = 0; i < n; ++i) {
    int j = i;
    for (; j > 0 && placed[i] < items[j - 1]; --j) items[j] = items[j - 1];
    items[j] = placed[i];
  }
}

}  // namespace

const TopKKernels top_k_kernels = {sort_few};

}  // namespace tc::TC_ISA
