// A few ROWS by weights that lie along the depth, as in `x @ w.T`.
// A warp takes LINES lines of weights, and a thread one strip of each at a time. The block keeps
// the rows in shared memory. A SEGMENT of a strip has one scale.
#include "matmul/strips.h"

namespace tc::cuda {

constexpr int kSharedValues = 8192, kMostRows = 8, kMostLines = 4;

template <class T>
struct alignas(16) Four {
  T values[4];
};

// A gap after each strip puts the threads of a warp in different banks.
TC_INLINE int padded(int index) { return index + index / kStrip * 4; }

// Whether a value's products with unscaled codes, from 2^-24 to 2^17, might leave float32's range.
template <class T>
TC_INLINE bool lacks_headroom(T value) {
  const float size = fabs(float(value));
  return size > 0x1p97f || (size < 0x1p-102f && size != 0);
}

TC_KERNEL(256, RESIDENT) thin_dots(Product product) {
  const auto& [left, right, sink, n] = product;
  using T = SUM;
  __shared__ Four<T> shared[kSharedValues / kStrip * (kStrip + 4) / 4];
  __shared__ bool lacking[8];  // by warp: whether a value that it stored lacks headroom
  const Format format = RIGHT.codes;
  const int lane = threadIdx.x % kWarp, chunk = kSharedValues / ROWS;

  i64 batch = blockIdx.x;
  const i64 first_row = ROWS * take(batch, divide_up(n.rows, ROWS));
  const i64 group = take(batch, divide_up(n.columns, 8 * LINES)), part = take(batch, n.parts);
  const i64 first_line = (8 * group + threadIdx.x / kWarp) * LINES;
  // The last warp steps back to have whole lines, and stores only its own.
  const i64 read_line = min(first_line, n.columns - LINES);
  const Matrix<T> x(left, LEFT, n, batch), w(right, RIGHT, n, batch);
  const i64 stop = min(n.depth, (part + 1) * n.span);

  T totals[kMostLines][kMostRows] = {};
  for (i64 start = part * n.span; start < stop; start += chunk) {
    const int length = int(min<i64>(chunk, stop - start));
    bool lacks = false;
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const i64 row = min(first_row + r, n.rows - 1);
#pragma unroll 4
      for (int j = threadIdx.x; j < (length + kStrip - 1) / kStrip * kStrip; j += 256) {
        const T value = portion_of(x(row, start + min(j, length - 1)), PORTION);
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
    if (first_line >= n.columns) continue;

#pragma unroll 1
    for (int j = lane * kStrip; j < length; j += kWarp * kStrip) {
      const i64 k = start + j;
      Strip strips[kMostLines];
      if (has_whole_strip(n.depth - k, format.bits, PIECE)) {
#pragma unroll
        for (int l = 0; l < LINES; ++l) {
          const i64 bit = w.code_bit(read_line, 0) + k * format.bits;
          const i64 step = l * right.codes.strides[kLine];
          // Steps of whole bytes are the same for every thread, and so cost it nothing.
          strips[l] = PIECE ? load_strip(right.codes.data + (step >> 3), bit, format.bits, PIECE)
                            : load_strip(right.codes.data, bit + step, format.bits, PIECE);
        }
      } else {
#pragma unroll
        for (int l = 0; l < LINES; ++l) {
          const i64 bit = w.code_bit(read_line + l, k);
          strips[l] = load_last_strip(right.codes.data, bit, format.bits, min(kStrip, length - j));
        }
      }
#pragma unroll
      for (int segment = 0; segment < kStrip; segment += SEGMENT) {
        T scales[kMostLines], zeros[kMostLines], sums[kMostLines][kMostRows] = {};
#pragma unroll
        for (int l = 0; l < LINES; ++l) {
          const i64 at = segment == 0 ? k : start + min(j + segment, length - 1);
          scales[l] = w.scale(read_line + l, at), zeros[l] = w.zero(read_line + l, at);
        }
#pragma unroll
        for (int four = segment; four < segment + SEGMENT; four += 4) {
          Four<T> rows[kMostRows];
#pragma unroll
          for (int r = 0; r < ROWS; ++r) rows[r] = shared[(padded(r * chunk + j) + four) / 4];
#pragma unroll
          for (int i = 0; i < 4 * LINES; ++i) {
            const int l = i / 4;
            const T weight = strip_value<T>(strips[l], four + i % 4, format) - zeros[l];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
              sums[l][r] = multiply_add(weight, rows[r].values[i % 4], sums[l][r]);
            }
          }
        }
#pragma unroll
        for (int i = 0; i < LINES * ROWS; ++i) {
          T& total = totals[i / ROWS][i % ROWS];
          total = multiply_add(sums[i / ROWS][i % ROWS], scales[i / ROWS], total);
        }
      }
    }
  }

  // Each sum goes to a lane of its own, so that all are stored at once.
  T own = 0;
#pragma unroll
  for (int i = 0; i < LINES * ROWS; ++i) {
    const T total = group_sum(totals[i / ROWS][i % ROWS], kWarp);
    if (lane == i) own = total;
  }
  if (w.is_scaled() && __any_sync(kWholeWarp, lacking[lane % 8])) {
    // The sums are formed again, with each weight scaled before it is multiplied.
#pragma unroll 1
    for (int i = 0; i < LINES * ROWS; ++i) {
      const i64 row = min(first_row + i % ROWS, n.rows - 1);
      T sum = 0;
#pragma unroll 1
      for (i64 k = part * n.span + lane; k < stop; k += kWarp) {
        sum = multiply_add(w(read_line + i / ROWS, k), portion_of(x(row, k), PORTION), sum);
      }
      sum = group_sum(sum, kWarp);
      if (lane == i) own = sum;
    }
  }
  const i64 row = first_row + lane % ROWS, line = read_line + lane / ROWS;
  if (lane < LINES * ROWS && row < n.rows && line >= first_line) {
    store_sum(sink, WRITING, n, part, batch, row, line, own);
  }
}

}  // namespace tc::cuda
