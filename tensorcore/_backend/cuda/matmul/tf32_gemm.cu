// GEMM on the tensor cores, for a window of float32 sums. Values are decoded and rounded to TF32 on
// their way into shared memory, or with SPLITS_VALUES into tf32x3's big and small parts. They pass
// through registers for that: cp.async cannot round, and each warp would round them again.
//
// A block has 128 by TILE_COLUMNS sums, and each of its warps 64 by a quarter of those columns.
#include "matmul/operands.h"

namespace tc::cuda {

constexpr int kRows = 128, kColumns = TILE_COLUMNS, kDepth = 16, kThreads = 256;
// A warp's sums, in squares of 16 x 16. Each takes two instructions for every 8 along K.
constexpr int kDown = 4, kAcross = kColumns / 64, kSteps = kDepth / 8;
// Neighbouring blocks take this many rows of tiles together, so that they share operands in L2.
constexpr int kBand = 8;
// Static shared memory, of 48 KiB, has room for two stages or for two parts.
constexpr int kParts = SPLITS_VALUES ? 2 : 1, kStages = 2 / kParts;

struct Reading {
  bool along_k;       // whether a line, which is a thread's four values, follows K, or else M or N
  bool wide;          // whether its codes are one aligned word
  bool shares_scale;  // whether they are in one block
  bool is_float32;    // with no scale, so that there is nothing to decode
};

// A panel is made of patches: two neighbouring rows by two neighbours along K. One 16-byte load
// fetches a patch, which is a lane's lhs for one instruction, or its rhs for two. So the
// instruction's rows g and g + 8 are our 2g and 2g + 1, and its K of t and t + 4 our 2t and 2t + 1.
template <int kSide>
struct Panel {
  Quad patches[kParts][kSide / 2 * kDepth / 2];
};

// Eight lanes share the banks in a 16-byte access. The XOR gives them eight different places, in
// the warps' loads and in the stores of either `Reading`.
TC_INLINE u32 patch_at(u32 row_pair, u32 k_pair) {
  return row_pair * (kDepth / 2) + (k_pair ^ (row_pair >> 1 & 7) ^ (row_pair & 1) * 5);
}

// `round_to_tf32` without its test for NaN.
TC_INLINE u32 nearest_tf32(u32 code) { return (code + 0x1000) & ~0x1fffu; }

// The tensor cores ignore 13 bits, without which some NaNs would be infinities.
constexpr u32 kNaN = 0x7fffe000;

// `big_part` and `small_part`, with a shortcut for values that are finite and far from overflow.
TC_INLINE void split_values(const float (&values)[8], u32 (&big)[8], u32 (&small)[8]) {
  bool is_ordinary = true;
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    big[v] = nearest_tf32(as_uint(values[v]));
    small[v] = nearest_tf32(as_uint(values[v] - as_float(big[v])));
    is_ordinary &= fabs(values[v]) < 0x1p127f;
  }
  if (is_ordinary) return;
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    big[v] = values[v] != values[v] ? kNaN : as_uint(big_part(values[v]));
    small[v] = as_uint(small_part(values[v]));
  }
}

// Carries a thread's share of each panel of one operand: two neighbouring lines in each 128 rows.
template <int kSide, bool kIsLhs>
class Carrier {
 public:
  TC_INLINE Carrier(const Matrix<float>& matrix, Reading how, i64 first_mn, int mn_size)
      : matrix_(matrix), how_(how), first_mn_(first_mn), mn_size_(mn_size) {
    own_mn_ = how.along_k ? threadIdx.x / 4 * 2 : threadIdx.x % kWarp * 4;
    own_k_ = how.along_k ? threadIdx.x % 4 * 4 : threadIdx.x / kWarp * 2;
  }

  // `shift` is added to each code's place, to reach another part of a complex number.
  TC_INLINE void seek(i64 k, int shift) {
    next_bit_ = matrix_.code_bit(first_mn_ + own_mn_, k + own_k_) + shift;
  }

