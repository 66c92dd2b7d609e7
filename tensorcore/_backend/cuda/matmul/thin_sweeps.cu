// A few ROWS by weights that lie across their lines, as in `x @ w`.
// A block takes 256 columns, and cuts its depth into 32 slices. A thread sweeps one strip of
// columns through one slice, loading STEPS strips at once. A SEGMENT of a strip has one scale; with
// a segment of 1 the blocks run along the depth, and the scales stay in registers.
#include "matmul/strips.h"

namespace tc::cuda {

constexpr int kStrips = 8, kSlices = 32, kWarps = 8, kMostRows = 4, kMostSteps = 4;

TC_KERNEL(256, RESIDENT) thin_sweeps(Product product) {
  const auto& [left, right, sink, n] = product;
  using T = SUM;
  __shared__ T shared[kWarps][kStrips][kStrip + 1];
  const Encoding encoding = RIGHT;
  const Format format = encoding.codes;
  const int strip = threadIdx.x % kStrips, slice = threadIdx.x / kStrips;

  i64 batch = blockIdx.x;
  const i64 first_row = ROWS * take(batch, divide_up(n.rows, ROWS));
  const i64 first_column = 256 * take(batch, divide_up(n.columns, 256));
  const i64 part = take(batch, n.parts), line = first_column + strip * kStrip;
  const Matrix<T> x(left, LEFT, n, batch), w(right, RIGHT, n, batch);

  const i64 start = part * n.span;
  const int length = int(min(n.span, n.depth - start));
  const int stretch = kMostSteps * int(divide_up(length, kSlices * kMostSteps));
  const int begin = slice * stretch, end = min(begin + stretch, length);
  const int count = int(min<i64>(kStrip, n.columns - line));
  const bool is_whole = has_whole_strip(n.columns - line, format.bits, PIECE);

  T totals[kMostRows][kStrip] = {}, scales[kStrip] = {}, zeros[kStrip] = {};
#pragma unroll 1
  for (int first = begin; count > 0 && first < end; first += STEPS) {
    Strip strips[kMostSteps];
    if (is_whole) {
#pragma unroll
      for (int s = 0; s < STEPS; ++s) {
        const i64 bit = w.code_bit(line, start + min(first + s, end - 1));
        strips[s] = load_strip(right.codes.data, bit, format.bits, PIECE);
      }
    } else {
#pragma unroll
      for (int s = 0; s < STEPS; ++s) {
        const i64 bit = w.code_bit(line, start + min(first + s, end - 1));
        strips[s] = load_last_strip(right.codes.data, bit, format.bits, count);
      }
    }
    const bool at_block =
        encoding.blocked_axis == kDepth && u64(start + first) % encoding.block == 0;
    if (SEGMENT == 1 && (first == begin || at_block)) {
      // From a moved origin the 32 places are the same for all threads, and take no registers.
      Matrix<T> moved = w;
      moved.scales += w.block_bit(right.scales, line, start + first);
      moved.zeros += w.block_bit(right.zeros, line, start + first);
#pragma unroll
      for (int j = 0; j < kStrip; ++j) {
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
        rows[r] = portion_of(x(min(first_row + r, n.rows - 1), k), PORTION);
      }
#pragma unroll
      for (int segment = 0; segment < kStrip; segment += SEGMENT) {
        const i64 at = line + min(segment, count - 1);
        const T scale = SEGMENT == 1 ? scales[segment] : w.scale(at, k);
        const T zero = SEGMENT == 1 ? zeros[segment] : w.zero(at, k);
        if (first + s >= end) continue;
#pragma unroll
        for (int j = segment; j < segment + SEGMENT; ++j) {
          T weight = strip_value<T>(strips[s], j, format) - zero;
          if (SEGMENT == 1) weight *= scale;
#pragma unroll
          for (int r = 0; r < ROWS; ++r) {
            const T row = SEGMENT == 1 ? rows[r] : rows[r] * scale;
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
    for (int j = 0; j < kStrip; ++j) {
      T sum = added(totals[r][j], __shfl_xor_sync(kWholeWarp, totals[r][j], kStrips));
      sum = added(sum, __shfl_xor_sync(kWholeWarp, sum, 2 * kStrips));
      if (threadIdx.x % kWarp < kStrips) shared[threadIdx.x / kWarp][strip][j] = sum;
    }
    __syncthreads();
    T sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      sum = added(sum, shared[warp][threadIdx.x / kStrip][threadIdx.x % kStrip]);
    }
    const i64 row = first_row + r, column = first_column + threadIdx.x;
    if (row < n.rows && column < n.columns)
      store_sum(sink, WRITING, n, part, batch, row, column, sum);
  }
}

}  // namespace tc::cuda
