// The median, by column, of 32 evenly spaced rows. Any centre gives the same neighbours: this one
// keeps the bounds tight despite an offset or outliers. A warp takes a column.
#include "knn/prefilter.h"

namespace tc::cuda {

TC_KERNEL(256) find_centre(double* centre, Input rows, const double* terms) {
  const i64 column = thread_number() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (column >= rows.sizes[1]) return;
  double own = Point(rows, ROWS, terms, lane * rows.sizes[0] / kWarp)[column];
  own = fabs(own) < kWideInf ? own : 0;
  int before = 0;
  for (int other = 0; other < kWarp; ++other) {
    const double theirs = __shfl_sync(kWholeWarp, own, other);
    before += theirs < own || (theirs == own && other < lane);
  }
  if (before == kWarp / 2) centre[column] = own;
}

}  // namespace tc::cuda
