// Marks each pick that a later one repeats. `table` is a hash table of 2^bits slots, all zero at
// first, in which each offset keeps the number of its last pick, plus 1.
#include "runtime/access.h"

namespace tc::cuda {

TC_KERNEL(256) overrule(u8* overruled, const i64* offsets, i64 picks, u64* table, int bits) {
  const u64 pick = thread_number();
  if (pick >= u64(picks)) return;
  const i64 offset = offsets[pick];
  u64 hash = u64(offset) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  for (u64 slot = hash >> (64 - bits);; slot = (slot + 1) & low_bits(bits)) {
    const u64 holder = atomicCAS(table + slot, u64(0), pick + 1);
    if (holder == 0) return;
    if (offsets[holder - 1] != offset) continue;
    // Each meeting has one loser, and no pick loses twice.
    overruled[min(atomicMax(table + slot, pick + 1) - 1, pick)] = 1;
    return;
  }
}

}  // namespace tc::cuda
