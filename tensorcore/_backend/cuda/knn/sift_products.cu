// Reads the products of a group of queries' directions with a block of rows'. A row whose bound
// does not rule it out is measured directly at once, and offered to one of the query's lists.
#include "knn/top_k.h"
#include "knn/prefilter.h"

namespace tc::cuda {

constexpr int kAhead = 8;

TC_KERNEL(256, 2)
sift_products(u64* ranks, u64* indices, i32 k, i64 parts, const float* products, i64 spacing,
              Input queries, const double* query_terms, const double* query_lengths,
              const double* offsets, Input rows, const double* row_terms, const double* lengths,
              const u8* mask, i64 first_index, Parameters given) {
  if (thread_number() / kWarp >= queries.sizes[0] * parts) return;
  const MetricSettings settings = settings_from(given);
  const Share share = share_of(queries.sizes[0], parts, rows.sizes[0]);
  const Bound bound(query_lengths[share.query], offsets[share.query], settings.width);
  const Row query = {queries, QUERIES, share.query, terms_of(query_terms, share.query)};
  const float* line = products + share.query * spacing;
  Nearest nearest(ranks, indices, share.list, k);

  const auto rank_directly = [&](i64 row) {
    return rank_of(RowPair{query, {rows, ROWS, row, terms_of(row_terms, row)}, settings}.key());
  };

  for (i64 start = share.begin; start < share.end; start += kAhead * kWarp) {
    // This is NaN, and rules nothing out, until the list is full of numbers.
    const double last = key_of(nearest.last().rank);
    const double limit = Metric::kGeometry == kLength ? norm_keys::greatest_sum(last) : last;
    const i64 first = start + threadIdx.x % kWarp;
    u32 doubtful = 0;
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      const i64 row = min(first + j * kWarp, share.end - 1);
      const bool is_out = bound(line[row], lengths[row]) > limit;
      doubtful |= u32(!is_out & (first + j * kWarp < share.end)) << j;
    }
    for (; __ballot_sync(kWholeWarp, doubtful != 0) != 0; doubtful &= doubtful - 1) {
      const i64 row = first + (__ffs(doubtful) - 1) * kWarp;
      const bool is_offered = doubtful != 0 && (!mask || mask[row]);
      nearest.offer({is_offered ? rank_directly(row) : 0, u64(first_index + row)}, is_offered);
    }
  }
}

}  // namespace tc::cuda
