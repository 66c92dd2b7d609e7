#include "kernels/elementwise/tiles/code_tables.h"
// The shared templates call the vector layer's functions, so they are included after it.
#include "shared/philox.h"

namespace tc::TC_ISA {
namespace {

void fill_random_bits(const RandomBits* random_bits, i64 start, i64 n, u32* words) {
  constexpr int kCounters = kRandomBitsGroup / 4, kVectors = kCounters / kLanes;
  u32v lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (i64 done = 0; done < n; done += kRandomBitsGroup) {
    const u64 first = random_bits->first + u64(start + done) / 4;
    u32v counters[kVectors][4];
    for (int v = 0; v < kVectors; ++v) {
      counters[v][0] = lane + u32(first + v * kLanes);
      counters[v][1] = splat<u32v>(u32(first >> 32));
      counters[v][2] = splat<u32v>(u32(random_bits->domain));
      counters[v][3] = splat<u32v>(u32(random_bits->domain >> 32));
    }
    philox(counters, random_bits->key);
    for (int v = 0; v < kVectors; ++v) {
      for (int w = 0; w < 4; ++w) store(words + done + w * kCounters + v * kLanes, counters[v][w]);
    }
  }
}

}  // namespace

const TileKernels tile_kernels = {fill_random_bits, prepare_table, look_up, pair_codes};

}  // namespace tc::TC_ISA
