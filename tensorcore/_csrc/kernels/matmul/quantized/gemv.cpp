// The form for a few rows, by weights of any scheme. Codes are decoded in registers, and scales in
// a pass before them.
#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/streams.h"

namespace tc::TC_ISA {
namespace {

// Whether 4-bit codes are read by NibbleSteps. With AVX-512 its step is 256 values long, so short
// rows would end in much padding.
constexpr bool kPairsNibbles = kSegments == 2;

// A prepared row is its steps. For offsets there follow, for each split, the sums of its values
// over each of the weights' blocks.
struct RowLayout {
  TC_INLINE explicit RowLayout(const QuantizedProduct& product) {
    block_sums = with_step_reader<kPairsNibbles>(product.weights, [&](auto tag) TC_LAMBDA {
      constexpr int kVectors = decltype(tag)::Type::kVectors;
      return whole_steps(product.k_size, kVectors * kVectorBytes) * sizeof(Step<kVectors>);
    });
    bytes = block_sums + whole_steps(product.k_size, kSplit) * kSplitBlocks * sizeof(float);
  }

  i64 block_sums, bytes;
};

i64 prepared_bytes(const QuantizedProduct* product, i64 row_count) {
  return row_count * RowLayout(*product).bytes;
}

template <int kVectors>
void prepare_steps(const QuantizedProduct& product, const i8* codes, const float* scales,
                   i32v lane_order, u8* to) {
  const QuantizedMatrix& weights = product.weights;
  auto* steps = reinterpret_cast<Step<kVectors>*>(to);
  auto* block_sums = reinterpret_cast<float*>(to + RowLayout(product).block_sums);
  float lane_sums[kSplit / 4 + 2 * kLanes];
  for (i64 first = 0; first < product.k_size; first += kSplit, block_sums += kSplitBlocks) {
    const i64 end = min(first + kSplit, product.k_size);
    i64 lanes = 0;
    for (i64 k = first; k < end; k += kVectors * kVectorBytes, lanes += kLanes) {
      const Step<kVectors> step = step_at<kVectors>(product, codes, scales, k);
      store_step(step, lane_order, *steps++);
      store(lane_sums + lanes, step.code_sums * step.scales);
    }
    if (weights.scaling == kOffsets) {
      add_neighbours<f32v>(lane_sums, lanes, weights.block_shift - kLaneShift<kVectors>);
      for (i64 i = 0; i < blocks_in(end - first, weights.block_shift); i += kLanes) {
        store(block_sums + i, load<f32v>(lane_sums + i));
      }
    }
  }
}

void prepare(const QuantizedProduct* product, i8* codes, float* scales, i64 row, i64, u8* rows) {
  with_step_reader<kPairsNibbles>(product->weights, [&](auto tag) TC_LAMBDA {
    using Reader = typename decltype(tag)::Type;
    match_weights(*product, Reader::value_order(), codes, scales);
    u8* to = rows + row * RowLayout(*product).bytes;
    prepare_steps<Reader::kVectors>(*product, codes, scales, Reader::lane_order(), to);
  });
}

// The products of kRun vectors are added in 16 bits; with 0, none are.
template <int kRun, int kVectors>
TC_INLINE i32v lane_dots(const u8v* weights, const Step<kVectors>& step, i32v dots) {
  if constexpr (kRun > 0) {
    for (int v = 0; v < kVectors; v += kRun) {
      i16v pairs = multiply_byte_pairs(weights[v], step.codes[v]);
      for (int i = v + 1; i < v + kRun; ++i) {
        pairs += multiply_byte_pairs(weights[i], step.codes[i]);
      }
      dots += multiply_pairs(pairs, splat<i16v>(1));
    }
    return dots;
  }
  return add_wide_dots(weights, step, dots);
}

// Adds the sums of one split, for kRows rows.
template <class Reader, int kRun, int kRows, bool kMayHaveZeroPoints>
void add_split(const QuantizedProduct& product, const ProductTile& tile, i64 first_row, i64 k) {
  constexpr int kVectors = Reader::kVectors;
  constexpr bool kStartsAtZero = __is_same(Reader, NibbleSteps<UnsignedNibbles>);
  const QuantizedMatrix& weights = product.weights;
  const Reader reader(weights);
  const RowLayout layout(product);
  const i64 length = min<i64>(kSplit, product.k_size - k), step_bytes = reader.step_bytes();
  const i64 step_count = whole_steps(length, kVectors * kVectorBytes);
  const int shift = weights.block_shift - kLaneShift<kVectors>;
  const bool has_zero_points = kMayHaveZeroPoints && weights.scaling == kZeroPoints;
  const i64 offset_count = weights.scaling == kOffsets ? blocks_in(length, weights.block_shift) : 0;
  const Step<kVectors>* steps[kRows];
  const float* block_sums[kRows];
  for (int r = 0; r < kRows; ++r) {
    const u8* row = tile.rows + (first_row + r) * layout.bytes;
    steps[r] = reinterpret_cast<const Step<kVectors>*>(row) + k / (kVectors * kVectorBytes);
    block_sums[r] = reinterpret_cast<const float*>(row + layout.block_sums) + (k >> kShortestBlock);
  }

  const auto multiply = [&](const Streams& streams, f32v(*sums)[kStreams]) TC_LAMBDA {
    i32v lanes = Reader::lane_order();
    for (i64 i = 0, at = 0; i < step_count; ++i, at += step_bytes, lanes += kLanes) {
      const Spreader spread(i * kLanes, lanes, shift);
      TC_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        prefetch_codes<Reader::kMostStepBytes>(streams.codes[s] + at);
        u8v integers[kVectors];
        reader(streams.codes[s] + at, integers);
        const f32v scale = spread(streams.scales[s]);
        TC_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Step<kVectors>& step = steps[r][i];
          f32v dots =
              to_float(lane_dots<kRun>(integers, step, kStartsAtZero ? i32v{} : step.start));
          if (has_zero_points) dots = fma(-spread(streams.zeros[s]), step.code_sums, dots);
          sums[r][s] = fma(dots, scale * step.scales, sums[r][s]);
        }
      }
    }
    for (i64 i = 0; i < offset_count; i += kLanes) {
      for (int r = 0; r < kRows; ++r) {
        const f32v row_sums = load<f32v>(block_sums[r] + i);
        for (int s = 0; s < kStreams; ++s) {
          sums[r][s] = fma(load<f32v>(streams.zeros[s] + i), row_sums, sums[r][s]);
        }
      }
    }
  };
  walk_streams<Reader, kRows>(weights, tile, first_row, k, length, step_count, step_bytes,
                              multiply);
}

