// The GEMV for weights whose scales are small integers under a super-scale, as in GGUF's K-quants.
// Decoding these sub-scales in a pass of their own would take a third of the time, and leave memory
// idle. Here they are unpacked in registers, and multiply the dot products as integers.
#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/streams.h"
#include "kernels/matmul/quantized/sub_scales.h"

namespace tc::TC_ISA {
namespace {

constexpr int kStep = kSpan / kSpanSteps;
constexpr int kSubScalesAhead = 256;  // the prefetch distance, in bytes

// One span of a prepared row. Taken together, its steps' `code_sums` list the sums of the row's
// values over each block of the weights, which the offsets multiply.
struct RowSpan {
  Step<4> steps[kSpanSteps];
};

// Whether dot products are summed in 16-bit lanes, eight products to a lane. Without offsets the
// sums and the row's scales are both negated, since 8 * -32 * -128 = 2^15 fits only as -2^15.
TC_INLINE bool is_narrow(const QuantizedMatrix& weights) {
  return !kHasByteDot && weights.lowest >= -32 && weights.lowest + weights.spread < 32;
}

i64 prepared_bytes(const QuantizedProduct* product, i64 row_count) {
  return row_count * whole_steps(product->k_size, kSpan) * sizeof(RowSpan);
}

void prepare(const QuantizedProduct* product, i8* codes, float* scales, i64 row, i64, u8* rows) {
  const QuantizedMatrix& weights = product->weights;
  const i32v lanes = with_step_reader<true>(weights, [&](auto tag) TC_LAMBDA {
    match_weights(*product, decltype(tag)::Type::value_order(), codes, scales);
    return decltype(tag)::Type::lane_order();
  });
  auto* span = reinterpret_cast<RowSpan*>(rows + prepared_bytes(product, row));
  for (i64 k = 0; k < product->k_size; k += kSpan, ++span) {
    f32v sums[2 * kSpanSteps] = {};
    for (int i = 0; i < kSpanSteps; ++i) {
      Step<4> step = step_at<4>(*product, codes, scales, k + i * kStep);
      sums[i] = step.code_sums * step.scales;
      if (is_narrow(weights) && weights.scaling == kScaled) {
        i16v halves = {};
        for (const i8v x : step.codes) halves += multiply_byte_pairs(splat<u8v>(1), x);
        step.start = i32v(u16v(halves) * u16(-weights.lowest)), step.scales = -step.scales;
      }
      store_step(step, lanes, span->steps[i]);
    }
    for (int i = 0; i < kSpanSteps; ++i) {
      span->steps[i].code_sums =
          weights.block_shift == kShortestBlock
              ? sums[i]
              : fold_pairs(sums[2 * i], sums[2 * i + 1], [](f32v a, f32v b) { return a + b; });
    }
  }
}

// Each lane's dot product, times its sub-scale. V has 16-bit lanes for narrow weights.
template <bool kHasOffsets, class V>
TC_INLINE i32v scaled_dots(const u8v* weights, const Step<4>& step, V sub_scales) {
  if constexpr (__is_same(V, i16v)) {
    // Partial sums may wrap, but the whole does not.
    const auto pairs = [&](int v) TC_LAMBDA {
      return u16v(multiply_byte_pairs(weights[v], step.codes[v]));
    };
    const u16v sums = (pairs(0) + pairs(1)) + (pairs(2) + pairs(3));
    return multiply_pairs(i16v(kHasOffsets ? sums : u16v(step.start) - sums), sub_scales);
  } else {
    return add_wide_dots(weights, step, step.start) * sub_scales;
  }
}

template <class Reader, class Picker, bool kHasOffsets, int kRows>
void add_split(const QuantizedProduct& product, const ProductTile& tile, i64 row, i64 k) {
  const QuantizedMatrix& weights = product.weights;
  // The walk decodes only the super-scales, as if they were the scales.
  QuantizedMatrix supers = weights;
  supers.scales = weights.super_scales, supers.zeros = weights.super_offsets;
  supers.block_shift = weights.super_shift;
  supers.super_scales.data = supers.super_offsets.data = nullptr;

  const Reader reader(weights);
  const int bits = weights.scales.format->bits, shift = weights.block_shift;
  const Picker scale_of(bits, Reader::lane_order(), shift - kShortestBlock);
  const SubScalePicker<i32v, false> offset_of(bits, lane_numbers<i32v>(), 0);
  const int offset_vectors = kHasOffsets ? whole_steps(kSpan >> shift, kLanes) : 0;
  const i64 length = min<i64>(kSplit, product.k_size - k), span_count = whole_steps(length, kSpan);
  const i64 span_bytes = (kSpan >> shift) * bits / 8;
  const int super_shift = weights.super_shift - kSpanShift;
  const RowSpan* spans[kRows];
  for (int r = 0; r < kRows; ++r) {
    const u8* prepared = tile.rows + prepared_bytes(&product, row + r);
    spans[r] = reinterpret_cast<const RowSpan*>(prepared) + k / kSpan;
  }
  constexpr int kStepBytes = Reader::kMostStepBytes, kSpanBytes = kSpanSteps * kStepBytes;
  u8 spare[kStreams][kSplitBlocks + kSubScaleBytes + kVectorBytes];

  const auto multiply = [&](const Streams& streams, f32v(*sums)[kStreams]) TC_LAMBDA {
    const u8* packed[kStreams];
    const auto point_at = [&](const StoredPlane& plane) TC_LAMBDA {
      const i64 bytes = (span_count - 1) * span_bytes + kSubScaleBytes;
      TC_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        const i64 position = plane.position + streams.rows[s] * plane.stride + (k >> shift) * bits;
        packed[s] = readable(plane, position, bytes, spare[s]);
      }
    };
    point_at(weights.scales);
    for (i64 span = 0, at = 0; span < span_count; ++span, at += span_bytes) {
      TC_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        const u8* codes = streams.codes[s] + span * kSpanBytes;
        prefetch_codes<kSpanBytes>(codes), __builtin_prefetch(packed[s] + at + kSubScalesAhead);
        f32v own[kRows] = {};
        TC_UNROLL
        for (int i = 0; i < kSpanSteps; ++i) {
          u8v integers[4];
          reader(codes + i * kStepBytes, integers);
          const auto sub_scales = scale_of(load_table(packed[s] + at), i);
          TC_UNROLL
          for (int r = 0; r < kRows; ++r) {
            const Step<4>& step = spans[r][span].steps[i];
            const f32v dots = to_float(scaled_dots<kHasOffsets>(integers, step, sub_scales));
            own[r] = i ? fma(dots, step.scales, own[r]) : dots * step.scales;
          }
        }
        const f32v super = splat<f32v>(streams.scales[s][span >> super_shift]);
        for (int r = 0; r < kRows; ++r) sums[r][s] = fma(own[r], super, sums[r][s]);
      }
    }
    if (kHasOffsets) point_at(weights.zeros);
    for (int i = 0; i < offset_vectors; ++i) {
      for (i64 span = 0, at = 0; span < span_count; ++span, at += span_bytes) {
        TC_UNROLL
        for (int s = 0; s < kStreams; ++s) {
          __builtin_prefetch(packed[s] + at + kSubScalesAhead);
          const f32v offsets = to_float(offset_of(load_table(packed[s] + at), i)) *
                               streams.zeros[s][span >> super_shift];
          for (int r = 0; r < kRows; ++r) {
            sums[r][s] = fma(offsets, spans[r][span].steps[i].code_sums, sums[r][s]);
          }
        }
      }
    }
  };
  walk_streams<Reader, kRows>(supers, tile, row, k, length, span_count * kSpanSteps, kStepBytes,
                              multiply);
}

