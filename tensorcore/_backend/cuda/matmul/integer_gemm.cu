// GEMM for integers that are too wide for cuBLAS, in tiles of 64 x 64 sums.
#include "matmul/operands.h"

namespace tc::cuda {

constexpr int kSide = 64, kSteps = 16, kOwn = 4;

// Neighbouring threads read along the axis with the smaller stride.
template <class T>
TC_INLINE void fill_panel(T (&panel)[kSteps][kSide + 1], const Matrix<T>& matrix, i64 first_mn,
                          i64 mn_size, i64 start, i64 k_size) {
  const i64* strides = matrix.operand.codes.strides;
  const bool along =
      max(strides[kAxisK], -strides[kAxisK]) < max(strides[kAxisMN], -strides[kAxisMN]);
#pragma unroll
  for (int turn = 0; turn < kSteps * kSide / 256; ++turn) {
    const int i = 256 * turn + threadIdx.x;
    const int mn = along ? i / kSteps : i % kSide, k = along ? i % kSteps : i / kSide;
    const bool inside = first_mn + mn < mn_size && start + k < k_size;
    panel[k][mn] = inside ? matrix(first_mn + mn, start + k) : 0;
  }
}

TC_KERNEL(256) integer_gemm(Problem problem) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  using T = SUM;
  constexpr int kApart = kSide / kOwn;
  __shared__ T rows[kSteps][kSide + 1], columns[kSteps][kSide + 1];
  i64 batch = blockIdx.x;
  const i64 first_column = kSide * take(batch, divide_up(n.columns, kSide));
  const i64 first_row = kSide * take(batch, divide_up(n.rows, kSide));
  const Matrix<T> a(lhs, LHS, n, batch), b(rhs, RHS, n, batch);
  const int x = threadIdx.x % kApart, y = threadIdx.x / kApart;

  T sums[kOwn][kOwn] = {};
  for (i64 start = 0; start < n.k_size; start += kSteps) {
    fill_panel(rows, a, first_row, n.rows, start, n.k_size);
    fill_panel(columns, b, first_column, n.columns, start, n.k_size);
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kSteps; ++k) {
#pragma unroll
      for (int i = 0; i < kOwn * kOwn; ++i) {
        T& sum = sums[i / kOwn][i % kOwn];
        sum = multiply_add(rows[k][y + i / kOwn * kApart], columns[k][x + i % kOwn * kApart], sum);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i) {
    const i64 row = first_row + y + i / kOwn * kApart,
              column = first_column + x + i % kOwn * kApart;
    if (row >= n.rows || column >= n.columns) continue;
    store_sum(epilogue, WRITING, n, 0, batch, row, column, sums[i / kOwn][i % kOwn]);
  }
}

}  // namespace tc::cuda
