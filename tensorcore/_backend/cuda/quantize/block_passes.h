// Passes over some values of the format SOURCE, in the compute type COMPUTE.
//
// A thread group of GROUP_THREADS adjacent lanes shares the values, a run at a time. A RETRY is a
// second attempt, in float64, whose kernels exit at once unless the first set kBeyondFloat32.
#pragma once

#include "quantize/blocks.h"

namespace tc::cuda {

using Real = COMPUTE;

TC_INLINE bool is_needless(const i32* flags) { return RETRY && !(*flags & kBeyondFloat32); }

TC_INLINE i64 group_number(i64 thread) { return i64(u64(thread) / u32(GROUP_THREADS)); }

TC_INLINE int rank_in_group() { return threadIdx.x % u32(GROUP_THREADS); }

// Calls `visit(its first index, its count, the run)` for this lane's runs. It loads two at a time.
template <class Visit>
TC_INLINE void for_each_run(const View& values, ValueRange range, Visit visit) {
  const int step = GROUP_THREADS * kRun, length = int(max(range.length, i64(0)));
#pragma unroll 1
  for (int at = rank_in_group() * kRun; at < length; at += 2 * step) {
    const int next = at + step < length ? at + step : at;
    const int count = run_count(length - at), next_count = run_count(length - next);
    const Run run = read_run(values, SOURCE.bits, range.start + at, count);
    const Run next_run = read_run(values, SOURCE.bits, range.start + next, next_count);
    visit(range.start + at, count, run);
    if (next != at) visit(range.start + next, next_count, next_run);
  }
}

// Extremes as unsigned numbers in the order of the floats, so that NaN wins and zero is "none yet".
struct ExtremeKeys {
  using Key = Uint<Real>;
  static constexpr Key kSign = ~Key(Ieee<Real>::kMagnitude);
  Key above, below;

  TC_INLINE void cover(Real x) {
    if (MEASURE == kRange) {
      const Key key = Key(ordered(as_int(x))) ^ kSign;
      above = max(above, key), below = max(below, ~key);
    } else {
      const Key magnitude = as_uint(x) & ~kSign;
      if (MEASURE == kMagnitude || magnitude < Key(Ieee<Real>::kInfinity)) {
        above = max(above, magnitude);
      }
    }
  }

  static TC_INLINE Real value(Key key) {
    return MEASURE == kRange ? as_float(ordered(Int<Real>(key ^ kSign))) : as_float(key);
  }
};

// Every lane of the warp must call this, and each gets its thread group's result.
TC_INLINE ExtremeKeys measure(const View& values, ValueRange range) {
  ExtremeKeys keys{};
  for_each_run(values, range, [&](i64, int count, const Run& run) TC_LAMBDA {
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (j < count) keys.cover(decode<Real>(run.codes[j], SOURCE));
    }
  });
#pragma unroll
  for (int gap = 1; gap < GROUP_THREADS; gap *= 2) {
    keys.above = max(keys.above, __shfl_xor_sync(kWholeWarp, keys.above, gap));
    if (MEASURE == kRange) {
      keys.below = max(keys.below, __shfl_xor_sync(kWholeWarp, keys.below, gap));
    }
  }
  return keys;
}

// What block_extremes.cu left for a block.
TC_INLINE ExtremeKeys stored_keys(const u64* extremes, i64 block) {
  return {ExtremeKeys::Key(extremes[2 * block]), ExtremeKeys::Key(extremes[2 * block + 1])};
}

}  // namespace tc::cuda
