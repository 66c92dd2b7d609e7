#include "kernels/model/attention/table.h"
#include "simd/products.h"
// After the vector layer, whose functions the templates call.
#include "shared/math.h"

#define TC_UNROLL _Pragma("GCC unroll 16")

namespace tc::TC_ISA {
namespace {

constexpr int kVectors = kRegisters / 8, kPanel = kVectors * kLanes;

// The even (0) or odd (1) lanes of a, then those of b.
template <int k>
TC_INLINE f32v alternate(f32v a, f32v b) {
#if TC_VECTOR_BYTES == 64
  return shuffle<k, k + 2, k + 4, k + 6, k + 8, k + 10, k + 12, k + 14, k + 16, k + 18, k + 20,
                 k + 22, k + 24, k + 26, k + 28, k + 30>(a, b);
#elif TC_VECTOR_BYTES == 32
  return shuffle<k, k + 2, k + 4, k + 6, k + 8, k + 10, k + 12, k + 14>(a, b);
#else
  return shuffle<k, k + 2, k + 4, k + 6>(a, b);
#endif
}

TC_INLINE f32v add_neighbours(f32v a, f32v b) { return alternate<0>(a, b) + alternate<1>(a, b); }

TC_INLINE void transpose_square(const float* from, i64 stride, float* to, i64 to_stride) {
  f32v x[kLanes], y[kLanes];
  TC_UNROLL
  for (int i = 0; i < kLanes; ++i) x[i] = load<f32v>(from + i * stride);
  TC_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    TC_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      y[i] = alternate<0>(x[2 * i], x[2 * i + 1]);
      y[i + kLanes / 2] = alternate<1>(x[2 * i], x[2 * i + 1]);
    }
    TC_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = y[i];
  }
  TC_UNROLL
  for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, x[i]);
}

void transpose(const float* from, i64 stride, i64 rows, i64 columns, float* to, i64 to_stride) {
  for (i64 row = 0; row < rows; row += kLanes) {
    i64 column = 0;
    for (; row + kLanes <= rows && column + kLanes <= columns; column += kLanes) {
      transpose_square(from + row * stride + column, stride, to + column * to_stride + row,
                       to_stride);
    }
    for (; column < columns; ++column) {
      for (i64 i = row; i < min(row + kLanes, rows); ++i) {
        to[column * to_stride + i] = from[i * stride + column];
      }
    }
  }
}

// A small matmul. The lhs is read a value at a time, so it may have any strides.
struct Product {
  const float* lhs;
  i64 row_stride, depth_stride;
  const float* rhs;
  i64 rhs_stride, depth;
};

template <int kRows, int kColumns, class Finish>
TC_INLINE void multiply_tile(const Product& p, i64 row, i64 column, Finish finish) {
  f32v sums[kRows][kColumns] = {};
  const float *lhs = p.lhs + row * p.row_stride, *rhs = p.rhs + column;
  for (i64 k = 0; k < p.depth; ++k, lhs += p.depth_stride, rhs += p.rhs_stride) {
    f32v b[kColumns];
    TC_UNROLL
    for (int j = 0; j < kColumns; ++j) b[j] = load<f32v>(rhs + j * kLanes);
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const f32v a = splat<f32v>(load<float>(lhs + i * p.row_stride));
      TC_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[i][j] = fma(a, b[j], sums[i][j]);
    }
  }
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    TC_UNROLL
    for (int j = 0; j < kColumns; ++j) finish(row + i, column + j * kLanes, sums[i][j]);
  }
}

template <int kColumns, class Finish>
TC_INLINE void multiply_columns(const Product& p, i64 rows, i64 column, Finish finish) {
  i64 row = 0;
  for (; row + 6 <= rows; row += 6) multiply_tile<6, kColumns>(p, row, column, finish);
  if ((rows - row) & 4) multiply_tile<4, kColumns>(p, row, column, finish), row += 4;
  if ((rows - row) & 2) multiply_tile<2, kColumns>(p, row, column, finish), row += 2;
  if (row < rows) multiply_tile<1, kColumns>(p, row, column, finish);
}

// Calls `finish(row, column, sums)` for each vector of the result. The last may overhang.
template <class Finish>
TC_INLINE void multiply(const Product p, i64 rows, i64 columns, Finish finish) {
  i64 column = 0;
  for (; column + kPanel - kLanes < columns; column += kPanel) {
    multiply_columns<kVectors>(p, rows, column, finish);
  }
  if (kVectors > 2 && column + kLanes < columns) {
    multiply_columns<2>(p, rows, column, finish), column += 2 * kLanes;
  }
  if (column < columns) multiply_columns<1>(p, rows, column, finish);
}

