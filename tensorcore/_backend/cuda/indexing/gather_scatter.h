// Items are ordered by the axes before the indexed ones, then by entry in `offsets`, then along a
// row. An item has BITS bits. With WHOLE_WORDS that is 8 to 128, and every item is aligned.
#pragma once

#include "runtime/words.h"

namespace tc::cuda {

// Divides numbers below 2^63 by a multiplication. A GPU divides 64 bits in a long subroutine.
struct Divisor {
  u64 size, multiplier, shift;

  TC_INLINE u64 quotient(u64 n) const { return __umul64hi(2 * n, multiplier) >> shift; }
};

// Which views have one axis, and so need no division.
struct Flat {
  bool dense, groups, row;
};

TC_INLINE i64 locate_item(const View& view, bool is_flat, i64 index) {
  return is_flat ? view.offset + index * view.strides[0] : locate(view, index);
}

struct Item {
  i64 entry;
  i64 bit;
};

TC_INLINE Item item_at(const View& groups, const View& row, const i64* offsets,
                       const Divisor& entries, const Divisor& row_size, i64 index) {
  const u64 rows = row_size.quotient(index), column = index - rows * row_size.size;
  const u64 group = entries.quotient(rows), entry = rows - group * entries.size;
  return {i64(entry), locate_item(groups, FLAT.groups, group) + offsets[entry] +
                          locate_item(row, FLAT.row, column)};
}

TC_INLINE void copy_word(u8* to, const u8* from, int bits) {
  if (bits < 128) return store_word(to, bits, load_word(from, bits));
  *reinterpret_cast<Quad*>(to) = *reinterpret_cast<const Quad*>(from);
}

}  // namespace tc::cuda
