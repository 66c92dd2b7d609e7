// The extremes of long blocks, as two keys each, which start as zeros. A thread group per chunk.
#include "quantize/block_passes.h"

namespace tc::cuda {

TC_KERNEL(256, 1)
block_extremes(u64* extremes, Input values, Parameters layout, i64 chunk_length, const i32* flags) {
  if (is_needless(flags)) return;
  const Blocking blocking = bit_cast<Blocking>(layout);
  const i64 task = group_number(thread_number());
  const bool idle = task >= blocking.blocks * blocking.chunks;
  const i64 chunk = blocking.in_memory_order(task, blocking.per_row * blocking.chunks);
  const ExtremeKeys keys =
      measure(values, idle ? ValueRange{} : blocking.values_of_chunk(chunk, chunk_length));
  if (idle || rank_in_group() != 0) return;
  u64* pair = extremes + 2 * quotient(chunk, blocking.chunks);
  atomicMax(pair, u64(keys.above));
  if (MEASURE == kRange) atomicMax(pair + 1, u64(keys.below));
}

}  // namespace tc::cuda