// e^x for x <= 0. What would be subnormal is zero, which spares the products a slow path.
TC_INLINE f32v weight(f32v x) {
  i32v exponent;
  const f32v fraction = reduced_expm1(x, exponent), power = power_of_two(exponent);
  return x < -87 ? f32v{} : fma(fraction, power, power);
}

// What to subtract from scores. While all are masked, -inf would make them NaN.
TC_INLINE f32v shift_for(f32v peak) { return peak == -kInf ? f32v{} : peak; }

TC_INLINE f32v masked(f32v score, f32v mask, bool is_bool) {
  if (is_bool) return mask != 0 ? score : splat<f32v>(-kInf);
  return mask == -kInf ? mask : score + mask;
}

void clear(const AttentionState& s, i64 rows) {
  for (i64 i = 0; i < rows; ++i) s.peaks[i] = -kInf, s.totals[i] = 0;
  __builtin_memset(s.sums, 0, rows * s.value_width * sizeof(float));
}

// Queries, weights and sums are transposed panels of kPanel rows, so a softmax stays in its lane.
namespace panels {

struct Extent {
  i64 rows, least, most;  // the last two count the keys that its rows see
};

TC_INLINE Extent extent_of(const AttentionState& s, const KeyBlock& block, i64 first) {
  const i64 rows = min<i64>(kPanel, s.rows - first);
  i32 least = kKeyBlock, most = 0;
  for (i64 i = first; i < first + rows; ++i) {
    least = min(least, block.visible[i]), most = max(most, block.visible[i]);
  }
  return {rows, least, most};
}

void start(const AttentionState* state, const float* queries) {
  const AttentionState s = *state;
  clear(s, (s.rows + kPanel - 1) / kPanel * kPanel);
  for (i64 first = 0; first < s.rows; first += kPanel) {
    float* panel = s.queries + first * s.width;
    const i64 rows = min<i64>(kPanel, s.rows - first);
    if (rows < kPanel) __builtin_memset(panel, 0, kPanel * s.width * sizeof(float));
    transpose(queries + first * s.width, s.width, rows, s.width, panel, kPanel);
  }
}

void update_softmax(const AttentionState& s, i64 row, float* weights, i64 count) {
  const f32v before = load<f32v>(s.peaks + row);
  f32v peak = before, other = before, total = {};
  for (i64 j = 0; j < count; j += 2) {
    peak = max(load<f32v>(weights + j * kPanel), peak);
    other = max(load<f32v>(weights + min(j + 1, count - 1) * kPanel), other);
  }
  peak = max(peak, other);
  const f32v shift = shift_for(peak), factor = weight(before - shift);
  for (i64 j = 0; j < count; ++j) {
    const f32v each = weight(load<f32v>(weights + j * kPanel) - shift);
    store(weights + j * kPanel, each);
    total += each;
  }
  store(s.peaks + row, peak);
  store(s.factors + row, factor);
  store(s.totals + row, fma(load<f32v>(s.totals + row), factor, total));
}

void weigh(const AttentionState* state, const KeyBlock* block, const float* keys, i64 stride) {
  const AttentionState s = *state;
  for (i64 first = 0; first < s.rows; first += kPanel) {
    const Extent extent = extent_of(s, *block, first);
    if (extent.most == 0) continue;
    float* const weights = s.weights + first * kKeyBlock;
    const float scale = s.scale;
    multiply(
        {keys, stride, 1, s.queries + first * s.width, kPanel, s.width}, extent.most, extent.rows,
        [=](i64 j, i64 i, f32v dot) TC_LAMBDA { store(weights + j * kPanel + i, dot * scale); });
    for (i64 i = 0; i < extent.rows; i += kLanes) {
      if (block->mask) {
        f32v mask[kKeyBlock];
        transpose(block->mask + (first + i) * kKeyBlock, kKeyBlock, kLanes, extent.most,
                  reinterpret_cast<float*>(mask), kLanes);
        const bool is_bool = block->mask_is_bool;
        for (i64 j = 0; j < extent.most; ++j) {
          float* at = weights + j * kPanel + i;
          store(at, masked(load<f32v>(at), mask[j], is_bool));
        }
      }
      const i32v visible = load<i32v>(block->visible + first + i);
      for (i64 j = extent.least; j < extent.most; ++j) {
        float* at = weights + j * kPanel + i;
        store(at, visible > i32(j) ? load<f32v>(at) : splat<f32v>(-kInf));
      }
      update_softmax(s, first + i, weights + i, extent.most);
    }
  }
}

void add_values(const AttentionState* state, const KeyBlock* block, const float* values,
                i64 stride) {
  const AttentionState s = *state;
  for (i64 first = 0; first < s.rows; first += kPanel) {
    const Extent extent = extent_of(s, *block, first);
    if (extent.most == 0) continue;
    float *const sums = s.sums + first * s.value_width, *const factors = s.factors + first;
    multiply({values, 1, stride, s.weights + first * kKeyBlock, kPanel, extent.most}, s.value_width,
             extent.rows, [=](i64 e, i64 i, f32v sum) TC_LAMBDA {
               float* at = sums + e * kPanel + i;
               store(at, fma(load<f32v>(at), load<f32v>(factors + i), sum));
             });
  }
}

void finish(const AttentionState* state, float* means) {
  const AttentionState s = *state;
  for (i64 first = 0; first < s.rows; first += kPanel) {
    float* sums = s.sums + first * s.value_width;
    const i64 rows = min<i64>(kPanel, s.rows - first);
    for (i64 i = 0; i < rows; i += kLanes) {
      const f32v total = load<f32v>(s.totals + first + i);
      for (i64 e = 0; e < s.value_width; ++e) {
        float* at = sums + e * kPanel + i;
        store(at, total == 0 ? f32v{} : load<f32v>(at) / total);
      }
    }
    transpose(sums, kPanel, s.value_width, rows, means + first * s.value_width, s.value_width);
  }
}

}  // namespace panels

