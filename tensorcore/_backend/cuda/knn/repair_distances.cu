// Recomputes directly the entries of a matrix of distances that are not finite. A thread
// takes an entry, which has DISTANCE_BITS. The metric has no RowTerms.
#include "knn/distances.h"

namespace tc::cuda {

TC_KERNEL(256) repair_distances(Output out, Input queries, Input rows, Parameters given) {
  const PairIndex own = pair_of_thread(rows.sizes[0]);
  const i64 query = own.query, row = own.row;
  if (query >= queries.sizes[0]) return;
  u8* at = out.data + (out.offset + query * out.strides[0] + row * out.strides[1]) / 8;
  double* wide = reinterpret_cast<double*>(at);
  float* narrow = reinterpret_cast<float*>(at);
  if (fabs(DISTANCE_BITS == 64 ? *wide : double(*narrow)) < kWideInf) return;
  const MetricSettings settings = settings_from(given);
  const RowPair pair = {{queries, QUERIES, query, {}}, {rows, ROWS, row, {}}, settings};
  const double distance = Metric::distance(pair.score(), settings);
  if (DISTANCE_BITS == 64) {
    *wide = distance;
  } else {
    *narrow = float(distance);
  }
}

}  // namespace tc::cuda
