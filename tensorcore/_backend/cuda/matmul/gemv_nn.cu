// The NN GEMV: a few ROWS by weights that are contiguous along N, as in `x @ w`. A block takes 256
// columns, and cuts K into 32 slices. A thread takes 32 columns through one slice, loading STEPS
// fragments at once. Each SEGMENT codes of a fragment share a scale; if SEGMENT is 1, the scale
// blocks run along K, and the scales stay in registers.
#include "matmul/fragments.h"

namespace tc::cuda {

constexpr int kFragments = 8, kSlices = 32, kWarps = 8, kMostRows = 4, kMostSteps = 4;

TC_KERNEL(256, RESIDENT) gemv_nn(Problem problem) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  using T = SUM;
  __shared__ T shared[kWarps][kFragments][kFragment + 1];
  const Encoding encoding = RHS;
  const Format format = encoding.codes;
  const int fragment = threadIdx.x % kFragments, slice = threadIdx.x / kFragments;

  i64 batch = blockIdx.x;
  const i64 first_row = ROWS * take(batch, divide_up(n.rows, ROWS));
  const i64 first_column = 256 * take(batch, divide_up(n.columns, 256));
  const i64 split = take(batch, n.splits), own_column = first_column + fragment * kFragment;
  const Matrix<T> x(lhs, LHS, n, batch), w(rhs, RHS, n, batch);
  const bool scales_early = SEGMENT == 1 || w.scales_early();

  const i64 start = split * n.k_split;
  const int length = int(min(n.k_split, n.k_size - start));
  const int stretch = kMostSteps * int(divide_up(length, kSlices * kMostSteps));
  const int begin = slice * stretch, end = min(begin + stretch, length);
  const int count = int(min<i64>(kFragment, n.columns - own_column));
  const bool is_whole = has_whole_fragment(n.columns - own_column, format.bits, LOAD_BYTES);

  T totals[kMostRows][kFragment] = {}, scales[kFragment] = {}, zeros[kFragment] = {};
#pragma unroll 1
  for (int first = begin; count > 0 && first < end; first += STEPS) {
    Fragment fragments[kMostSteps];
    if (is_whole) {
#pragma unroll
      for (int s = 0; s < STEPS; ++s) {
        const i64 bit = w.code_bit(own_column, start + min(first + s, end - 1));
        fragments[s] = load_fragment(rhs.codes.data, bit, format.bits, LOAD_BYTES);
      }
    } else {
#pragma unroll
      for (int s = 0; s < STEPS; ++s) {
        const i64 bit = w.code_bit(own_column, start + min(first + s, end - 1));
        fragments[s] = load_last_fragment(rhs.codes.data, bit, format.bits, count);
      }
    }
    const bool has_blocks = encoding.blocked_axis == kAxisK || encoding.row_axis == kAxisK;
    const bool at_block = has_blocks && u64(start + first) % encoding.extent(kAxisK) == 0;
    if (SEGMENT == 1 && (first == begin || at_block)) {
      // From a moved origin the 32 places are the same for all threads, and take no registers.
      const Matrix<T> moved = w.scales_from(own_column, start + first);
#pragma unroll
      for (int j = 0; j < kFragment; ++j) {
        if (j < count) scales[j] = moved.scale(j, 0), zeros[j] = moved.zero(j, 0);
      }
    }
#pragma unroll
    for (int s = 0; s < STEPS; ++s) {
      // A step past the end repeats the last, so that no load waits behind a branch.
      const i64 k = start + min(first + s, end - 1);
      T rows[kMostRows];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        rows[r] = round_operand(x(min(first_row + r, n.rows - 1), k), ROUNDING);
      }
#pragma unroll
      for (int segment = 0; segment < kFragment; segment += SEGMENT) {
        const i64 at = own_column + min(segment, count - 1);
        const T scale = SEGMENT == 1 ? scales[segment] : w.scale(at, k);
        const T zero = SEGMENT == 1 ? zeros[segment] : w.zero(at, k);
        if (first + s >= end) continue;
#pragma unroll
        for (int j = segment; j < segment + SEGMENT; ++j) {
          T weight = fragment_value(fragments[s], j, w);
          weight = scales_early ? w.scaled(weight, scale, zero) : weight - zero;
#pragma unroll
          for (int r = 0; r < ROWS; ++r) {
            const T row = scales_early ? rows[r] : rows[r] * scale;
            totals[r][j] = multiply_add(weight, row, totals[r][j]);
          }
        }
      }
    }
  }

#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (r > 0) __syncthreads();
#pragma unroll
    for (int j = 0; j < kFragment; ++j) {
      T sum = added(totals[r][j], __shfl_xor_sync(kWholeWarp, totals[r][j], kFragments));
      sum = added(sum, __shfl_xor_sync(kWholeWarp, sum, 2 * kFragments));
      if (threadIdx.x % kWarp < kFragments) shared[threadIdx.x / kWarp][fragment][j] = sum;
    }
    __syncthreads();
    T sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      sum = added(sum, shared[warp][threadIdx.x / kFragment][threadIdx.x % kFragment]);
    }
    const i64 row = first_row + r, column = first_column + threadIdx.x;
    if (row < n.rows && column < n.columns)
      store_sum(epilogue, WRITING, n, split, batch, row, column, sum);
  }
}

}  // namespace tc::cuda
