// Items are ordered by the axes before the indexed ones, then by entry in `offsets`, then along a
// row. An item has BITS bits. With WHOLE_WORDS that is 8 to 128, and every item is aligned.
#pragma once

#include "runtime/words.h"

namespace tc::cuda {

struct Item {
  i64 entry;
  i64 bit;
};

TC_INLINE Item item_at(const View& groups, const View& row, const i64* offsets, i64 entries,
                       i64 row_size, i64 index) {
  const u64 rows = row_size == 1 ? index : u64(index) / u64(row_size);
  const u64 group = rows < u64(entries) ? 0 : rows / u64(entries), entry = rows - group * entries;
  return {i64(entry),
          locate(groups, group) + offsets[entry] + locate(row, index - rows * row_size)};
}

TC_INLINE void copy_word(u8* to, const u8* from, int bits) {
  if (bits < 128) return store_word(to, bits, load_word(from, bits));
  *reinterpret_cast<Quad*>(to) = *reinterpret_cast<const Quad*>(from);
}

}  // namespace tc::cuda
