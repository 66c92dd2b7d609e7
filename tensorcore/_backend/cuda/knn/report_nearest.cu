// Turns ranks into distances of DISTANCE_BITS, and into scores if those are asked for. Copies
// the ids.
#include "knn/distances.h"
#include "knn/top_k.h"

namespace tc::cuda {

TC_KERNEL(256)
report_nearest(void* distances, u64* indices, double* scores, const u64* ranks, const u64* ids,
               i64 count, Parameters given) {
  const i64 i = thread_number();
  if (i >= count) return;
  const double score = ranks[i] == kNanRank ? kWideNaN : score_of(ranks[i]);
  const double distance = Metric::distance(score, settings_from(given));
  indices[i] = ids[i];
  if (scores) scores[i] = score;
  if (DISTANCE_BITS == 64) {
    static_cast<double*>(distances)[i] = distance;
  } else {
    static_cast<float*>(distances)[i] = float(distance);
  }
}

}  // namespace tc::cuda
