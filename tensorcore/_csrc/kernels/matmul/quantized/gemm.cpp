// The form for many rows. Weights of any scheme are decoded into a panel of bytes, in which a
// vector holds one K-group of each of its columns. So one kernel serves them all, and adds no
// lanes.
#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/rows.h"

namespace tc::TC_ISA {
namespace {

// The kernel's tile has an int32 and a float32 accumulator for each of kRows x kWidth vectors.
constexpr int kRows = 4, kWidth = kRegisters == 32 ? 3 : 2, kColumns = kWidth * kLanes;
constexpr int kSpanGroups = kSpan >> kShortestBlock;
// A panel's length along K, at which it stays in the first-level cache.
constexpr int kDepth = 2 * kSpan, kPanelBlocks = kDepth >> kShortestBlock;

// One span of a prepared row. Those of all rows are together, and then come the next spans.
struct RowSpan {
  i8 codes[kSpan];
  i32 starts[kSpanGroups];
  float scales[kSpanGroups];
  float code_sums[kSpanGroups];
};

struct Panel {
  // Without a byte dot product, wide codes are split into nibbles: all low ones, then all high.
  u8v codes[(kHasByteDot ? 1 : 2) * kDepth / 4][kWidth];
  f32v scales[kPanelBlocks][kWidth];
  f32v zeros[kPanelBlocks][kWidth];
};

TC_INLINE int group_shift_of(const QuantizedProduct& product) {
  return min(min(product.weights.block_shift, product.row_block_shift), kSpanShift);
}

// Whether a row's scale is applied once, to a span's sum.
TC_INLINE bool scales_spans(const QuantizedProduct& product) {
  return product.row_block_shift >= kSpanShift && product.weights.scaling != kZeroPoints;
}

TC_INLINE i64 padded(i64 row_count) { return whole_steps(row_count, kRows) * kRows; }

// `match_weights` moves codes within stretches of 16.
TC_INLINE i64 padded_k(const QuantizedProduct& product) { return (product.k_size + 15) & -16; }

i64 prepared_bytes(const QuantizedProduct* product, i64 row_count) {
  return whole_steps(product->k_size, kSpan) * padded(row_count) * sizeof(RowSpan);
}

void prepare(const QuantizedProduct* product, i8* codes, float* scales, i64 row, i64 row_count,
             u8* rows) {
  const QuantizedMatrix& weights = product->weights;
  const int vectors =
      with_reader(weights, [](auto tag) TC_LAMBDA { return decltype(tag)::Type::kVectors; });
  match_weights(*product, alternating_order(vectors), codes, scales);
  const int group_shift = group_shift_of(*product), groups = kSpan >> group_shift;
  const bool scales_sums = weights.scaling == kOffsets && !scales_spans(*product);
  RowSpan* span = reinterpret_cast<RowSpan*>(rows) + row;
  i32 sums[kSplit / 4 + 2 * kLanes];
  float group_scales[kSplitBlocks + kSpanGroups];
  for (i64 first = 0; first < product->k_size; first += kSplit) {
    const i64 length = min<i64>(kSplit, padded_k(*product) - first);
    for (i64 k = 0; k < length; k += kVectorBytes) {
      store(sums + k / 4, add_codes(load<i8v>(codes + first + k)));
    }
    add_neighbours<i32v>(sums, length / 4, group_shift - 2);
    const i64 group_count = blocks_in(length, group_shift);
    for (i64 i = 0; i < group_count; i += kLanes) {
      const Spreader spread((first >> group_shift) + i, product->row_block_shift - group_shift);
      store(group_scales + i, spread(scales));
    }
    store(group_scales + group_count, f32v{});
    for (i64 k = 0, group = 0; k < length; k += kSpan, group += groups, span += padded(row_count)) {
      __builtin_memcpy(span->codes, codes + first + k, kSpan);
      for (int i = 0; i < min<i64>(groups, group_count - group); i += kLanes) {
        const i32v sum = load<i32v>(sums + group + i);
        const f32v scale = load<f32v>(group_scales + group + i);
        store(span->starts + i, dot_start(weights, sum));
        store(span->scales + i, scale);
        store(span->code_sums + i, scales_sums ? to_float(sum) * scale : to_float(sum));
      }
      if (row == row_count - 1) {
        for (i64 i = 1; row + i < padded(row_count); ++i) span[i] = {};
      }
    }
  }
}

// Fills vector v of a panel's codes, from `rows` whose bytes are `stride` apart. What it
// decodes after the last value meets zeros in the rows.
template <class Reader>
TC_INLINE void pack_vector(const Reader& reader, const u8* rows, i64 stride, i64 length, int v,
                           Panel& panel) {
  constexpr int kVectors = Reader::kVectors;
  for (i64 group = 0; 4 * group < length; rows += kSegments * reader.segment_bytes()) {
    // Each row's cache line is used up at once, since those of all rows may share a set.
    u32v words[kSegments][4];
    TC_UNROLL
    for (int i = 0; i < 4; ++i) {
      TC_UNROLL
      for (int s = 0; s < kSegments; ++s) {
        const u8* from = rows + i * stride + s * reader.segment_bytes();
        words[s][i] = u32v(reader.from_segments(load_segments(from, 4 * stride)));
      }
    }
    TC_UNROLL
    for (int s = 0; s < kSegments; ++s) {
      transpose_segments(words[s]);
      TC_UNROLL
      for (int i = 0; i < 4; ++i) {
        u8v integers[kVectors];
        reader.expand(u8v(words[s][i]), integers);
        for (const u8v& x : integers) panel.codes[group++][v] = x;
      }
    }
  }
}

template <class Reader>
void pack_codes(const QuantizedMatrix& weights, const RowSet& columns, i64 k, i64 length,
                Panel& panel) {
  constexpr int kSpareStride = kDepth + kVectorBytes;
  const Reader reader(weights, true);
  const StoredPlane& plane = weights.codes;
  const i64 bytes = bytes_read(reader, length);
  const i64 start = plane.position + k * plane.format->bits;
  alignas(64) u8 spare[kLanes][kSpareStride];
  for (int v = 0; v < kWidth; ++v) {
    const i64 first = start + columns[v * kLanes] * plane.stride;
    const bool in_place = columns.first + (v + 1) * kLanes - 1 <= columns.last && first % 8 == 0 &&
                          lie_in_place(plane, first, plane.stride, kLanes, bytes);
    for (int lane = 0; lane < kLanes && !in_place; ++lane) {
      copy_bits(plane, start + columns[v * kLanes + lane] * plane.stride, bytes, spare[lane]);
    }
    pack_vector(reader, in_place ? plane.data + first / 8 : *spare,
                in_place ? plane.stride / 8 : kSpareStride, length, v, panel);
  }
}

void transpose_blocks(const float (*from)[kPanelBlocks], i64 blocks, f32v (*to)[kWidth]) {
  for (i64 block = 0; block < blocks; block += 4) {
    for (int v = 0; v < kWidth; ++v) {
      u32v words[4];
      for (int i = 0; i < 4; ++i) {
        const u8* row = reinterpret_cast<const u8*>(from[v * kLanes + i] + block);
        words[i] = u32v(load_segments(row, 4 * sizeof *from));
      }
      transpose_segments(words);
      for (int i = 0; i < 4; ++i) to[block + i][v] = f32v(words[i]);
    }
  }
}

void pack_blocks(const QuantizedMatrix& weights, const RowSet& columns, i64 k, i64 length,
                 i64 rows_ahead, Panel& panel) {
  alignas(64) float scales[kColumns][kPanelBlocks], zeros[kColumns][kPanelBlocks],
      supers[kColumns][kPanelBlocks];
  const i64 blocks = blocks_in(length, weights.block_shift);
  decode_blocks(weights, columns, k, length, rows_ahead, {*scales, *zeros, *supers, kPanelBlocks});
  transpose_blocks(scales, blocks, panel.scales);
  if (weights.zeros.data) transpose_blocks(zeros, blocks, panel.zeros);
}

void split_nibbles(Panel& panel, i64 length) {
  for (i64 group = 0; group < whole_steps(length, 32) * 8; ++group) {
    for (int v = 0; v < kWidth; ++v) {
      panel.codes[kDepth / 4 + group][v] = panel.codes[group][v] >> 4;
      panel.codes[group][v] &= 15;
    }
  }
}

// Fetches the codes of the next panel, a few cache lines for each group that is multiplied.
class Prefetcher {
 public:
  TC_INLINE Prefetcher(const StoredPlane& codes, i64 column, i64 k, i64 calls)
      : row_(codes.data + ((codes.position + column * codes.stride + k * codes.format->bits) >> 3)),
        stride_(codes.stride >> 3),
        row_bytes_(kDepth / 8 * codes.format->bits),
        left_(kColumns),
        per_call_(whole_steps(kColumns, calls)) {}

