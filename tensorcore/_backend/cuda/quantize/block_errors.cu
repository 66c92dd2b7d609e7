// For a search in long blocks: the squared error of each chunk under each rule, a thread for each.
#include "quantize/block_choices.h"

namespace tc::cuda {

TC_KERNEL(128, 1)
block_errors(double* errors, Input values, Input error_factors, const u64* extremes,
             Parameters layout, i64 chunk_length, double tensor_scale, double highest_scale,
             const i32* flags) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  const i64 task = thread_number() / RULE_COUNT;
  if (is_needless(flags) || task >= blocking.blocks * blocking.chunks) return;
  const int rule = int(thread_number() - task * RULE_COUNT);
  const i64 chunk = blocking.in_memory_order(task, blocking.per_row * blocking.chunks);
  const ExtremeKeys keys = stored_keys(extremes, quotient(chunk, blocking.chunks));
  const Real above = keys.value(keys.above), below = keys.value(keys.below);
  const QuantParams params = params_with(tensor_scale, highest_scale);
  errors[chunk * RULE_COUNT + rule] = squared_error(
      values, error_factors, blocking.values_of_chunk(chunk, chunk_length), params,
      ScaleChooser<Real>(params, rule_at(rule))(above, below), error_unit(above, below));
}

}  // namespace tc::cuda
