// Offers each row of a contiguous table of ranks to its query's `splits` top-k buffers.
// The table has a column for each row of the span. A row's id is `first_id` plus its entry of
// `ids`, whose rows are `id_stride` apart, or plus its position if that is null.
#include "knn/rows.h"
#include "knn/top_k.h"

namespace tc::cuda {

constexpr int kAhead = 4;

TC_KERNEL(256, 2)
update_top_k(u64* ranks, u64* indices, i32 k, i64 queries, i64 splits, const u64* table,
             const i64* listed, Span span, const u64* ids, i64 id_stride, i64 first_id) {
  const Rows rows(listed, span);
  if (thread_number() / kWarp >= queries * splits || rows.count <= 0) return;
  const Share share = share_of(queries, splits, rows.count);
  const i64 row_start = share.query * span.length;
  TopKBuffer top_k(ranks, indices, share.buffer, k);
  for (i64 start = share.begin; start < share.end; start += kAhead * kWarp) {
    const i64 first = start + threadIdx.x % kWarp;
    u64 found[kAhead];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      found[j] = first + j * kWarp < share.end ? table[row_start + first + j * kWarp] : kUnranked;
    }
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      // Most entries rank after the whole buffer, so their ids are never loaded.
      const bool may_enter = found[j] != kUnranked && found[j] <= top_k.last().rank;
      u64 id = may_enter ? rows.position(first + j * kWarp) : 0;
      if (ids && may_enter) id = ids[share.query * id_stride + id];
      top_k.offer({found[j], first_id + id}, may_enter);
    }
  }
}

}  // namespace tc::cuda
