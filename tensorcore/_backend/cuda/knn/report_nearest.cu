// Turns ranks into distances of DISTANCE_BITS, and into keys if those are asked for.
#include "knn/distances.h"
#include "knn/top_k.h"

namespace tc::cuda {

TC_KERNEL(256)
report_nearest(void* distances, double* keys, const u64* ranks, i64 count, Parameters given) {
  const i64 i = thread_number();
  if (i >= count) return;
  const double key = ranks[i] == kNanRank ? kWideNaN : key_of(ranks[i]);
  const double distance = Metric::distance(key, settings_from(given));
  if (keys) keys[i] = key;
  if (DISTANCE_BITS == 64) {
    static_cast<double*>(distances)[i] = distance;
  } else {
    static_cast<float*>(distances)[i] = float(distance);
  }
}

}  // namespace tc::cuda