  // Only loads, so that nothing waits for them until `store`.
  TC_INLINE void load(int k_left) {
    const bool is_whole = mn_size_ == kSide && k_left >= kDepth;
    if (is_whole) load_lines([](int, int) TC_LAMBDA { return true; });
    if (!is_whole) load_lines([&](int line, int v) TC_LAMBDA { return exists(line, v, k_left); });
    next_bit_ += kDepth * matrix_.operand.codes.strides[kAxisK];
  }

  // `k` is where the loaded panel starts.
  TC_INLINE void store(Panel<kSide>& to, i64 k, int k_left, bool negates) const {
#pragma unroll
    for (int line = 0; line < kLines; line += 2) {
      float values[8];
      decode_line(values, line, k, k_left), decode_line(values + 4, line + 1, k, k_left);
      u32 parts[2][8];
#pragma unroll
      for (int v = 0; v < 8; ++v) {
        if (negates) values[v] = -values[v];
        parts[0][v] = values[v] != values[v] ? kNaN : nearest_tf32(as_uint(values[v]));
      }
      if (SPLITS_VALUES) split_values(values, parts[0], parts[1]);
      // A patch of the lhs lists its values down the rows first, and one of the rhs along K.
      const bool lines_first = how_.along_k == kIsLhs;
#pragma unroll
      for (int n = 0; n < 2 * kParts; ++n) {
        const int v = n % 2 * 2;
        const u32* own = parts[n / 2] + v;
        const Quad patch = lines_first ? Quad{{own[0], own[4], own[1], own[5]}}
                                       : Quad{{own[0], own[1], own[4], own[5]}};
        const u32 mn = own_mn_ + mn_step(line, v), along = own_k_ + k_step(line, v);
        to.patches[n / 2][patch_at(mn / 2, along / 2)] = patch;
      }
    }
  }

 private:
  static constexpr int kLines = kSide * kDepth / (4 * kThreads);

  // From the thread's first value to one of a line's.
  TC_INLINE int mn_step(int line, int v) const {
    return line / 2 * 128 + (how_.along_k ? line % 2 : v);
  }
  TC_INLINE int k_step(int line, int v) const { return how_.along_k ? v : line % 2; }

  TC_INLINE bool exists(int line, int v, int k_left) const {
    return own_mn_ + mn_step(line, v) < mn_size_ && own_k_ + k_step(line, v) < k_left;
  }

  // Narrow codes of a wide line stay packed until they are decoded.
  TC_INLINE bool is_packed() const { return how_.wide && matrix_.encoding.codes.bits < 32; }

  template <class Test>
  TC_INLINE void load_lines(Test is_inside) {
    const Plane& codes = matrix_.operand.codes;
    const int bits = matrix_.encoding.codes.bits;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const i64 bit = next_bit_ + mn_step(line, 0) * codes.strides[kAxisMN] +
                      k_step(line, 0) * codes.strides[kAxisK];
      Quad& own = lines_[line];
      u64 word = 0;
      if (how_.wide && is_inside(line, 3)) {
        const u8* at = codes.data + (bit >> 3);
        if (is_packed()) word = load_word(at, 4 * bits);
        if (!is_packed()) own = *reinterpret_cast<const Quad*>(at);
      } else {
        const i64 stride = how_.wide ? bits : codes.strides[how_.along_k ? kAxisK : kAxisMN];
#pragma unroll
        for (int v = 0; v < 4; ++v) {
          own.words[v] = 0;
          if (!is_inside(line, v)) continue;
          own.words[v] = read_code(codes.data, bit + v * stride, bits, matrix_.encoding.aligned);
          if (is_packed()) word |= u64(own.words[v]) << v * bits;
        }
      }
      if (is_packed()) own.words[0] = u32(word), own.words[1] = u32(word >> 32);
    }
  }

  // Past the operand's edges the values are zero.
  TC_INLINE void decode_line(float* values, int line, i64 first_k, int k_left) const {
    const Quad& own = lines_[line];
    const int bits = matrix_.encoding.codes.bits;
    float scale = 1, zero = 0;
#pragma unroll
    for (int v = 0; v < 4; ++v) {
      const u64 word = u64(own.words[1]) << 32 | own.words[0];
      const u64 code = is_packed() ? word >> v * bits & low_bits(bits) : own.words[v];
      values[v] = how_.is_float32 ? as_float(u32(code)) : matrix_.element(code);
      if (how_.is_float32) continue;
      const bool is_inside = exists(line, v, k_left);
      if (matrix_.is_scaled() && is_inside && (v == 0 || !how_.shares_scale)) {
        const i64 mn = first_mn_ + own_mn_ + mn_step(line, v);
        const i64 k = first_k + own_k_ + k_step(line, v);
        scale = matrix_.scale(mn, k), zero = matrix_.zero(mn, k);
      }
      if (matrix_.is_scaled()) values[v] = matrix_.scaled(values[v], scale, zero);
      if (!is_inside) values[v] = 0;
    }
  }

  const Matrix<float> matrix_;
  const Reading how_;
  const i64 first_mn_;
  const int mn_size_;
  int own_mn_, own_k_;
  i64 next_bit_;
  Quad lines_[kLines];
};

