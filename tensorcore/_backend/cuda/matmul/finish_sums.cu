// The epilogue of a window: adds up its K-splits, applies the remaining scales, and casts. `sums`
// has the axes (splits, batches, padded M, padded N).
#include "matmul/operands.h"

namespace tc::cuda {

TC_KERNEL(256)
finish_sums(Problem problem, Window window, const u8* sums) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  using T = TOTAL;
  const int member = threadIdx.x % GROUP;
  const i64 matrix = window.padded_mn * window.padded_length;
  // A thread takes a few rows, to have that many loads in flight.
  i64 number = i64(u64(thread_number()) / GROUP);
  const i64 column = take(number, window.length);
  const i64 first = ROWS * take(number, divide_up(window.mn_size, ROWS));
  const bool inside = number < window.batches;

  T totals[4] = {};
  const SUM* at = reinterpret_cast<const SUM*>(sums) + number * matrix + column;
  for (i64 split = member; inside && split < n.splits; split += GROUP) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const i64 row = min(first + i, window.mn_size - 1);
      totals[i] =
          added(totals[i], T(at[split * window.batches * matrix + row * window.padded_length]));
    }
  }
#pragma unroll
  for (int i = 0; i < ROWS; ++i) totals[i] = group_sum(totals[i], GROUP);
  if (!inside || member != 0) return;

  const i64 batch = window.batch + number;
  const Matrix<T> a(lhs, LHS, n, batch), b(rhs, RHS, n, batch);
  const T column_scale = b.scale(window.start + column, 0);
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    if (first + i >= window.mn_size) continue;
    const i64 row = window.mn + first + i;
    const T total = totals[i] * a.scale(row, 0) * column_scale;
    store_sum(epilogue, WRITING, n, 0, batch, row, window.start + column, total);
  }
}

}  // namespace tc::cuda
