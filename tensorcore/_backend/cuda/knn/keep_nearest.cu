// Offers a packed table of ranks, a line for each query, to that query's `parts` lists.
// An entry's index is in `names`, if given, and is otherwise its column plus `first_index`.
#include "knn/top_k.h"

namespace tc::cuda {

constexpr int kAhead = 4;

TC_KERNEL(256)
keep_nearest(u64* ranks, u64* indices, i32 k, i64 queries, i64 parts, const u64* table,
             const u64* names, i64 columns, i64 first_index) {
  if (thread_number() / kWarp >= queries * parts) return;
  const Share share = share_of(queries, parts, columns);
  const i64 line = share.query * columns;
  Nearest nearest(ranks, indices, share.list, k);
  for (i64 start = share.begin; start < share.end; start += kAhead * kWarp) {
    const i64 first = start + threadIdx.x % kWarp;
    u64 found[kAhead];
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      found[j] = first + j * kWarp < share.end ? table[line + first + j * kWarp] : kUnranked;
    }
#pragma unroll
    for (int j = 0; j < kAhead; ++j) {
      const i64 column = first + j * kWarp;
      const bool is_ranked = found[j] != kUnranked;
      const u64 index = names && is_ranked ? names[line + column] : u64(first_index + column);
      nearest.offer({found[j], index}, is_ranked);
    }
  }
}

}  // namespace tc::cuda