template <class Reader, class Picker, bool kHasOffsets>
void add_rows(const QuantizedProduct& product, const ProductTile& tile) {
  for_each_split(product, tile, add_split<Reader, Picker, kHasOffsets, 1>,
                 add_split<Reader, Picker, kHasOffsets, 2>);
}

using TileKernel = void (*)(const QuantizedProduct&, const ProductTile&);

// Null if this form has no kernel for the codes. Without a byte dot product, it takes only narrow
// weights and 4-bit codebooks.
template <bool kHasOffsets>
TileKernel tile_kernel(const QuantizedMatrix& weights) {
  return with_step_reader<true>(weights, [&](auto tag) TC_LAMBDA -> TileKernel {
    using Reader = typename decltype(tag)::Type;
    if constexpr (Reader::kVectors == 4 && !__is_same(Reader, ByteSteps)) {
      if constexpr (!kHasByteDot) {
        // 6-bit codes are slow to unpack, so int8 sub-scales, as in Q6_K, get the cheaper picker.
        if constexpr (__is_same(Reader, SixBitSteps) && kSpanSteps == 2 && !kHasOffsets) {
          const bool has_bytes = weights.scales.format->bits == 8;
          if (is_narrow(weights) && has_bytes) return add_rows<Reader, SignedBytePicker, false>;
        }
        if (is_narrow(weights)) {
          return add_rows<Reader, SubScalePicker<i16v, !kHasOffsets>, kHasOffsets>;
        }
      }
      if constexpr (kHasByteDot || __is_same(Reader, NibbleSteps<NibbleTables<4>>)) {
        return add_rows<Reader, SubScalePicker<i32v, !kHasOffsets>, kHasOffsets>;
      }
    }
    return nullptr;
  });
}

// Null unless blocks have 16 or 32 values, super-blocks are whole spans, and the sub-scales are
// signed with no offsets, or unsigned like the codes and the sub-offsets.
TileKernel tile_kernel(const QuantizedMatrix& weights) {
  const auto holds = [&](const StoredPlane& plane, bool is_signed) TC_LAMBDA {
    const Format& format = *plane.format;
    return format.kind == kInteger && format.is_signed == is_signed && format.bits <= 8 &&
           format.bits == weights.scales.format->bits;
  };
  if (!weights.super_scales.data || weights.block_shift > kShortestBlock + 1 ||
      weights.super_shift < kSpanShift || weights.block_rows > 1) {
    return nullptr;
  }
  if (weights.scaling == kScaled && holds(weights.scales, true)) return tile_kernel<false>(weights);
  const bool has_sub_offsets = weights.scaling == kOffsets && weights.super_offsets.data;
  return has_sub_offsets && !weights.lowest && holds(weights.scales, false) &&
                 holds(weights.zeros, false)
             ? tile_kernel<true>(weights)
             : nullptr;
}

void multiply(const QuantizedProduct* product, const ProductTile* tile) {
  tile_kernel(product->weights)(*product, *tile);
}

}  // namespace

bool suits_super_block_form(const QuantizedMatrix& weights) { return tile_kernel(weights); }

const ProductForm super_block_form = {1, kStreams, prepared_bytes, prepare, multiply};

}  // namespace tc::TC_ISA
#endif