// A lane's patch in 16 rows by 8 along K.
struct Fragment {
  float big[4], small[4];
  float finite_big[4];  // an infinity times a small part of zero must not give NaN

  // `first` is the lane's patch in its warp's first square, at the first step. From there
  // `patch_at` flips one bit for each square and for each step.
  template <int kSide>
  TC_INLINE void read(const Panel<kSide>& from, u32 first, int square, int step) {
    const u32 at = (first ^ (square + step) % 2 * 4) + square * 8 * kDepth / 2;
    const Quad bigs = from.patches[0][at], smalls = from.patches[kParts - 1][at];
#pragma unroll
    for (int v = 0; v < 4; ++v) {
      big[v] = as_float(bigs.words[v]), small[v] = as_float(smalls.words[v]);
      finite_big[v] = has_finite_value(big[v]) ? big[v] : 0;
    }
  }
};

// A lane's share of 16 x 16 sums, by the parity of their column and then as `multiply_tf32` has
// them.
using Square = float[2][4];

TC_INLINE void multiply(Square& sums, const float (&a)[4], const float (&b)[4]) {
  multiply_tf32(sums[0], a, {b[0], b[1]});
  multiply_tf32(sums[1], a, {b[2], b[3]});
}

TC_INLINE void add_panel(Square (&sums)[kDown][kAcross], const Panel<kRows>& lhs,
                         const Panel<kColumns>& rhs, u32 lhs_first, u32 rhs_first) {
  Fragment b[kSteps][kAcross];
#pragma unroll
  for (int n = 0; n < kSteps * kAcross; ++n) {
    b[n / kAcross][n % kAcross].read(rhs, rhs_first, n % kAcross, n / kAcross);
  }
#pragma unroll
  for (int i = 0; i < kDown; ++i) {
    Fragment a[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) a[step].read(lhs, lhs_first, i, step);
    // Tensor cores truncate as they add. So tf32x3 sums each panel from zero, small terms first,
    // and adds that to the total with rounding to nearest.
    Square parts[kAcross] = {};
#pragma unroll
    for (int n = 0; n < (SPLITS_VALUES ? kSteps * kAcross : 0); ++n) {
      const int step = n / kAcross, j = n % kAcross;
      multiply(parts[j], a[step].small, b[step][j].finite_big);
      multiply(parts[j], a[step].finite_big, b[step][j].small);
    }
#pragma unroll
    for (int n = 0; n < kSteps * kAcross; ++n) {
      const int step = n / kAcross, j = n % kAcross;
      multiply(SPLITS_VALUES ? parts[j] : sums[i][j], a[step].big, b[step][j].big);
    }
#pragma unroll
    for (int n = 0; n < (SPLITS_VALUES ? 8 * kAcross : 0); ++n) {
      sums[i][n / 8][n / 4 % 2][n % 4] += parts[n / 8][n / 4 % 2][n % 4];
    }
  }
}

