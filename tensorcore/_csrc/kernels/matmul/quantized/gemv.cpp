// The form for a few rows. Weights are decoded in registers, and a vector runs along K, so each
// lane is scaled by its own blocks and the lanes are added at the end.
#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/rows.h"

namespace tc::TC_ISA {
namespace {

constexpr int kBatchBlocks = 256;

// What a prepared row holds for one step of the weights' reader.
template <int kVectors>
struct Step {
  i8v codes[kVectors];
  i32v start;
  f32v scales;
  f32v code_sums;  // for zero points
};

// A prepared row is its steps. For offsets there follow, for each split, the sums of its values
// over each of the weights' blocks.
struct RowLayout {
  TC_INLINE explicit RowLayout(const QuantizedProduct& product) {
    const int vectors = with_step_reader(product.weights, vectors_of);
    block_sums = whole_steps(product.k_size, vectors * kVectorBytes) * (vectors + 3) * kVectorBytes;
    bytes = block_sums + whole_steps(product.k_size, kSplit) * kSplitBlocks * sizeof(float);
  }

  i64 block_sums, bytes;
};

// The logarithm of how many values a lane has.
template <int kVectors>
constexpr int kLaneShift = 2 + kVectors / 2;

i64 prepared_bytes(const QuantizedProduct* product, i64 row_count) {
  return row_count * RowLayout(*product).bytes;
}

template <int kVectors>
void prepare_steps(const QuantizedProduct& product, const i8* codes, const float* scales,
                   i32v lane_order, u8* to) {
  const auto ordered = [&](auto x) TC_LAMBDA { return decltype(x)(permute(f32v(x), lane_order)); };
  constexpr int kStep = kVectors * kVectorBytes, kShift = kLaneShift<kVectors>;
  const QuantizedMatrix& weights = product.weights;
  auto* step = reinterpret_cast<Step<kVectors>*>(to);
  auto* block_sums = reinterpret_cast<float*>(to + RowLayout(product).block_sums);
  float lane_sums[kSplit / 4 + 2 * kLanes];
  for (i64 first = 0; first < product.k_size; first += kSplit, block_sums += kSplitBlocks) {
    const i64 end = min(first + kSplit, product.k_size);
    i64 lanes = 0;
    for (i64 k = first; k < end; k += kStep, lanes += kLanes, ++step) {
      u32v words[kVectors];
      __builtin_memcpy(words, codes + k, sizeof words);
      for (int round = 1; round < kVectors; round *= 2) {
        u32v old[kVectors];
        __builtin_memcpy(old, words, sizeof old);
        for (int v = 0; v < kVectors / 2; ++v) {
          const u32v a = old[2 * v], b = old[2 * v + 1];
          words[v] = fold_pairs(a, b, [](u32v even, u32v) TC_LAMBDA { return even; });
          words[kVectors / 2 + v] = fold_pairs(a, b, [](u32v, u32v odd) TC_LAMBDA { return odd; });
        }
      }
      i32v sums = {};
      for (int v = 0; v < kVectors; ++v) {
        sums += add_codes(i8v(words[v]));
        step->codes[v] = ordered(i8v(words[v]));
      }
      const f32v scale = Spreader(k >> kShift, product.row_block_shift - kShift)(scales);
      step->start = ordered(dot_start(weights, sums));
      step->scales = ordered(scale);
      if (weights.scaling == kZeroPoints) step->code_sums = ordered(to_float(sums));
      store(lane_sums + lanes, to_float(sums) * scale);
    }
    if (weights.scaling == kOffsets) {
      add_neighbours<f32v>(lane_sums, lanes, weights.block_shift - kShift);
      for (i64 i = 0; i < blocks_in(end - first, weights.block_shift); i += kLanes) {
        store(block_sums + i, load<f32v>(lane_sums + i));
      }
    }
  }
}

void prepare(const QuantizedProduct* product, i8* codes, float* scales, i64 row, i64, u8* rows) {
  with_step_reader(product->weights, [&](auto tag) TC_LAMBDA {
    using Reader = typename decltype(tag)::Type;
    match_weights(*product, Reader::kInterleaved, codes, scales);
    u8* to = rows + row * RowLayout(*product).bytes;
    prepare_steps<Reader::kVectors>(*product, codes, scales, Reader::lane_order(), to);
  });
}

// `kIsNarrow` says that the products of kRun vectors can be added in 16 bits.
template <bool kIsNarrow, int kRun, int kVectors>
TC_INLINE i32v lane_dots(const u8v* weights, const Step<kVectors>& step, i32v dots) {
  if constexpr (kIsNarrow) {
    for (int v = 0; v < kVectors; v += kRun) {
      i16v pairs = multiply_byte_pairs(weights[v], step.codes[v]);
      for (int i = v + 1; i < v + kRun; ++i) {
        pairs += multiply_byte_pairs(weights[i], step.codes[i]);
      }
      dots += multiply_pairs(pairs, splat<i16v>(1));
    }
  } else {
    for (int v = 0; v < kVectors; ++v) dots = dot_int8x4(weights[v], step.codes[v], dots);
  }
  return dots;
}

template <class Reader>
constexpr bool kHasUnsignedNibbles = __is_same(Reader, StepReader<UnsignedNibbles>);

// The vectors whose products are added before they are widened, if the codes allow it.
template <class Reader>
constexpr int kRunOf = kHasUnsignedNibbles<Reader> || Reader::kVectors == 1 ? Reader::kVectors : 2;

typedef float Quad __attribute__((vector_size(16)));

TC_INLINE Quad add_lanes_of_four(const f32v* vectors) {
  const auto add_interleaved = [](auto a, auto b) TC_LAMBDA {
    interleave(a, b);
    return f32v(a) + f32v(b);
  };
  const f32v first = add_interleaved(u32v(vectors[0]), u32v(vectors[1]));
  const f32v second = add_interleaved(u32v(vectors[2]), u32v(vectors[3]));
  const union {
    f32v whole;
    Quad segments[kSegments];
  } parts = {add_interleaved(u64v(first), u64v(second))};
  Quad total = parts.segments[0];
  for (int s = 1; s < kSegments; ++s) total += parts.segments[s];
  return total;
}

// Adds the sums of one split, for kRows rows.
template <class Reader, bool kIsNarrow, int kRows, bool kMayHaveZeroPoints>
void add_split(const QuantizedProduct& product, const ProductTile& tile, i64 first_row, i64 k) {
  constexpr int kVectors = Reader::kVectors, kStep = kVectors * kVectorBytes;
  // The extra vector keeps the streams' buffers in different sets of the cache.
  constexpr int kStride = kSplitBlocks + kLanes;
  const QuantizedMatrix& weights = product.weights;
  const Reader reader(weights);
  const RowLayout layout(product);
  const i64 length = min<i64>(kSplit, product.k_size - k), bytes = bytes_read(reader, length);
  const i64 step_count = whole_steps(length, kStep), step_bytes = reader.step_bytes();
  const i64 start = weights.codes.position + k * weights.codes.format->bits;
  const i64 per_stream = whole_steps(tile.columns, kStreams);
  const i64 last = tile.first_column + tile.columns - 1, rows_ahead = 1 + kPrefetchBytes / bytes;
  // Short rows have their scales decoded a batch at a time, to spread the cost of the call.
  const i64 row_blocks = whole_steps(blocks_in(length, weights.block_shift), kLanes) * kLanes;
  const i64 batch = row_blocks <= kBatchBlocks / 4 ? kBatchBlocks / row_blocks : 1;
  const int shift = weights.block_shift - kLaneShift<kVectors>;
  const bool has_zero_points = kMayHaveZeroPoints && weights.scaling == kZeroPoints;
  const i64 offset_count = weights.scaling == kOffsets ? blocks_in(length, weights.block_shift) : 0;
  const Step<kVectors>* steps[kRows];
  const float* block_sums[kRows];
  for (int r = 0; r < kRows; ++r) {
    const u8* row = tile.rows + (first_row + r) * layout.bytes;
    steps[r] = reinterpret_cast<const Step<kVectors>*>(row) + k / kStep;
    block_sums[r] = reinterpret_cast<const float*>(row + layout.block_sums) + (k >> kShortestBlock);
  }
  alignas(64) float scales[kStreams][kStride], zeros[kStreams][kStride], supers[kStreams][kStride];
  alignas(64) u8 spare[kStreams][kSplit + 2 * kVectorBytes];

  for (i64 column = 0, in_batch = 0; column < per_stream; ++column) {
    const i64 first = tile.first_column + column;
    if (batch == 1) {
      decode_blocks(weights, {first, per_stream, last, kStreams}, k, length, rows_ahead,
                    {*scales, *zeros, *supers, kStride});
    } else if (in_batch == 0) {
      for (int s = 0; s < kStreams; ++s) {
        const RowSet rows = {first + s * per_stream, 1, last, int(min(batch, per_stream - column))};
        decode_blocks(weights, rows, k, length, batch, {scales[s], zeros[s], *supers, row_blocks});
      }
    }
    const i64 own = in_batch * row_blocks;
    if (++in_batch == batch) in_batch = 0;
    const u8* codes[kStreams];
    TC_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      const i64 position = start + min(first + s * per_stream, last) * weights.codes.stride;
      codes[s] = readable(weights.codes, position, bytes, spare[s]);
    }
    f32v sums[kRows][kStreams] = {};
    i32v lanes = Reader::lane_order();
    for (i64 i = 0, at = 0; i < step_count; ++i, at += step_bytes, lanes += kLanes) {
      const Spreader spread(i * kLanes, lanes, shift);
      TC_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        for (int line = 0; line < Reader::kLoadedBytes; line += 64) {
          __builtin_prefetch(codes[s] + at + kPrefetchBytes + line);
        }
        u8v integers[kVectors];
        reader(codes[s] + at, integers);
        const f32v scale = spread(scales[s] + own);
        TC_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Step<kVectors>& step = steps[r][i];
          const i32v first_dots = kHasUnsignedNibbles<Reader> ? i32v{} : step.start;
          f32v dots = to_float(lane_dots<kIsNarrow, kRunOf<Reader>>(integers, step, first_dots));
          if (has_zero_points) dots = fma(-spread(zeros[s] + own), step.code_sums, dots);
          sums[r][s] = fma(dots, scale * step.scales, sums[r][s]);
        }
      }
    }
    for (i64 i = 0; i < offset_count; i += kLanes) {
      for (int r = 0; r < kRows; ++r) {
        for (int s = 0; s < kStreams; ++s) {
          sums[r][s] =
              fma(load<f32v>(zeros[s] + own + i), load<f32v>(block_sums[r] + i), sums[r][s]);
        }
      }
    }
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      float* to = tile.sums + (first_row + r) * tile.stride + column;
      const Quad totals = add_lanes_of_four(sums[r]);
      for (int s = 0; s < kStreams; ++s) to[s * per_stream] += totals[s];
    }
  }
}

template <class Reader, bool kIsNarrow>
void add_rows(const QuantizedProduct& product, const ProductTile& tile) {
  // One row has so little work to a step that the test for zero points would show.
  const auto add_one = product.weights.scaling == kZeroPoints
                           ? add_split<Reader, kIsNarrow, 1, true>
                           : add_split<Reader, kIsNarrow, 1, false>;
  for (i64 row = 0; row < tile.row_count; row += 2) {
    const auto add = row + 1 < tile.row_count ? add_split<Reader, kIsNarrow, 2, true> : add_one;
    for (i64 k = 0; k < product.k_size; k += kSplit) add(product, tile, row, k);
  }
}

void multiply(const QuantizedProduct* product, const ProductTile* tile) {
  with_step_reader(product->weights, [&](auto tag) TC_LAMBDA {
    using Reader = typename decltype(tag)::Type;
    if constexpr (!kHasByteDot) {
      if (safe_vectors(product->weights) >= kRunOf<Reader>) {
        return add_rows<Reader, true>(*product, *tile);
      }
    }
    add_rows<Reader, false>(*product, *tile);
  });
}

}  // namespace

const ProductForm gemv_form = {1, kStreams, prepared_bytes, prepare, multiply};

}  // namespace tc::TC_ISA
#endif
