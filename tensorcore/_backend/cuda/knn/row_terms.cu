// Each row's RowTerms. A thread sums a row in the order of a pair's sum, so that x.x has the
// same bits as the squared length of x.
#include "knn/tiles.h"

namespace tc::cuda {

// Gives each value of a thread's own row to `take`, in order. The whole block calls this.
template <class Take>
TC_INLINE void read_row(Tile<kThreads>& tile, const View& matrix, const Rows& rows, Take take) {
  const i64 first_row = i64(blockIdx.x) * kThreads, width = matrix.sizes[1];
  for (i64 first = 0; first < width; first += kColumns) {
    const int columns = int(min(width - first, i64(kColumns)));
    fill_tile<kThreads>(tile, rows.count, ROWS, first_row, columns, [&](i64 row, int at) {
      return as_uint(stored_value(matrix, ROWS, rows.position(row), first + at));
    });
    __syncthreads();
    for (int at = 0; thread_number() < rows.count && at < columns; ++at) {
      take(as_float(tile[threadIdx.x][at]));
    }
    __syncthreads();
  }
}

TC_KERNEL(256) row_terms(double* terms, Input matrix, const i64* listed, Span span) {
  __shared__ Tile<kThreads> tile;
  const Rows rows(ROWS.is_listed ? listed : nullptr, span);
  if (i64(blockIdx.x) * kThreads >= rows.count) return;
  const auto read = [&](auto take) TC_LAMBDA { read_row(tile, matrix, rows, take); };
  double peak = 0;
  if (ROWS.format.bits == 64) read([&](double x) { peak = max(fabs(x), peak); });
  RowTerms own = {moderating_scale(peak), 0, 0};
  if (Metric::kPreparation == kLessItsMean || Metric::kPreparation == kOverItsSum) {
    read([&](double x) { own.total += x * own.scale; });
    if (Metric::kPreparation == kLessItsMean) own.total /= matrix.sizes[1];
  }
  if (Metric::kNeedsSquares) {
    read([&](double stored) {
      const double x = prepared(stored, own);
      own.square = fma(x, x, own.square);
    });
  }
  const i64 row = thread_number();
  if (row >= rows.count) return;
  terms[3 * row] = own.scale, terms[3 * row + 1] = own.total, terms[3 * row + 2] = own.square;
}

}  // namespace tc::cuda
