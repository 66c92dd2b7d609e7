// Bounds each pair's score from the matmul of query directions by row directions. A row that its
// bound does not prune is scored exactly at once, and offered to the query's top-k buffer.
#include "knn/top_k.h"
#include "knn/prefilter.h"

namespace tc::cuda {

constexpr int kAhead = 8;

TC_KERNEL(256, 2)
prune_and_rerank(u64* ranks, u64* indices, i32 k, i64 splits, const float* products, i64 stride,
                 Input queries, const double* query_terms, const double* query_lengths,
                 const double* offsets, Input matrix, const i64* listed, Span span,
                 const double* row_terms, const double* lengths, const u8* mask, const i64* ids,
                 i64 first_id, Parameters given) {
  const Rows rows(ROWS.is_listed ? listed : nullptr, span);
  if (thread_number() / kWarp >= queries.sizes[0] * splits || rows.count <= 0) return;
  const MetricSettings settings = settings_from(given);
  const Share share = share_of(queries.sizes[0], splits, rows.count);
  const Bound bound(query_lengths[share.query], offsets[share.query], settings.width);
  const Row query = {queries, QUERIES, share.query, terms_of(query_terms, share.query)};
  const float* own_products = products + share.query * stride;
  TopKBuffer top_k(ranks, indices, share.buffer, k);

  const auto rank_directly = [&](i64 row, i64 position) {
    const Row theirs = {matrix, ROWS, position, terms_of(row_terms, row)};
    return rank_of(RowPair{query, theirs, settings}.score());
  };

  for (i64 start = share.begin; start < share.end; start += kAhead * kWarp) {
    // This is NaN, and prunes nothing, until the buffer is full of numbers.
    const double last = score_of(top_k.last().rank);
    const double limit = Metric::kGeometry == kLength ? norm_scores::greatest_sum(last) : last;
    const i64 first = start + threadIdx.x % kWarp;
    u32 survivors = 0;
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      const i64 row = min(first + j * kWarp, share.end - 1);
      const bool is_pruned = bound(own_products[row], lengths[row]) > limit;
      survivors |= u32(!is_pruned & (first + j * kWarp < share.end)) << j;
    }
    for (; __ballot_sync(kWholeWarp, survivors != 0) != 0; survivors &= survivors - 1) {
      const i64 row = first + (__ffs(survivors) - 1) * kWarp;
      const i64 position = survivors != 0 ? rows.position(row) : 0;
      const bool is_offered = survivors != 0 && (!mask || mask[position]);
      const u64 rank = is_offered ? rank_directly(row, position) : 0;
      const u64 id = u64(first_id) + u64(ids && is_offered ? ids[position] : position);
      top_k.offer({rank, id}, is_offered);
    }
  }
}

}  // namespace tc::cuda
