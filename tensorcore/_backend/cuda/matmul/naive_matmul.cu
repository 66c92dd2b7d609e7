// Any matmul, with a GROUP of threads for each sum: for dot products and many small matrices.
#include "matmul/operands.h"

namespace tc::cuda {

TC_KERNEL(256) naive_matmul(Problem problem) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  using T = SUM;
  const SecondTerm second = SECOND_TERM;
  const int member = threadIdx.x % GROUP;
  i64 number = i64(u64(thread_number()) / GROUP);
  const i64 column = take(number, n.columns), row = take(number, n.rows);
  const i64 batch = take(number, n.batches), split = number;

  T sum = 0;
  if (split < n.splits) {
    const Matrix<T> a(lhs, LHS, n, batch), b(rhs, RHS, n, batch);
    const i64 stop = min(n.k_size, (split + 1) * n.k_split);
#pragma unroll 4
    for (i64 k = split * n.k_split + member; k < stop; k += GROUP) {
      sum = multiply_add(round_operand(a(row, k), ROUNDING), round_operand(b(column, k), ROUNDING),
                         sum);
      if (!second.exists) continue;
      const T x = round_operand(a(row, k, second.lhs_shift), ROUNDING);
      const T y = round_operand(b(column, k, second.rhs_shift), ROUNDING);
      sum = multiply_add(second.negated ? -x : x, y, sum);
    }
  }
  sum = group_sum(sum, GROUP);
  if (split < n.splits && member == 0)
    store_sum(epilogue, WRITING, n, split, batch, row, column, sum);
}

}  // namespace tc::cuda
