// Offers each row of a contiguous table of ranks to its query's `splits` top-k buffers.
// An entry's id is `first_id` plus its entry of `ids`, whose rows are `id_stride` apart, or plus
// its column if that is null.
#include "knn/top_k.h"

namespace tc::cuda {

constexpr int kAhead = 4;

TC_KERNEL(256, 2)
update_top_k(u64* ranks, u64* indices, i32 k, i64 queries, i64 splits, const u64* table,
             const u64* ids, i64 id_stride, i64 columns, i64 first_id) {
  if (thread_number() / kWarp >= queries * splits) return;
  const Share share = share_of(queries, splits, columns);
  const i64 row_start = share.query * columns;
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
      const i64 column = first + j * kWarp;
      const bool is_ranked = found[j] != kUnranked;
      const u64 index =
          first_id + (ids && is_ranked ? ids[share.query * id_stride + column] : column);
      top_k.offer({found[j], index}, is_ranked);
    }
  }
}

}  // namespace tc::cuda
