// What the GEMV kernels share: the steps of a prepared row, and the walk over the weights. A vector
// runs along K, so each lane is scaled by its own blocks and the lanes are added at the end.
#pragma once

#include "kernels/matmul/quantized/rows.h"
#include "kernels/matmul/quantized/steps.h"

namespace tc::TC_ISA {

// The rows of weights that a GEMV reads at once. A core reads several streams faster than one, and
// they share the loads of the other operand.
constexpr int kStreams = 4, kPrefetchBytes = 1024;

// What a prepared row holds for one step of the weights' reader.
template <int kVectors>
struct Step {
  i8v codes[kVectors];
  i32v start;  // see `dot_start`
  f32v scales;
  f32v code_sums;                              // of each lane
  i8v nibbles[kHasByteDot ? 0 : kVectors][2];  // a code is the first, plus 16 times the second
};

// Adds each lane's products, for weights that may span a whole byte. Without a byte dot product a
// pair of them would saturate, so the row is taken a nibble at a time.
template <int kVectors>
TC_INLINE i32v add_wide_dots(const u8v* weights, const Step<kVectors>& step, i32v dots) {
  if constexpr (kHasByteDot) {
    TC_UNROLL
    for (int v = 0; v < kVectors; ++v) dots = dot_int8x4(weights[v], step.codes[v], dots);
  } else {
    TC_UNROLL
    for (int high = 0; high < 2; ++high) {
      i16v pairs = {};
      TC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        pairs += multiply_byte_pairs(weights[v], step.nibbles[v][high]);
      }
      dots += multiply_pairs(pairs, splat<i16v>(high ? 16 : 1));
    }
  }
  return dots;
}

// The logarithm of how many values a lane has.
template <int kVectors>
constexpr int kLaneShift = 2 + kVectors / 2;

// The step from value k of a row that has been through `match_weights`.
template <int kVectors>
TC_INLINE Step<kVectors> step_at(const QuantizedProduct& product, const i8* codes,
                                 const float* scales, i64 k) {
  constexpr int kShift = kLaneShift<kVectors>;
  u32v words[kVectors];  // de-interleaved, so that a lane's consecutive words are one to a vector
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
  Step<kVectors> step;
  i32v sums = {};
  for (int v = 0; v < kVectors; ++v) {
    step.codes[v] = i8v(words[v]);
    sums += add_codes(step.codes[v]);
  }
  step.start = dot_start(product.weights, sums);
  step.scales = Spreader(k >> kShift, product.row_block_shift - kShift)(scales);
  step.code_sums = to_float(sums);
  return step;
}

// Stores a step in the reader's order of lanes.
template <int kVectors>
TC_INLINE void store_step(const Step<kVectors>& step, i32v order, Step<kVectors>& to) {
  const auto ordered = [&](auto x) TC_LAMBDA { return decltype(x)(permute(f32v(x), order)); };
  for (int v = 0; v < kVectors; ++v) {
    const i8v codes = to.codes[v] = ordered(step.codes[v]);
    if constexpr (!kHasByteDot) to.nibbles[v][0] = codes & 15, to.nibbles[v][1] = codes >> 4;
  }
  to.start = ordered(step.start), to.scales = ordered(step.scales);
  to.code_sums = ordered(step.code_sums);
}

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

// One split of the row that each stream has reached.
struct Streams {
  i64 rows[kStreams];
  const u8* codes[kStreams];
  const float* scales[kStreams];
  const float* zeros[kStreams];  // zero points or offsets
};

// Adds one split of kRows rows by the tile's weights. `multiply(streams, sums)` forms the sums of
// each row by each stream, for which it may read the codes of `steps` steps.
template <class Reader, int kRows, class Multiply>
TC_INLINE void walk_streams(const QuantizedMatrix& weights, const ProductTile& tile, i64 first_row,
                            i64 k, i64 length, i64 steps, int step_bytes, Multiply multiply) {
  // The extra vector keeps the streams' buffers in different sets of the cache.
  constexpr int kStride = kSplitBlocks + kLanes, kBatchBlocks = 256;
  const i64 bytes = (steps - 1) * step_bytes + Reader::kLoadedBytes;
  const i64 start = weights.codes.position + k * weights.codes.format->bits;
  const i64 per_stream = whole_steps(tile.columns, kStreams);
  const i64 last = tile.first_column + tile.columns - 1, rows_ahead = 1 + kPrefetchBytes / bytes;
  // Short rows have their scales decoded a batch at a time, to spread the cost of the call.
  const i64 row_blocks = whole_steps(blocks_in(length, weights.block_shift), kLanes) * kLanes;
  const i64 batch = row_blocks <= kBatchBlocks / 4 ? kBatchBlocks / row_blocks : 1;
  alignas(64) float scales[kStreams][kStride], zeros[kStreams][kStride], supers[kStreams][kStride];
  alignas(64) u8 spare[kStreams][kSplit + 4 * kVectorBytes];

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
    Streams streams;
    TC_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      streams.rows[s] = min(first + s * per_stream, last);
      const i64 position = start + streams.rows[s] * weights.codes.stride;
      streams.codes[s] = readable(weights.codes, position, bytes, spare[s], kEarlyBytes);
      streams.scales[s] = scales[s] + own, streams.zeros[s] = zeros[s] + own;
    }
    f32v sums[kRows][kStreams] = {};
    multiply(streams, sums);
    TC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      float* to = tile.sums + (first_row + r) * tile.stride + column;
      const Quad totals = add_lanes_of_four(sums[r]);
      for (int s = 0; s < kStreams; ++s) to[s * per_stream] += totals[s];
    }
  }
}

// Adds the split that starts at `k`, for one or two rows from `row`.
using SplitKernel = void (*)(const QuantizedProduct&, const ProductTile&, i64 row, i64 k);

TC_INLINE void for_each_split(const QuantizedProduct& product, const ProductTile& tile,
                              SplitKernel add_one_row, SplitKernel add_two_rows) {
  for (i64 row = 0; row < tile.row_count; row += 2) {
    const SplitKernel add = row + 1 < tile.row_count ? add_two_rows : add_one_row;
    for (i64 k = 0; k < product.k_size; k += kSplit) add(product, tile, row, k);
  }
}

template <int kBytes>
TC_INLINE void prefetch_codes(const u8* from) {
  TC_UNROLL
  for (int line = 0; line < kBytes; line += 64) __builtin_prefetch(from + kPrefetchBytes + line);
}

}  // namespace tc::TC_ISA
