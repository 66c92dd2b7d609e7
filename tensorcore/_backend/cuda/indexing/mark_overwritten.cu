// Marks each entry whose offset a later one repeats. `table` is a hash table of 2^bits slots, all
// zero at first, in which each offset keeps the number of its last entry, plus 1.
#include "runtime/access.h"

namespace tc::cuda {

TC_KERNEL(256)
mark_overwritten(u8* overwritten, const i64* offsets, i64 entries, u64* table, int bits) {
  const u64 entry = thread_number();
  if (entry >= u64(entries)) return;
  const i64 offset = offsets[entry];
  u64 hash = u64(offset) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  for (u64 slot = hash >> (64 - bits);; slot = (slot + 1) & low_bits(bits)) {
    const u64 holder = atomicCAS(table + slot, u64(0), entry + 1);
    if (holder == 0) return;
    if (offsets[holder - 1] != offset) continue;
    // Of two entries that collide, the earlier is marked and the later stays in the table.
    overwritten[min(atomicMax(table + slot, entry + 1) - 1, entry)] = 1;
    return;
  }
}

}  // namespace tc::cuda