  TC_INLINE void operator()() {
    for (i64 i = 0; i < per_call_ && left_; ++i, --left_, row_ += stride_) {
      for (i64 at = 0; at < row_bytes_; at += 64) __builtin_prefetch(row_ + at, 0, 2);
    }
  }

 private:
  const u8* row_;
  i64 stride_, row_bytes_, left_, per_call_;
};

template <class Visit>
TC_INLINE void for_each_vector(Visit visit) {
  TC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TC_UNROLL
    for (int v = 0; v < kWidth; ++v) visit(r, v);
  }
}

// Adds kRun K-groups, from value k of the rows' spans. Without a byte dot product they are first
// added in 16 bits, and then multiplied by `weight`.
template <int kRun>
TC_INLINE void add_run(const u8v (*codes)[kWidth], const RowSpan* rows, i64 k, i16 weight,
                       i32v (*dots)[kWidth]) {
  i16v pairs[kRows][kWidth];
  TC_UNROLL
  for (int i = 0; i < kRun; ++i) {
    for_each_vector([&](int r, int v) TC_LAMBDA {
      const i8v x = i8v(splat<i32v>(load<i32>(rows[r].codes + k + 4 * i)));
      if constexpr (kHasByteDot) {
        dots[r][v] = pinned(dot_int8x4(codes[i][v], x, dots[r][v]));
      } else {
        const i16v products = multiply_byte_pairs(codes[i][v], x);
        pairs[r][v] = pinned(i ? pairs[r][v] + products : products);
      }
    });
  }
  if constexpr (!kHasByteDot) {
    for_each_vector([&](int r, int v) TC_LAMBDA {
      dots[r][v] += multiply_pairs(pairs[r][v], splat<i16v>(weight));
    });
  }
}

// A panel, by all the rows.
struct PanelProduct {
  const Panel* panel;
  const RowSpan* rows;
  i64 row_count;  // padded
  i64 length;
  int group_shift, block_shift;
  Scaling scaling;
  float* sums;
  i64 stride;
  Prefetcher prefetch;
};

template <int kRun, bool kSplitsCodes, bool kScalesSpans, bool kHasZeroPoints>
void multiply_panel(const PanelProduct& given) {
  PanelProduct p = given;
  const Panel& panel = *p.panel;
  const i64 group = 1 << p.group_shift;
  for (i64 row = 0; row < p.row_count; row += kRows) {
    for (i64 first = 0; first < p.length; first += kSpan) {
      const RowSpan* rows = p.rows + first / kSpan * p.row_count + row;
      const i64 length = min<i64>(kSpan, p.length - first);
      const u8v(*codes)[kWidth] = panel.codes + first / 4;
      f32v sums[kRows][kWidth] = {};
      for (i64 g = 0, k = 0; k < length; ++g) {
        const i64 block = (first + k) >> p.block_shift, end = min(k + group, length);
        p.prefetch();
        i32v dots[kRows][kWidth];
        for_each_vector([&](int r, int v)
                            TC_LAMBDA { dots[r][v] = splat<i32v>(rows[r].starts[g]); });
        // In one loop, the two nibbles would share their loads of the rows, and spill them.
        if constexpr (kSplitsCodes) {
          for (i64 at = k; at < end; at += 4 * kRun) {
            add_run<kRun>(codes + (kDepth + at - k) / 4, rows, at, 16, dots);
          }
        }
        do {
          add_run<kRun>(codes, rows, k, 1, dots);
          codes += kRun, k += 4 * kRun;
        } while (k < end);
        for_each_vector([&](int r, int v) TC_LAMBDA {
          f32v dot = to_float(dots[r][v]), scale = panel.scales[block][v];
          if (kHasZeroPoints)
            dot = fma(-panel.zeros[block][v], splat<f32v>(rows[r].code_sums[g]), dot);
          if (!kScalesSpans) scale *= rows[r].scales[g];
          sums[r][v] = pinned(fma(dot, scale, sums[r][v]));
        });
      }
      for (i64 g = 0, k = 0; k < length && p.scaling == kOffsets; ++g, k += group) {
        const f32v* offsets = panel.zeros[(first + k) >> p.block_shift];
        for_each_vector([&](int r, int v) TC_LAMBDA {
          sums[r][v] = fma(offsets[v], splat<f32v>(rows[r].code_sums[g]), sums[r][v]);
        });
      }
      for_each_vector([&](int r, int v) TC_LAMBDA {
        float* to = p.sums + (row + r) * p.stride + v * kLanes;
        const f32v old = load<f32v>(to);
        store(to,
              kScalesSpans ? fma(sums[r][v], splat<f32v>(*rows[r].scales), old) : sums[r][v] + old);
      });
    }
  }
}

TC_INLINE bool splits_codes(const QuantizedMatrix& weights) {
  return !kHasByteDot && safe_vectors(weights) < 2;
}

using PanelKernel = void (*)(const PanelProduct&);

template <int kRun, bool kSplitsCodes>
PanelKernel with_scaling(const QuantizedProduct& product) {
  if (product.weights.scaling == kZeroPoints)
    return multiply_panel<kRun, kSplitsCodes, false, true>;
  return scales_spans(product) ? multiply_panel<kRun, kSplitsCodes, true, false>
                               : multiply_panel<kRun, kSplitsCodes, false, false>;
}

// The longest run that fits in a group, and that cannot overflow.
PanelKernel panel_kernel(const QuantizedProduct& product) {
  const bool is_long = group_shift_of(product) > kShortestBlock;
  if constexpr (!kHasByteDot) {
    const int safe = safe_vectors(product.weights);
    if (splits_codes(product.weights)) {
      return is_long ? with_scaling<8, true>(product) : with_scaling<4, true>(product);
    }
    if (safe < 8)
      return safe < 4 ? with_scaling<2, false>(product) : with_scaling<4, false>(product);
  }
  return is_long ? with_scaling<8, false>(product) : with_scaling<4, false>(product);
}

void multiply(const QuantizedProduct* product, const ProductTile* tile) {
  const QuantizedMatrix& weights = product->weights;
  const auto pack = with_reader(
      weights, [](auto tag) TC_LAMBDA { return &pack_codes<typename decltype(tag)::Type>; });
  const PanelKernel kernel = panel_kernel(*product);
  const int group_shift = group_shift_of(*product);
  const i64 row_count = padded(tile->row_count), end = tile->first_column + tile->columns;
  Panel panel;
  for (i64 k = 0; k < product->k_size; k += kDepth) {
    const i64 length = min<i64>(kDepth, padded_k(*product) - k);
    const RowSpan* rows = reinterpret_cast<const RowSpan*>(tile->rows) + k / kSpan * row_count;
    for (i64 column = tile->first_column; column < end; column += kColumns) {
      const RowSet columns = {column, 1, end - 1, kColumns};
      pack(weights, columns, k, length, panel);
      pack_blocks(weights, columns, k, length, tile->columns, panel);
      if (splits_codes(weights)) split_nibbles(panel, length);

      // After this tile's last panel, a thread usually takes the tile beside it.
      i64 next_column = column + kColumns, next_k = k;
      if (next_column >= end) next_column = tile->first_column, next_k = k + kDepth;
      if (next_k >= product->k_size) next_column = end, next_k = 0;
      const i64 groups = row_count / kRows * blocks_in(length, group_shift);
      kernel({&panel, rows, row_count, length, group_shift, weights.block_shift, weights.scaling,
              tile->sums + column - tile->first_column, tile->stride,
              Prefetcher(weights.codes, next_column, next_k, groups)});
    }
  }
}

}  // namespace

const ProductForm gemm_form = {kRows, kColumns, prepared_bytes, prepare, multiply};

}  // namespace tc::TC_ISA
#endif
