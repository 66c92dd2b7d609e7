// Lists the pairs within a radius, in any order, and counts them for each query and in all.
// If PREFILTERED, a pair that its bound does not prune is scored here. Otherwise `ranks` has them.
// Both tables have rows of `stride` entries.
#include "knn/top_k.h"
#include "knn/prefilter.h"

namespace tc::cuda {

TC_KERNEL(256, 2)
collect_matches(u64* match_ranks, i64* match_ids, i64* match_queries, i64 room, u64* total,
                u64* counts, const u64* ranks, const float* products, i64 stride, Input queries,
                const double* query_terms, const double* query_lengths, const double* offsets,
                i64 first_query, Input matrix, const i64* listed, Span span,
                const double* row_terms, const double* lengths, const u8* mask, const i64* ids,
                i64 first_id, double radius, double outer, Parameters given) {
  const Rows rows(ROWS.is_listed ? listed : nullptr, span);
  const PairIndex own = pair_of_thread(rows.count);
  const i64 query = own.query, row = own.row, position = rows.position(row);
  if (query >= queries.sizes[0] || (mask && !mask[position])) return;
  const MetricSettings settings = settings_from(given);
  double score;
  if (PREFILTERED) {
    const Bound bound(query_lengths[query], offsets[query], settings.width);
    const double limit = Metric::kGeometry == kLength ? norm_scores::greatest_sum(outer) : outer;
    if (bound(products[query * stride + row], lengths[row]) > limit) return;
    const Row x = {queries, QUERIES, query, terms_of(query_terms, query)};
    score = RowPair{x, {matrix, ROWS, position, terms_of(row_terms, row)}, settings}.score();
  } else {
    score = score_of(ranks[query * stride + row]);
  }
  if (!(score <= outer)) return;
  const double wide = Metric::distance(score, settings);
  const double distance = DISTANCE_BITS == 64 ? wide : double(float(wide));
  if (!(Metric::kGeometry == kProjection ? distance >= radius : distance <= radius)) return;
  atomicAdd(counts + first_query + query, u64(1));
  const u64 place = atomicAdd(total, u64(1));
  if (place >= u64(room)) return;
  match_ranks[place] = rank_of(score), match_queries[place] = first_query + query;
  match_ids[place] = first_id + (ids ? ids[position] : position);
}

}  // namespace tc::cuda