TC_KERNEL(256) tf32_gemm(Problem problem, Window window) {
  const Extent& n = problem.extent;
  __shared__ Panel<kRows> lhs_panels[kStages];
  __shared__ Panel<kColumns> rhs_panels[kStages];
  // The number of a block has 31 bits, whose division needs no subroutine.
  const u32 down = divide_up(window.mn_size, kRows), across = divide_up(window.length, kColumns);
  const u32 matrix = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  const u32 band = tile / (kBand * across), within = tile % (kBand * across);
  const u32 height = min(u32(kBand), down - kBand * band), split = matrix % u32(n.splits);
  const i64 batch = window.batch + matrix / u32(n.splits), start = split * n.k_split;
  const i64 top = i64(kRows) * (kBand * band + within % height);
  const i64 left = i64(kColumns) * (within / height);
  const int rows = int(min<i64>(window.mn_size - top, kRows));
  const int columns = int(min<i64>(window.length - left, kColumns));
  const i64 first_row = window.mn + top, first_column = window.start + left;
  Carrier<kRows, true> a({problem.lhs, LHS, n, batch}, LHS_READING, first_row, rows);
  Carrier<kColumns, false> b({problem.rhs, RHS, n, batch}, RHS_READING, first_column, columns);
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int row = warp / 4 * 16 * kDown, column = warp % 4 * 16 * kAcross;
  const u32 lhs_first = patch_at(row / 2 + lane / 4, lane % 4);
  const u32 rhs_first = patch_at(column / 2 + lane / 4, lane % 4);

  Square sums[kDown][kAcross] = {};
  const SecondTerm second = SECOND_TERM;
  const int length = int(min(n.k_split, n.k_size - start));
  int stage = 0;
#pragma unroll 1
  for (int term = 0; term < 1 + second.exists; ++term) {
    a.seek(start, term * second.lhs_shift), b.seek(start, term * second.rhs_shift);
    a.load(length), b.load(length);
#pragma unroll 1
    for (int done = 0; done < length; done += kDepth, stage = kStages - 1 - stage) {
      a.store(lhs_panels[stage], start + done, length - done, term && second.negated);
      b.store(rhs_panels[stage], start + done, length - done, false);
      __syncthreads();
      // The next panel's loads are in flight while this one is multiplied.
      a.load(length - done - kDepth), b.load(length - done - kDepth);
      if (row < rows && column < columns) {
        add_panel(sums, lhs_panels[stage], rhs_panels[stage], lhs_first, rhs_first);
      }
      if (kStages == 1) __syncthreads();
    }
  }

  // In each square a lane has two rows of four neighbouring sums.
  const Plane& out = problem.epilogue.out;
  const i64 down_by = out.strides[kAxisMN] >> 3,
            across_by = STORES_QUADS ? 4 : out.strides[kAxisK] >> 3;
  const int own_row = row + lane / 4 * 2, own_column = column + lane % 4 * 4;
  const i64 origin = start_of(out, n, batch) + split * problem.epilogue.split_stride;
  u8* own = out.data + ((origin >> 3) + (first_row + own_row) * down_by +
                        (first_column + own_column) * across_by);
#pragma unroll
  for (int s = 0; s < kDown * kAcross * 2; ++s) {
    const int i = s / (2 * kAcross), half = s / kAcross % 2, j = s % kAcross;
    const int count = own_row + 16 * i + half < rows ? columns - own_column - 16 * j : 0;
    u8* at = own + (16 * i + half) * down_by + 16 * j * across_by;
    Quad quad;
#pragma unroll
    for (int v = 0; v < 4; ++v) quad.words[v] = as_uint(sums[i][j][v % 2][2 * half + v / 2]);
    const bool is_whole = STORES_QUADS && count >= 4;
    if (is_whole) *reinterpret_cast<Quad*>(at) = quad;
#pragma unroll
    for (int v = 0; v < 4; ++v) {
      if (!is_whole && v < count) *reinterpret_cast<u32*>(at + v * across_by) = quad.words[v];
    }
  }
}

}  // namespace tc::cuda
