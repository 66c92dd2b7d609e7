// Chooses each block's scale and zero point, and writes them in the formats SCALE and POINT, which
// take whole bytes. A thread group takes one block.
//
// If blocks are LONG, other kernels have left their `extremes` and `errors`. With ENCODES the group
// writes the codes too, from values that are still in its cache; else block_codes.cu does, from
// `factors`. Each attempt has its own word of status `flags`.
#include "quantize/block_choices.h"

namespace tc::cuda {

// Adds in the CPU's order: `per_group` chunks into a subtotal, then the subtotals.
TC_INLINE double sum_of_chunks(const double* errors, i64 chunks, i64 per_group) {
  double total = 0;
  for (i64 first = 0; first < chunks; first += per_group) {
    double sum = 0;
    for (i64 i = first; i < min(first + per_group, chunks); ++i) sum += errors[i * RULE_COUNT];
    total += sum;
  }
  return total;
}

TC_INLINE void write_value(u8* to, i64 index, const Format& format, Overflow overflow, Real x) {
  store_code(to, index * format.bits, format.bits, encode(x, {format, kNearestEven, overflow}, 0));
}

TC_KERNEL(128, 1)
block_scales(u8* codes, u8* scales, u8* points, void* factors, Input values, Input error_factors,
             const u64* extremes, const double* errors, Parameters layout, i64 per_group,
             double tensor_scale, double highest_scale, i32* flags) {
  if (is_needless(flags)) return;
  const Blocking blocking = bit_cast<Blocking>(layout);
  const QuantParams params = params_with(tensor_scale, highest_scale);
#pragma unroll 1
  for (i64 first = i64(blockIdx.x) * blockDim.x; group_number(first) < blocking.blocks;
       first += i64(gridDim.x) * blockDim.x) {
    const i64 task = group_number(first + threadIdx.x);
    const bool idle = task >= blocking.blocks;
    const i64 block = idle ? 0 : blocking.in_memory_order(task, blocking.per_row);
    const ValueRange range = idle ? ValueRange{} : blocking.values_of(block);
    const ExtremeKeys keys = LONG ? stored_keys(extremes, block) : measure(values, range);
    if (idle) continue;

    const Real above = keys.value(keys.above), below = keys.value(keys.below);
    BlockChoice<Real> best{};
    double least = 0;
#pragma unroll 1
    for (int rule = 0; rule < RULE_COUNT; ++rule) {
      const BlockChoice<Real> trial = ScaleChooser<Real>(params, rule_at(rule))(above, below);
      double error = 0;
      if (RULE_COUNT > 1 && LONG) {
        const double* own = errors + block * blocking.chunks * RULE_COUNT + rule;
        error = sum_of_chunks(own, blocking.chunks, per_group);
      } else if (RULE_COUNT > 1) {
        error =
            squared_error(values, error_factors, range, params, trial, error_unit(above, below));
      }
      if (RULE_COUNT == 1 || rule == 0 || error < least) best = trial, least = error;
    }

    if (rank_in_group() == 0) {
      write_value(scales, block, SCALE, kNative, best.scale);
      if (params.zero_point) write_value(points, block, POINT, kSaturate, best.zero_point);
      if (!ENCODES) static_cast<Real*>(factors)[block] = best.factor;
      if (best.flags != 0) atomicOr(flags + int(RETRY), int(best.flags));
    }
    if (!ENCODES) continue;
    const Scaler scaler(best.factor, best.zero_point);
    for_each_run(values, range, [&](i64 start, int, Run run) TC_LAMBDA {
#pragma unroll
      for (u64& code : run.codes) code = scaler(code);
      store_packed_run(codes + u64(start) / kRun * ELEMENT.bits, ELEMENT.bits, run);
    });
  }
}

}  // namespace tc::cuda