// Everything is in rows, and a vector holds the scores of neighbouring keys.
namespace dots {

void start(const AttentionState* s, const float* queries) {
  clear(*s, s->rows);
  __builtin_memcpy(s->queries, queries, s->rows * s->width * sizeof(float));
}

// The query's dot products with kCount keys, each as kLanes / kCount neighbouring partial sums.
template <int kCount>
TC_INLINE f32v dot_keys(const float* query, const float* keys, i64 stride, i64 width) {
  if constexpr (kCount > 4) {
    const f32v first = dot_keys<kCount / 2>(query, keys, stride, width);
    return add_neighbours(first,
                          dot_keys<kCount / 2>(query, keys + kCount / 2 * stride, stride, width));
  } else {
    f32v sums[4] = {};
    for (i64 k = 0; k < width; k += kLanes) {
      const f32v part = load<f32v>(query + k);
      TC_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] = fma(part, load<f32v>(keys + j * stride + k), sums[j]);
    }
    return add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
  }
}

void weigh(const AttentionState* state, const KeyBlock* block, const float* keys, i64 stride) {
  const AttentionState s = *state;
  for (i64 j = 0; j < block->count; j += kLanes) {
    for (i64 row = 0; row < s.rows; ++row) {
      const i64 at = row * kKeyBlock + j;
      f32v score = dot_keys<kLanes>(s.queries + row * s.width, keys + j * stride, stride, s.width);
      score *= s.scale;
      if (block->mask) score = masked(score, load<f32v>(block->mask + at), block->mask_is_bool);
      const auto seen = lane_numbers<i32v>() + i32(j) < block->visible[row];
      store(s.weights + at, seen ? score : splat<f32v>(-kInf));
    }
  }
  for (i64 row = 0; row < s.rows; ++row) {
    float* weights = s.weights + row * kKeyBlock;
    const f32v before = splat<f32v>(s.peaks[row]);
    f32v peak = before, total = {};
    for (i64 j = 0; j < block->count; j += kLanes) peak = max(load<f32v>(weights + j), peak);
    TC_UNROLL
    for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
      peak = max(alternate<0>(peak, peak), alternate<1>(peak, peak));
    }
    const f32v shift = shift_for(peak);
    for (i64 j = 0; j < block->count; j += kLanes) {
      const f32v each = weight(load<f32v>(weights + j) - shift);
      store(weights + j, each);
      total += each;
    }
    s.peaks[row] = peak[0], s.factors[row] = weight(before - shift)[0];
    s.totals[row] = s.totals[row] * s.factors[row] + add_lanes<float>(total);
  }
}

void add_values(const AttentionState* state, const KeyBlock* block, const float* values,
                i64 stride) {
  const AttentionState s = *state;
  multiply({s.weights, kKeyBlock, 1, values, stride, block->count}, s.rows, s.value_width,
           [=](i64 row, i64 e, f32v sum) TC_LAMBDA {
             float* at = s.sums + row * s.value_width + e;
             store(at, fma(load<f32v>(at), splat<f32v>(s.factors[row]), sum));
           });
}

void finish(const AttentionState* state, float* means) {
  const AttentionState s = *state;
  for (i64 row = 0; row < s.rows; ++row) {
    const float total = s.totals[row];
    for (i64 e = row * s.value_width; e < (row + 1) * s.value_width; e += kLanes) {
      store(means + e, total == 0 ? f32v{} : load<f32v>(s.sums + e) / total);
    }
  }
}

}  // namespace dots
}  // namespace

const AttentionKernels attention_kernels = {
    {panels::start, panels::weigh, panels::add_values, panels::finish},
    {dots::start, dots::weigh, dots::add_values, dots::finish},
    kLanes};

}  // namespace tc::TC_ISA
