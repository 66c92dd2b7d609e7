// Scores every query against every row directly. A block takes 32 queries by 128 rows, through
// shared memory, and each thread four by four of the pairs.
//
// If RANKS, `out` gets ranks, and those of rows outside the mask are all ones. Otherwise it gets
// distances of DISTANCE_BITS. If COUNTS_BITS, 64 columns are loaded as one u64.
#include "knn/tiles.h"
#include "knn/top_k.h"

namespace tc::cuda {

constexpr int kEach = 4;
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

template <int kTileRows>
TC_INLINE void load_tile(Tile<kTileRows>& tile, const View& matrix, const Rows& rows,
                         const Stored& stored, const double* terms, i64 first_row, i64 first,
                         int columns) {
  fill_tile<kTileRows>(tile, rows.count, stored, first_row, columns, [&](i64 row, int at) -> u64 {
    const i64 position = rows.position(row);
    if (COUNTS_BITS) return word_of_bits(matrix, stored.format.bits, position, 64 * (first + at));
    return as_uint(
        prepared(stored_value(matrix, stored, position, first + at), terms_of(terms, row)));
  });
}

struct Tally {
  Sums sums;
  i64 differ, both;
};

// Returns false if the pair's sum left its range, and needs `rescaled_score`.
template <class M = Metric>
TC_INLINE bool find_score(double& score, const Tally& tally, RowTerms query, RowTerms row,
                          const MetricSettings& settings) {
  if constexpr (M::kCountsBits) {
    if (COUNTS_BITS) {
      score = M::final_score(M::score_of_bits(tally.differ, tally.both, settings));
      return true;
    }
  }
  const double raw = raw_score(tally.sums, query, row, settings);
  score = M::final_score(raw);
  return is_in_range(raw, settings);
}

TC_KERNEL(256, 1)
measure_pairs(Output out, Input queries, const double* query_terms, Input matrix, const i64* listed,
              Span span, const double* row_terms, const u8* mask, Parameters given) {
  __shared__ Tile<kQueries> xs;
  __shared__ Tile<kRows> ys;
  const MetricSettings settings = settings_from(given);
  const Rows rows(ROWS.is_listed ? listed : nullptr, span),
      all_queries(nullptr, {queries.sizes[0], 0, queries.sizes[0]});
  const u32 across = (u32(span.length) + kRows - 1) / kRows;
  const i64 first_query = blockIdx.x / across * kQueries, first_row = blockIdx.x % across * kRows;
  if (first_row >= rows.count) return;
  const int top = threadIdx.x / kWarp * kEach, lane = threadIdx.x % kWarp;
  // What lies past these counts is not loaded, and not measured.
  const int down = int(min(queries.sizes[0] - first_query - top, i64(kEach)));
  const int row_count = int(min(rows.count - first_row, i64(kRows)));
  const i64 length = COUNTS_BITS ? (settings.width + 63) / 64 : settings.width;

  Tally tallies[kEach][kEach] = {};
  for (i64 first = 0; first < length; first += kColumns) {
    const int columns = int(min(length - first, i64(kColumns)));
    load_tile(xs, queries, all_queries, QUERIES, query_terms, first_query, first, columns);
    load_tile(ys, matrix, rows, ROWS, row_terms, first_row, first, columns);
    __syncthreads();
#pragma unroll 1
    for (int at = 0; down > 0 && lane < row_count && at < columns; ++at) {
      u64 y[kEach];
#pragma unroll
      for (int j = 0; j < kEach; ++j) y[j] = ys[min(lane + j * kWarp, row_count - 1)][at];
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

  const auto write = [&](i64 query, i64 row, double score) {
    u8* at = out.data + (out.offset + query * out.strides[0] + row * out.strides[1]) / 8;
    if (RANKS) {
      *reinterpret_cast<u64*>(at) = mask && !mask[rows.position(row)] ? kUnranked : rank_of(score);
    } else if (DISTANCE_BITS == 64) {
      *reinterpret_cast<double*>(at) = Metric::distance(score, settings);
    } else {
      *reinterpret_cast<float*>(at) = float(Metric::distance(score, settings));
    }
  };
  u32 out_of_range = 0;
#pragma unroll
  for (int pair = 0; pair < kEach * kEach; ++pair) {
    const int i = pair / kEach, j = pair % kEach;
    if (i >= down || lane + j * kWarp >= row_count) continue;
    const i64 query = first_query + top + i, row = first_row + lane + j * kWarp;
    const RowTerms own = terms_of(query_terms, query), theirs = terms_of(row_terms, row);
    double score;
    out_of_range |= u32(!find_score(score, tallies[i][j], own, theirs, settings)) << pair;
    write(query, row, score);
  }
  // Out-of-range pairs are rescaled last, when the accumulators no longer occupy registers.
  for (; Metric::kRescales && out_of_range != 0; out_of_range &= out_of_range - 1) {
    const int pair = __ffs(out_of_range) - 1;
    const i64 query = first_query + top + pair / kEach;
    const i64 row = first_row + lane + pair % kEach * kWarp;
    const Row x = {queries, QUERIES, query, terms_of(query_terms, query)};
    const Row y = {matrix, ROWS, rows.position(row), terms_of(row_terms, row)};
    write(query, row, RowPair{x, y, settings}.score());
  }
}

}  // namespace tc::cuda
