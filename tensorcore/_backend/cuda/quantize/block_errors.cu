// For a search in long blocks: the squared error of each piece under each rule, a thread for each.
#include "quantize/block_choices.h"

namespace tc::cuda {

TC_KERNEL(128, 1)
block_errors(double* errors, Input values, const u64* extremes, Parameters layout, i64 piece_length,
             double tensor_scale, double highest_scale, const i32* findings) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  const i64 task = thread_number() / RULE_COUNT;
  if (is_needless(findings) || task >= blocking.blocks * blocking.pieces) return;
  const int rule = int(thread_number() - task * RULE_COUNT);
  const i64 piece = blocking.in_memory_order(task, blocking.per_row * blocking.pieces);
  const ExtremeKeys keys = stored_keys(extremes, quotient(piece, blocking.pieces));
  const Real above = keys.value(keys.above), below = keys.value(keys.below);
  const BlockRecipe recipe = recipe_with(tensor_scale, highest_scale);
  errors[piece * RULE_COUNT + rule] = squared_error(
      values, blocking.values_of_piece(piece, piece_length), recipe,
      ScaleChooser<Real>(recipe, rule_at(rule))(above, below), error_unit(above, below));
}

}  // namespace tc::cuda
