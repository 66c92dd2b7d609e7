// The extremes of long blocks, as two keys each, which start as zeros. A team takes one piece.
#include "quantize/block_sweeps.h"

namespace tc::cuda {

TC_KERNEL(256, 1)
block_extremes(u64* extremes, Input values, Parameters layout, i64 piece_length,
               const i32* findings) {
  if (is_needless(findings)) return;
  const Blocking blocking = bit_cast<Blocking>(layout);
  const i64 task = team_number(thread_number());
  const bool idle = task >= blocking.blocks * blocking.pieces;
  const i64 piece = blocking.in_memory_order(task, blocking.per_row * blocking.pieces);
  const ExtremeKeys keys =
      measure(values, idle ? Stretch{} : blocking.values_of_piece(piece, piece_length));
  if (idle || place_in_team() != 0) return;
  u64* pair = extremes + 2 * quotient(piece, blocking.pieces);
  atomicMax(pair, u64(keys.above));
  if (MEASURE == kRange) atomicMax(pair + 1, u64(keys.below));
}

}  // namespace tc::cuda
