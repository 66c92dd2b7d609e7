// Scatters items to their offsets, but skips those that a later entry would overwrite.
#include "indexing/gather_scatter.h"

namespace tc::cuda {

TC_KERNEL(256)
scatter(Input dense, Output groups, Input row, const i64* offsets, Divisor entries,
        Divisor row_size, i64 size, const u8* overwritten) {
  const i64 index = thread_number();
  if (index >= size) return;
  const Item item = item_at(groups, row, offsets, entries, row_size, index);
  if (overwritten && overwritten[item.entry]) return;
  const i64 from = locate_item(dense, FLAT.dense, index);
  if (WHOLE_WORDS) return copy_word(groups.data + (item.bit >> 3), dense.data + (from >> 3), BITS);
  store_code(groups.data, item.bit, BITS, load_code(dense.data, from, BITS));
}

}  // namespace tc::cuda
