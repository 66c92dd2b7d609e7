// The NT GEMV: a few ROWS by weights that are contiguous along K, as in `x @ w.T`. A warp takes
// COLUMNS of the result, and a thread one fragment of each at a time. The block keeps the rows in
// shared memory. Each SEGMENT codes of a fragment share a scale.
#include "matmul/fragments.h"

namespace tc::cuda {

constexpr int kSharedValues = 8192, kMostRows = 8, kMostColumns = 4;

template <class T>
struct alignas(16) Four {
  T values[4];
};

// A gap after each fragment puts the threads of a warp in different banks.
TC_INLINE int padded(int index) { return index + index / kFragment * 4; }

// Whether a value's products with unscaled codes, from 2^-24 to 2^17, might leave float32's range.
template <class T>
TC_INLINE bool lacks_headroom(T value) {
  const float size = fabs(float(value));
  return size > 0x1p97f || (size < 0x1p-102f && size != 0);
}

TC_KERNEL(256, RESIDENT) gemv_nt(Problem problem) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  using T = SUM;
  __shared__ Four<T> shared[kSharedValues / kFragment * (kFragment + 4) / 4];
  __shared__ bool lacking[8];  // by warp: whether a value that it stored lacks headroom
  const Format format = RHS.codes;
  const int lane = threadIdx.x % kWarp, chunk = kSharedValues / ROWS;

  i64 batch = blockIdx.x;
  const i64 first_row = ROWS * take(batch, divide_up(n.rows, ROWS));
  const i64 group = take(batch, divide_up(n.columns, 8 * COLUMNS)), split = take(batch, n.splits);
  const i64 first_column = (8 * group + threadIdx.x / kWarp) * COLUMNS;
  // The last warp steps back to have COLUMNS whole columns, and stores only its own.
  const i64 read_column = min(first_column, n.columns - COLUMNS);
  const Matrix<T> x(lhs, LHS, n, batch), w(rhs, RHS, n, batch);
  const i64 stop = min(n.k_size, (split + 1) * n.k_split);

  T totals[kMostColumns][kMostRows] = {};
  for (i64 start = split * n.k_split; start < stop; start += chunk) {
    const int length = int(min<i64>(chunk, stop - start));
    bool lacks = false;
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const i64 row = min(first_row + r, n.rows - 1);
#pragma unroll 4
      for (int j = threadIdx.x; j < (length + kFragment - 1) / kFragment * kFragment; j += 256) {
        const T value = round_operand(x(row, start + min(j, length - 1)), ROUNDING);
        const int place = padded(r * chunk + j);
        shared[place / 4].values[place % 4] = j < length ? value : 0;
        lacks |= lacks_headroom(value);
      }
    }
    if (w.is_scaled()) {
      lacks = __any_sync(kWholeWarp, lacks);
      if (lane == 0) lacking[threadIdx.x / kWarp] = lacks;
    }
    __syncthreads();
    if (w.is_scaled() && __any_sync(kWholeWarp, lacking[lane % 8])) break;
    if (first_column >= n.columns) continue;

#pragma unroll 1
    for (int j = lane * kFragment; j < length; j += kWarp * kFragment) {
      const i64 k = start + j;
      Fragment fragments[kMostColumns];
      if (has_whole_fragment(n.k_size - k, format.bits, LOAD_BYTES)) {
#pragma unroll
        for (int l = 0; l < COLUMNS; ++l) {
          const i64 bit = w.code_bit(read_column, 0) + k * format.bits;
          const i64 step = l * rhs.codes.strides[kAxisMN];
          // Steps of whole bytes are the same for every thread, and so cost it nothing.
          fragments[l] =
              LOAD_BYTES ? load_fragment(rhs.codes.data + (step >> 3), bit, format.bits, LOAD_BYTES)
                         : load_fragment(rhs.codes.data, bit + step, format.bits, LOAD_BYTES);
        }
      } else {
#pragma unroll
        for (int l = 0; l < COLUMNS; ++l) {
          const i64 bit = w.code_bit(read_column + l, k);
          fragments[l] =
              load_last_fragment(rhs.codes.data, bit, format.bits, min(kFragment, length - j));
        }
      }
#pragma unroll
      for (int segment = 0; segment < kFragment; segment += SEGMENT) {
        T scales[kMostColumns], zeros[kMostColumns], sums[kMostColumns][kMostRows] = {};
#pragma unroll
        for (int l = 0; l < COLUMNS; ++l) {
          const i64 at = segment == 0 ? k : start + min(j + segment, length - 1);
          scales[l] = w.scale(read_column + l, at), zeros[l] = w.zero(read_column + l, at);
        }
#pragma unroll
        for (int four = segment; four < segment + SEGMENT; four += 4) {
          Four<T> rows[kMostRows];
#pragma unroll
          for (int r = 0; r < ROWS; ++r) rows[r] = shared[(padded(r * chunk + j) + four) / 4];
#pragma unroll
          for (int i = 0; i < 4 * COLUMNS; ++i) {
            const int l = i / 4;
            T weight = fragment_value(fragments[l], four + i % 4, w);
            weight = w.scales_early() ? w.scaled(weight, scales[l], zeros[l]) : weight - zeros[l];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
              sums[l][r] = multiply_add(weight, rows[r].values[i % 4], sums[l][r]);
            }
          }
        }
#pragma unroll
        for (int i = 0; i < COLUMNS * ROWS; ++i) {
          T& total = totals[i / ROWS][i % ROWS];
          const T scale = w.scales_early() ? 1 : scales[i / ROWS];
          total = multiply_add(sums[i / ROWS][i % ROWS], scale, total);
        }
      }
    }
  }

  // Each sum goes to a lane of its own, so that all are stored at once.
  T own = 0;
#pragma unroll
  for (int i = 0; i < COLUMNS * ROWS; ++i) {
    const T total = group_sum(totals[i / ROWS][i % ROWS], kWarp);
    if (lane == i) own = total;
  }
  if (w.is_scaled() && __any_sync(kWholeWarp, lacking[lane % 8])) {
    // The sums are formed again, with each weight scaled before it is multiplied.
#pragma unroll 1
    for (int i = 0; i < COLUMNS * ROWS; ++i) {
      const i64 row = min(first_row + i % ROWS, n.rows - 1);
      T sum = 0;
#pragma unroll 1
      for (i64 k = split * n.k_split + lane; k < stop; k += kWarp) {
        sum = multiply_add(w(read_column + i / ROWS, k), round_operand(x(row, k), ROUNDING), sum);
      }
      sum = group_sum(sum, kWarp);
      if (lane == i) own = sum;
    }
  }
  const i64 row = first_row + lane % ROWS, column = read_column + lane / ROWS;
  if (lane < COLUMNS * ROWS && row < n.rows && column >= first_column) {
    store_sum(epilogue, WRITING, n, split, batch, row, column, own);
  }
}

}  // namespace tc::cuda
