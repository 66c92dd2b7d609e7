// Each row's RowTerms. A thread sums a row in the order of a pair's sum, so that x.x has the
// same bits as the squared length of x.
#include "knn/distances.h"

namespace tc::cuda {

TC_KERNEL(256) row_terms(double* terms, Input rows) {
  const i64 row = thread_number(), width = rows.sizes[1];
  if (row >= rows.sizes[0]) return;
  double peak = 0;
  for (i64 column = 0; ROWS.format.bits == 64 && column < width; ++column) {
    peak = max(fabs(stored_value(rows, ROWS, row, column)), peak);
  }
  RowTerms own = {moderating_scale(peak), 0, 0};
  if (Metric::kPreparation == kLessItsMean || Metric::kPreparation == kOverItsSum) {
    for (i64 column = 0; column < width; ++column) {
      own.total += stored_value(rows, ROWS, row, column) * own.scale;
    }
    if (Metric::kPreparation == kLessItsMean) own.total /= width;
  }
  for (i64 column = 0; Metric::kNeedsSquares && column < width; ++column) {
    const double x = prepared(stored_value(rows, ROWS, row, column), own);
    own.square = fma(x, x, own.square);
  }
  terms[3 * row] = own.scale, terms[3 * row + 1] = own.total, terms[3 * row + 2] = own.square;
}

}  // namespace tc::cuda
