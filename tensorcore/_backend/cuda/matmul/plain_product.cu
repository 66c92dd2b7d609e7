// Any product, a sum for each GROUP of threads: for dot products and many small matrices.
#include "matmul/operands.h"

namespace tc::cuda {

TC_KERNEL(256) plain_product(Product product) {
  const auto& [left, right, sink, n] = product;
  using T = SUM;
  const SecondTerm second = SECOND_TERM;
  const int member = threadIdx.x % GROUP;
  i64 number = i64(u64(thread_number()) / GROUP);
  const i64 column = take(number, n.columns), row = take(number, n.rows);
  const i64 batch = take(number, n.batches), part = number;

  T sum = 0;
  if (part < n.parts) {
    const Matrix<T> a(left, LEFT, n, batch), b(right, RIGHT, n, batch);
    const i64 stop = min(n.depth, (part + 1) * n.span);
#pragma unroll 4
    for (i64 k = part * n.span + member; k < stop; k += GROUP) {
      sum = multiply_add(portion_of(a(row, k), PORTION), portion_of(b(column, k), PORTION), sum);
      if (!second.exists) continue;
      const T x = portion_of(a(row, k, second.left_shift), PORTION);
      const T y = portion_of(b(column, k, second.right_shift), PORTION);
      sum = multiply_add(second.negated ? -x : x, y, sum);
    }
  }
  sum = group_sum(sum, GROUP);
  if (part < n.parts && member == 0) store_sum(sink, WRITING, n, part, batch, row, column, sum);
}

}  // namespace tc::cuda
