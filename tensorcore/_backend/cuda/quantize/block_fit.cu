// Fits the scales and offsets of PARAMS to values of the format SOURCE, and leaves them in the
// compute type, with a `Coding` for each block that fitted_codes.cu applies.
//
// A thread takes one super-block at a time, or if they are LONG a warp does, and each of its lanes
// comes to the same result. `fits` has room for a super-block's blocks for every thread.
// If WEIGHTED, each value's squared error counts by its entry in `weights`.
#include "quantize/blocks.h"
#include "shared/block_fit.h"

namespace tc::cuda {

using Real = COMPUTE;

struct FitLayout {
  i64 row_length;
  i64 block;
  i64 super_block;
  i64 super_blocks;
  i64 across;  // the number of rows, if they run across memory; else 0
  i64 unused[3];
};

TC_INLINE i64 ceil_quotient(i64 a, i64 b) { return quotient(a + b - 1, b); }

TC_INLINE Real read_weight(const View& weights, i64 index) {
  return bit_cast<float>(u32(load_code(weights.data, locate(weights, index), 32)));
}

TC_INLINE Real from_lane(Real x, int gap) { return __shfl_xor_sync(kWholeWarp, x, gap); }

TC_INLINE Moments<Real> from_lane(const Moments<Real>& sums, int gap) {
  return sums.with(sums, [=](Real x, Real) TC_LAMBDA { return from_lane(x, gap); });
}

TC_INLINE BlockRange<Real> from_lane(const BlockRange<Real>& range, int gap) {
  return {from_lane(range.least, gap), from_lane(range.greatest, gap),
          from_lane(range.magnitude, gap), from_lane(range.weight, gap)};
}

// The values that a `Fitter` reads. They are added up in the CPU's order.
struct SuperBlock {
  const FitParams& params;
  const View& values;
  const View& weights;
  const Real* codebook;
  BlockFit<Real>* fits;
  ValueRange whole;
  i64 block_length;
  i64 count;
  Real unit;

  TC_INLINE BlockFit<Real>& fit(i64 block) const { return fits[block * gridDim.x * blockDim.x]; }

  TC_INLINE void rescale(Real factor) { unit = factor; }

  TC_INLINE BlockRange<Real> range(i64 block) const {
    return fold(block, BlockRange<Real>::empty(),
                [](BlockRange<Real>& found, Real x, Real weight)
                    TC_LAMBDA { found.add(x, weight); });
  }

  TC_INLINE Moments<Real> moments(i64 block, Real inverse, Real offset) const {
    return with_levels(params, codebook, [&](auto levels) TC_LAMBDA {
      return fold(block, Moments<Real>{}, [&](Moments<Real>& sums, Real x, Real weight) TC_LAMBDA {
        sums.add(levels, params.offset, x, weight, inverse, offset);
      });
    });
  }

  template <class Sums, class Add>
  TC_INLINE Sums fold(i64 block, const Sums nothing, Add add) const {
    const i64 start = whole.start + block * block_length;
    const i64 stop = min(start + block_length, whole.start + whole.length);
    Sums total = nothing;
    if (!LONG) {
#pragma unroll 1
      for (i64 at = start; at < stop; at += kRun) {
        const int n = run_count(stop - at);
        const Run run = read_run(values, SOURCE.bits, at, n);
        const Run own = WEIGHTED ? load_run(weights, 32, at, n) : Run{};
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          const Real weight = WEIGHTED ? bit_cast<float>(u32(own.codes[j])) : 1;
          if (j < n) add(total, decode<Real>(run.codes[j], SOURCE) * unit, weight);
        }
      }
      return total;
    }
#pragma unroll 1
    for (i64 chunk = start; chunk < stop; chunk += kSumChunk) {
      Sums sums = nothing;
      const i64 end = min(chunk + kSumChunk, stop);
#pragma unroll 1
      for (i64 at = chunk + threadIdx.x % kPartialSums; at < end; at += kPartialSums) {
        const Real weight = WEIGHTED ? read_weight(weights, at) : 1;
        add(sums, read_value<Real>(values, SOURCE, at) * unit, weight);
      }
      total = total + sums;
    }
#pragma unroll
    for (int gap = kPartialSums / 2; gap; gap /= 2) total = total + from_lane(total, gap);
    return total;
  }
};

TC_KERNEL(128, 1)
block_fit(void* scales, void* offsets, void* super_scales, void* super_offsets, void* codings,
          void* fits, Input values, Input weights, const void* codebook, Parameters lengths,
          double tensor_scale, i32* flags) {
  const FitLayout layout = bit_cast<FitLayout>(lengths);
  FitParams params = PARAMS;
  if (SCALE_VARIES) params.tensor_scale = tensor_scale;
  const int group_threads = LONG ? kPartialSums : 1;
  const i64 per_row = ceil_quotient(layout.row_length, layout.super_block);
#pragma unroll 1
  for (i64 task = thread_number() / group_threads; task < layout.super_blocks;
       task += i64(gridDim.x) * blockDim.x / group_threads) {
    i64 number = task;
    if (layout.across) {
      const i64 step = quotient(task, layout.across);
      number = (task - step * layout.across) * quotient(layout.super_blocks, layout.across) + step;
    }
    const i64 row = quotient(number, per_row);
    const i64 column = (number - row * per_row) * layout.super_block;
    const i64 length = min(layout.super_block, layout.row_length - column);
    SuperBlock blocks = {params,
                         values,
                         weights,
                         static_cast<const Real*>(codebook),
                         static_cast<BlockFit<Real>*>(fits) + thread_number(),
                         {row * layout.row_length + column, length},
                         layout.block,
                         params.has_super_scales ? ceil_quotient(length, layout.block) : 1,
                         1};
    Fitter<Real, SuperBlock> fitter(params, blocks);
    const int found = int(fitter.run());
    if (threadIdx.x % group_threads != 0) continue;

    if (found) atomicOr(flags, found);
    const i64 first =
        row * ceil_quotient(layout.row_length, layout.block) + quotient(column, layout.block);
#pragma unroll 1
    for (i64 block = 0; block < blocks.count; ++block) {
      const BlockFit<Real>& fit = blocks.fit(block);
      static_cast<Coding<Real>*>(codings)[first + block] = fitter.coding(fit);
      static_cast<Real*>(scales)[first + block] = fit.stored_scale;
      if (params.offset) static_cast<Real*>(offsets)[first + block] = fit.stored_offset;
    }
    if (!params.has_super_scales) continue;
    static_cast<Real*>(super_scales)[number] = fitter.super_scale;
    if (params.offset) static_cast<Real*>(super_offsets)[number] = fitter.super_offset;
  }
}

}  // namespace tc::cuda
