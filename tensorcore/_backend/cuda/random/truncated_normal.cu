// Truncated normals, by rejection. As on the CPU, the values of a tile that are still waiting take
// each attempt's draws in order, so few draws are wasted and few threads idle.
#include "random/draws.h"

namespace tc::cuda {

constexpr int kTileWarps = kTileThreads / kWarp;

// One attempt's draws for four values, in each shape that a proposal may want.
struct Attempt {
  Real normals[kWords] = {}, uniforms[kWords] = {}, exponentials[kWords] = {}, slack[kWords] = {};

  TC_INLINE Attempt(const Draws& draws, int shapes) {
    if (shapes & Proposal::kNormal) draws.normals(normals);
    if (shapes & Proposal::kUniform) draws.in(kNextVariate).uniforms(uniforms);
    if (shapes & Proposal::kExponential) draws.in(2 * kNextVariate).exponentials(exponentials);
    if (shapes != Proposal::kNormal) draws.in(3 * kNextVariate).exponentials(slack);
  }

  // True if the value is accepted, with `code` set, or if its parameters are bad.
  TC_INLINE bool settles(int w, double low, double high, u64& code, i32* refused) const {
    const double first = round_bound(low, TARGET, kUp), last = round_bound(high, TARGET, kDown);
    if (!passes(truncated_accepts(low, first, last, high), refused)) return true;
    const Proposal proposal(low, high);
    const Real normal = normals[w], uniform = uniforms[w], exponential = exponentials[w];
    const Real variate = proposal.shape == Proposal::kNormal    ? normal
                         : proposal.shape == Proposal::kUniform ? uniform
                                                                : exponential;
    double x;
    const bool kept = proposal.propose(variate, slack[w], x);
    code = nearest_code(min(max(x * proposal.sign, first), last));
    return kept;
  }
};

// Lists the tile's `rejected` values in `waiting`, in their order, and gives their number.
TC_INLINE int requeue(const int (&values)[kWords], const bool (&rejected)[kWords], u16* waiting) {
  __shared__ int counts[kTileWarps];
  // A warp has two groups, and a group has its threads' first words, then their second, and so on.
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const u32 first_group = 0xffff, own_group = lane < kGroupThreads ? first_group : ~first_group;
  int ranks[kWords], in_own_group = 0, in_warp = 0;
#pragma unroll
  for (int w = 0; w < kWords; ++w) {
    const u32 votes = __ballot_sync(kWholeWarp, rejected[w]);
    ranks[w] = in_own_group + __popc(votes & own_group & ((1u << lane) - 1));
    in_own_group += __popc(votes & own_group);
    in_warp += __popc(votes);
  }
  if (lane == 0) counts[warp] = in_warp;
  __syncthreads();
  int before = lane < kGroupThreads ? 0 : in_warp - in_own_group, total = 0;
#pragma unroll
  for (int other = 0; other < kTileWarps; ++other) {
    if (other < warp) before += counts[other];
    total += counts[other];
  }
#pragma unroll
  for (int w = 0; w < kWords; ++w) {
    if (rejected[w]) waiting[before + ranks[w]] = u16(values[w]);
  }
  __syncthreads();
  return total;
}

TC_KERNEL(256, 1)
truncated_normal(Output out, Input a, Input b, i64 size, RandomBits random_bits, i32* refused) {
  __shared__ u64 found[kTile];
  __shared__ u16 waiting[kTile];
  const i64 start = i64(blockIdx.x) * kTile;
  const int count = int(min(size - start, i64(kTile)));
  const auto low = [&](int i) TC_LAMBDA { return value_of<double>(parameter(a, A, start + i)); };
  const auto high = [&](int i) TC_LAMBDA { return value_of<double>(parameter(b, B, start + i)); };
  const int shapes = A.by_value && B.by_value ? Proposal(low(0), high(0)).shape : ~0;

#pragma unroll 1
  for (int left = count, number = 0; left > 0; ++number) {
    int values[kWords] = {};
    bool rejected[kWords] = {};
    if (place_of(0) < left) {
      const Attempt attempt(Draws(random_bits, start).in(number * kNextAttempt), shapes);
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        if (place_of(w) >= left) continue;
        const int i = values[w] = number == 0 ? place_of(w) : waiting[place_of(w)];
        u64 code = 0;
        rejected[w] = !attempt.settles(w, low(i), high(i), code, refused);
        found[i] = code;
      }
    }
    left = requeue(values, rejected, waiting);
  }
  u64 codes[kWords];
#pragma unroll
  for (int w = 0; w < kWords; ++w) codes[w] = place_of(w) < count ? found[place_of(w)] : 0;
  store_samples(out, start, size, codes);
}

}  // namespace tc::cuda