template <class Reader, int kRun>
void add_rows(const QuantizedProduct& product, const ProductTile& tile) {
  // One row has so little work to a step that the test for zero points would show.
  const auto add_one = product.weights.scaling == kZeroPoints ? add_split<Reader, kRun, 1, true>
                                                              : add_split<Reader, kRun, 1, false>;
  for_each_split(product, tile, add_one, add_split<Reader, kRun, 2, true>);
}

void multiply(const QuantizedProduct* product, const ProductTile* tile) {
  with_step_reader<kPairsNibbles>(product->weights, [&](auto tag) TC_LAMBDA {
    using Reader = typename decltype(tag)::Type;
    if constexpr (kHasByteDot) {
      add_rows<Reader, 0>(*product, *tile);
    } else if constexpr (Reader::kSafeVectors > 0) {
      add_rows<Reader, Reader::kSafeVectors>(*product, *tile);
    } else if (safe_vectors(product->weights) >= Reader::kVectors) {
      add_rows<Reader, Reader::kVectors>(*product, *tile);
    } else {
      add_rows<Reader, 0>(*product, *tile);
    }
  });
}

}  // namespace

const ProductForm gemv_form = {1, kStreams, prepared_bytes, prepare, multiply};

}  // namespace tc::TC_ISA
#endif
