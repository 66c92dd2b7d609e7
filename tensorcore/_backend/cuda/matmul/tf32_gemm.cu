// GEMM of float32 operands on the tensor cores, in tiles of 128 x 128 sums. Values are rounded to
// TF32 on their way into shared memory, or with SPLITS_VALUES into tf32x3's big and small parts.
#include "matmul/operands.h"

namespace tc::cuda {

constexpr int kSide = 128, kDepth = 16, kThreads = 256;
// A warp has 4 x 4 of the instruction's tiles, each of 16 x 8 sums.
constexpr int kDown = 4, kAcross = 4;
// Neighbouring blocks take this many rows of tiles together, so that they share operands in L2.
constexpr int kBand = 8;
// A panel is padded, so that a warp's fragment lies in 32 different banks.
constexpr int kPitchAlongK = kDepth + 4, kPitchAlongMN = kSide + 8;

struct Reading {
  bool along_k;  // whether a thread's four values follow K, or else M or N
  bool wide;     // whether they are contiguous and aligned
};

struct alignas(16) Panel {
  float values[kSide * kPitchAlongK];
};

struct Parts {
  Panel big, small;
};

TC_INLINE int place_in_panel(bool along_k, int mn, int k) {
  return along_k ? mn * kPitchAlongK + k : k * kPitchAlongMN + mn;
}

TC_INLINE u32 nearest_tf32(u32 code) { return (code + 0x1000) & ~0x1fffu; }

TC_INLINE void round_quad(const Quad& values, Quad& big, Quad& small) {
  bool is_ordinary = true;
#pragma unroll
  for (int v = 0; v < 4; ++v) {
    const float x = as_float(values.words[v]);
    big.words[v] = nearest_tf32(values.words[v]);
    small.words[v] = nearest_tf32(as_uint(x - as_float(big.words[v])));
    is_ordinary &= fabs(x) < 0x1p127f;
  }
  if (is_ordinary) return;
#pragma unroll
  for (int v = 0; v < 4; ++v) {
    const float x = as_float(values.words[v]);
    // The tensor cores ignore 13 bits, without which some NaNs would be infinities.
    big.words[v] = x != x ? 0x7fffffff : as_uint(SPLITS_VALUES ? big_part(x) : round_to_tf32(x));
    small.words[v] = as_uint(small_part(x));
  }
}

// Carries a thread's share of each panel of one operand, by way of registers.
struct Carrier {
  static constexpr int kQuads = kSide * kDepth / (4 * kThreads);

  const Reading how;
  const u8* next;                 // the first value of the next panel
  const i64 mn_stride, k_stride;  // in bytes
  const int mn_size;
  Quad quads[kQuads];

  TC_INLINE Carrier(const Plane& codes, Reading reading, i64 start, i64 mn, i64 k, i64 mn_left)
      : how(reading),
        mn_stride(reading.wide && !reading.along_k ? 4 : codes.strides[kAxisMN] >> 3),
        k_stride(reading.wide && reading.along_k ? 4 : codes.strides[kAxisK] >> 3),
        mn_size(int(min<i64>(mn_left, kSide))) {
    next = codes.data + (start >> 3) + mn * mn_stride + k * k_stride;
  }

  TC_INLINE int mn_of(int quad) const {
    const int value = 4 * (quad * kThreads + threadIdx.x);
    return how.along_k ? u32(value) / kDepth : u32(value) % kSide;
  }

  TC_INLINE int k_of(int quad) const {
    const int value = 4 * (quad * kThreads + threadIdx.x);
    return how.along_k ? u32(value) % kDepth : u32(value) / kSide;
  }

  // Past the operand's edges the values are zero.
  TC_INLINE void load(int k_left) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int mn = mn_of(quad), k = k_of(quad);
      const int count = mn >= mn_size || k >= k_left ? 0 : how.along_k ? k_left - k : mn_size - mn;
      const u8* at = next + mn * mn_stride + k * k_stride;
      if (how.wide && count >= 4) {
        quads[quad] = *reinterpret_cast<const Quad*>(at);
        continue;
      }
#pragma unroll
      for (int v = 0; v < 4; ++v) {
        const u8* own = at + v * (how.along_k ? k_stride : mn_stride);
        quads[quad].words[v] = v < count ? *reinterpret_cast<const u32*>(own) : 0;
      }
    }
    next += kDepth * k_stride;
  }

  TC_INLINE void store(Parts& to) const {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      Quad big, small;
      round_quad(quads[quad], big, small);
      const int place = place_in_panel(how.along_k, mn_of(quad), k_of(quad));
      *reinterpret_cast<Quad*>(to.big.values + place) = big;
      if (SPLITS_VALUES) *reinterpret_cast<Quad*>(to.small.values + place) = small;
    }
  }
};

