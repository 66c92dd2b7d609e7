// Each row's RowTerms. A thread sums a row in the order of a pair's sum, so that a row's product
// with itself has the bits of its square.
#include "measuring.h"

namespace tc::cuda {

TC_KERNEL(128) row_terms(double* terms, Input rows) {
  const i64 row = thread_number(), width = rows.sizes[1];
  if (row >= rows.sizes[0]) return;
  double total = 0, square = 0;
  if (Metric::kPreparation == kLessItsMean || Metric::kPreparation == kOverItsSum) {
    for (i64 column = 0; column < width; ++column) total += stored_value(rows, ROWS, row, column);
    if (Metric::kPreparation == kLessItsMean) total /= width;
  }
  for (i64 column = 0; Metric::kNeedsSquares && column < width; ++column) {
    const double x = prepared(stored_value(rows, ROWS, row, column), total);
    square = fma(x, x, square);
  }
  terms[2 * row] = total, terms[2 * row + 1] = square;
}

}  // namespace tc::cuda
