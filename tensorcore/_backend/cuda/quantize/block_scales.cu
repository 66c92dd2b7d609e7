// Chooses each block's scale and zero point, and writes them in the formats SCALE and POINT, which
// take whole bytes. A team takes one block.
//
// If blocks are LONG, other kernels have left their `extremes` and `errors`. With ENCODES the team
// writes the codes too, from values that are still in its cache; else block_codes.cu does, from
// `factors`. Each attempt has a word of `findings`.
#include "quantize/block_choices.h"

namespace tc::cuda {

// In the CPU's order: a group of pieces at a time.
TC_INLINE double sum_of_pieces(const double* errors, i64 pieces, i64 per_group) {
  double total = 0;
  for (i64 first = 0; first < pieces; first += per_group) {
    double sum = 0;
    for (i64 i = first; i < min(first + per_group, pieces); ++i) sum += errors[i * RULE_COUNT];
    total += sum;
  }
  return total;
}

TC_INLINE void write_value(u8* to, i64 index, const Format& format, Overflow overflow, Real x) {
  store_code(to, index * format.bits, format.bits, encode(x, {format, kNearestEven, overflow}, 0));
}

TC_KERNEL(128, 1)
block_scales(u8* codes, u8* scales, u8* points, void* factors, Input values, const u64* extremes,
             const double* errors, Parameters layout, i64 per_group, double tensor_scale,
             double highest_scale, i32* findings) {
  if (is_needless(findings)) return;
  const Blocking blocking = bit_cast<Blocking>(layout);
  const BlockRecipe recipe = recipe_with(tensor_scale, highest_scale);
#pragma unroll 1
  for (i64 first = i64(blockIdx.x) * blockDim.x; team_number(first) < blocking.blocks;
       first += i64(gridDim.x) * blockDim.x) {
    const i64 task = team_number(first + threadIdx.x);
    const bool idle = task >= blocking.blocks;
    const i64 block = idle ? 0 : blocking.in_memory_order(task, blocking.per_row);
    const Stretch stretch = idle ? Stretch{} : blocking.values_of(block);
    const ExtremeKeys keys = LONG ? stored_keys(extremes, block) : measure(values, stretch);
    if (idle) continue;

    const Real above = keys.value(keys.above), below = keys.value(keys.below);
    BlockChoice<Real> best{};
    double least = 0;
#pragma unroll 1
    for (int rule = 0; rule < RULE_COUNT; ++rule) {
      const BlockChoice<Real> trial = ScaleChooser<Real>(recipe, rule_at(rule))(above, below);
      double error = 0;
      if (RULE_COUNT > 1 && LONG) {
        const double* own = errors + block * blocking.pieces * RULE_COUNT + rule;
        error = sum_of_pieces(own, blocking.pieces, per_group);
      } else if (RULE_COUNT > 1) {
        error = squared_error(values, stretch, recipe, trial, error_unit(above, below));
      }
      if (RULE_COUNT == 1 || rule == 0 || error < least) best = trial, least = error;
    }

    if (place_in_team() == 0) {
      write_value(scales, block, SCALE, kNative, best.scale);
      if (recipe.zero_point) write_value(points, block, POINT, kSaturate, best.zero_point);
      if (!ENCODES) static_cast<Real*>(factors)[block] = best.factor;
      if (best.findings != 0) atomicOr(findings + int(RETRY), int(best.findings));
    }
    if (!ENCODES) continue;
    const Scaler scaler(best.factor, best.zero_point);
    sweep(values, stretch, [&](i64 start, int, Run run) TC_LAMBDA {
#pragma unroll
      for (u64& code : run.codes) code = scaler(code);
      store_packed_run(codes + u64(start) / kRun * ELEMENT.bits, ELEMENT.bits, run);
    });
  }
}

}  // namespace tc::cuda