// A lane's values of 8 * kRows rows or columns, by 8 along K, as `multiply_tf32` takes them.
template <int kRows>
struct Fragment {
  float big[2 * kRows], small[2 * kRows];
  float finite_big[2 * kRows];  // an infinity times a small part of zero must not give NaN

  TC_INLINE void read(const Parts& from, bool along_k, int mn, int k) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int place =
          place_in_panel(along_k, mn + lane / 4 + 8 * (i % kRows), k + lane % 4 + 4 * (i / kRows));
      big[i] = from.big.values[place];
      small[i] = SPLITS_VALUES ? from.small.values[place] : 0;
      finite_big[i] = has_finite_value(big[i]) ? big[i] : 0;
    }
  }
};

TC_INLINE void add_panel(float (&sums)[kDown][kAcross][4], const Parts& lhs, const Parts& rhs,
                         int row, int column) {
  Fragment<1> b[kDepth / 8][kAcross];
#pragma unroll
  for (int n = 0; n < kDepth / 8 * kAcross; ++n) {
    const int step = n / kAcross, j = n % kAcross;
    b[step][j].read(rhs, RHS_READING.along_k, column + 8 * j, 8 * step);
  }
#pragma unroll
  for (int i = 0; i < kDown; ++i) {
    Fragment<2> a[kDepth / 8];
#pragma unroll
    for (int step = 0; step < kDepth / 8; ++step) {
      a[step].read(lhs, LHS_READING.along_k, row + 16 * i, 8 * step);
    }
    // Tensor cores truncate as they add. So tf32x3 sums each panel from zero, small terms first,
    // and adds that to the total with rounding to nearest.
    float parts[kAcross][4] = {};
#pragma unroll
    for (int n = 0; n < (SPLITS_VALUES ? kDepth / 8 * kAcross : 0); ++n) {
      const int step = n / kAcross, j = n % kAcross;
      multiply_tf32(parts[j], a[step].small, b[step][j].finite_big);
      multiply_tf32(parts[j], a[step].finite_big, b[step][j].small);
    }
#pragma unroll
    for (int n = 0; n < kDepth / 8 * kAcross; ++n) {
      const int step = n / kAcross, j = n % kAcross;
      if (SPLITS_VALUES) multiply_tf32(parts[j], a[step].big, b[step][j].big);
      if (!SPLITS_VALUES) multiply_tf32(sums[i][j], a[step].big, b[step][j].big);
    }
#pragma unroll
    for (int n = 0; n < (SPLITS_VALUES ? 4 * kAcross : 0); ++n) {
      sums[i][n / 4][n % 4] += parts[n / 4][n % 4];
    }
  }
}

TC_KERNEL(256) tf32_gemm(Problem problem) {
  const auto& [lhs, rhs, epilogue, n] = problem;
  __shared__ Parts rows, columns;
  const i64 down = divide_up(n.rows, kSide), across = divide_up(n.columns, kSide);
  i64 batch = blockIdx.x, band = take(batch, down * across);
  const i64 split = take(batch, n.splits), start = split * n.k_split;
  i64 tile = take(band, kBand * across);
  const i64 first_row = kSide * (kBand * band + take(tile, min<i64>(kBand, down - kBand * band)));
  const i64 first_column = kSide * tile;
  Carrier a(lhs.codes, LHS_READING, start_of(lhs.codes, n, batch), first_row, start,
            n.rows - first_row);
  Carrier b(rhs.codes, RHS_READING, start_of(rhs.codes, n, batch), first_column, start,
            n.columns - first_column);
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int row = warp / 4 * 16 * kDown, column = warp % 4 * 8 * kAcross;
  const bool has_sums = row < a.mn_size && column < b.mn_size;

  float sums[kDown][kAcross][4] = {};
  int k_left = int(min(n.k_split, n.k_size - start));
  a.load(k_left), b.load(k_left);
  while (k_left > 0) {
    a.store(rows), b.store(columns);
    __syncthreads();
    // The next panel's loads are in flight while this one is multiplied.
    k_left -= kDepth;
    a.load(k_left), b.load(k_left);
    if (has_sums) add_panel(sums, rows, columns, row, column);
    __syncthreads();
  }
#pragma unroll
  for (int s = 0; s < kDown * kAcross * 4; ++s) {
    const int i = s / (4 * kAcross), j = s / 4 % kAcross, v = s % 4;
    const int own_row = row + 16 * i + lane / 4 + 8 * (v / 2);
    const int own_column = column + 8 * j + 2 * (lane % 4) + v % 2;
    if (own_row >= a.mn_size || own_column >= b.mn_size) continue;
    store_sum(epilogue, WRITING, n, split, batch, first_row + own_row, first_column + own_column,
              sums[i][j][v]);
  }
}

}  // namespace tc::cuda
