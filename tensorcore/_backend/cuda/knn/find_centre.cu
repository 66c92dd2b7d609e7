// The median, by column, of 32 sampled rows. Any centre gives the same neighbours: this one keeps
// the bounds tight despite an offset or outliers. A block takes 16 columns.
#include "knn/prefilter.h"
#include "knn/tiles.h"

namespace tc::cuda {

TC_KERNEL(256)
find_centre(double* centre, Input matrix, const i64* listed, Span span, const double* terms) {
  __shared__ Tile<kWarp> tile;
  const Rows rows(ROWS.is_listed ? listed : nullptr, span);
  const i64 first = i64(blockIdx.x) * kColumns;
  const int columns = int(min(matrix.sizes[1] - first, i64(kColumns)));
  // The samples are evenly spaced. In a column-major matrix they come in runs that fill a sector.
  const int run = ROWS.is_column_major ? 8 : 1;
  fill_tile<kWarp>(tile, kWarp, ROWS, 0, columns, [&](i64 sample, int at) {
    const i64 row =
        min((sample & -run) * rows.count / kWarp + (sample & (run - 1)), rows.count - 1);
    const double x = Point(matrix, ROWS, rows.position(row), terms_of(terms, row))[first + at];
    return as_uint(fabs(x) < kWideInf ? x : 0.0);
  });
  __syncthreads();
  const int lane = threadIdx.x % kWarp;
  for (int at = threadIdx.x / kWarp; at < columns; at += kThreads / kWarp) {
    const double own = as_float(tile[lane][at]);
    int before = 0;
    for (int other = 0; other < kWarp; ++other) {
      const double theirs = as_float(tile[other][at]);
      before += theirs < own || (theirs == own && other < lane);
    }
    if (before == kWarp / 2) centre[first + at] = own;
  }
}

}  // namespace tc::cuda
