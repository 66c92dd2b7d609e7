// Measures every query against every row directly. A block takes 32 queries by 128 rows, through
// shared memory, and each thread four by four of the pairs.
//
// If RANKS, `out` gets ranks, and those of rows outside the mask are all ones. Otherwise it gets
// distances of DISTANCE_BITS. If COUNTS_BITS, 64 columns go as one word.
#include "knn/distances.h"
#include "knn/top_k.h"

namespace tc::cuda {

constexpr int kThreads = 256, kEach = 4, kDepth = 16;
constexpr int kQueries = kThreads / kWarp * kEach, kRows = kWarp * kEach;

TC_INLINE u64 word_of_bits(const View& rows, int bits, i64 row, i64 first) {
  const i64 bit = rows.offset + row * rows.strides[0] + first * rows.strides[1];
  const int count = int(min(rows.sizes[1] - first, i64(64)));
  if (bits == 1 && rows.strides[1] == 1 && count == 64 && bit % 8 == 0) {
    return load_code(rows.data, bit, 64);
  }
  u64 word = 0;
  for (int i = 0; i < count; ++i) {
    word |= u64(load_code(rows.data, bit + i * rows.strides[1], bits) != 0) << i;
  }
  return word;
}

// The odd column keeps the lines in different banks.
template <int kLines>
using Tile = u64[kLines][kDepth + 1];

template <int kLines>
TC_INLINE void load_tile(Tile<kLines>& tile, const View& rows, const Stored& stored,
                         const double* terms, i64 first_row, i64 first, int depth) {
  const int at = threadIdx.x % kDepth;
#pragma unroll
  for (int turn = 0; turn < kLines * kDepth / kThreads; ++turn) {
    const int line = (turn * kThreads + threadIdx.x) / kDepth;
    const i64 row = first_row + line;
    if (at >= depth || row >= rows.sizes[0]) continue;
    tile[line][at] =
        COUNTS_BITS
            ? word_of_bits(rows, stored.format.bits, row, 64 * (first + at))
            : as_uint(prepared(stored_value(rows, stored, row, first + at), terms_of(terms, row)));
  }
}

struct Tally {
  Sums sums;
  i64 differ, both;
};

// Returns false if the pair must be measured again, at another scale.
template <class M = Metric>
TC_INLINE bool find_key(double& key, const Tally& tally, RowTerms query, RowTerms row,
                        const MetricSettings& settings) {
  if constexpr (M::kCountsBits) {
    if (COUNTS_BITS) {
      key = M::final_key(M::key_of_bits(tally.differ, tally.both, settings));
      return true;
    }
  }
  const double raw = raw_key(tally.sums, query, row, settings);
  key = M::final_key(raw);
  return is_in_range(raw, settings);
}

TC_KERNEL(256, 1)
measure_pairs(Output out, Input queries, const double* query_terms, Input rows,
              const double* row_terms, const u8* mask, Parameters given) {
  __shared__ Tile<kQueries> xs;
  __shared__ Tile<kRows> ys;
  const MetricSettings settings = settings_from(given);
  const i64 across = (rows.sizes[0] + kRows - 1) / kRows;
  const i64 first_query = blockIdx.x / across * kQueries, first_row = blockIdx.x % across * kRows;
  const int top = threadIdx.x / kWarp * kEach, lane = threadIdx.x % kWarp;
  // What lies past these counts is not loaded, and not measured.
  const int down = int(min(queries.sizes[0] - first_query - top, i64(kEach)));
  const int lines = int(min(rows.sizes[0] - first_row, i64(kRows)));
  const i64 length = COUNTS_BITS ? (settings.width + 63) / 64 : settings.width;

  Tally tallies[kEach][kEach] = {};
  for (i64 first = 0; first < length; first += kDepth) {
    const int depth = int(min(length - first, i64(kDepth)));
    load_tile(xs, queries, QUERIES, query_terms, first_query, first, depth);
    load_tile(ys, rows, ROWS, row_terms, first_row, first, depth);
    __syncthreads();
#pragma unroll 1
    for (int at = 0; down > 0 && lane < lines && at < depth; ++at) {
      u64 y[kEach];
#pragma unroll
      for (int j = 0; j < kEach; ++j) y[j] = ys[min(lane + j * kWarp, lines - 1)][at];
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (i >= down) continue;
        const u64 x = xs[top + i][at];
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          Tally& tally = tallies[i][j];
          if (COUNTS_BITS) {
            tally.differ += __popcll(x ^ y[j]), tally.both += __popcll(x & y[j]);
          } else {
            Metric::add(as_float(x), as_float(y[j]), tally.sums.values, settings);
          }
        }
      }
    }
    __syncthreads();
  }

  const auto write = [&](i64 query, i64 row, double key) {
    u8* at = out.data + (out.offset + query * out.strides[0] + row * out.strides[1]) / 8;
    if (RANKS) {
      *reinterpret_cast<u64*>(at) = mask && !mask[row] ? kUnranked : rank_of(key);
    } else if (DISTANCE_BITS == 64) {
      *reinterpret_cast<double*>(at) = Metric::distance(key, settings);
    } else {
      *reinterpret_cast<float*>(at) = float(Metric::distance(key, settings));
    }
  };
  u32 out_of_range = 0;
#pragma unroll
  for (int pair = 0; pair < kEach * kEach; ++pair) {
    const int i = pair / kEach, j = pair % kEach;
    if (i >= down || lane + j * kWarp >= lines) continue;
    const i64 query = first_query + top + i, row = first_row + lane + j * kWarp;
    const RowTerms own = terms_of(query_terms, query), theirs = terms_of(row_terms, row);
    double key;
    out_of_range |= u32(!find_key(key, tallies[i][j], own, theirs, settings)) << pair;
    write(query, row, key);
  }
  // These come last, when the tallies have left the registers.
  for (; Metric::kRescales && out_of_range != 0; out_of_range &= out_of_range - 1) {
    const int pair = __ffs(out_of_range) - 1;
    const i64 query = first_query + top + pair / kEach;
    const i64 row = first_row + lane + pair % kEach * kWarp;
    const Row x = {queries, QUERIES, query, terms_of(query_terms, query)};
    write(query, row, RowPair{x, {rows, ROWS, row, terms_of(row_terms, row)}, settings}.key());
  }
}

}  // namespace tc::cuda
