// Adds rows of VALUES to the rows of a TARGET. `order` sorts the positions stably. A thread has one
// column of one entry, and that of a position's first entry sums them all.
// `values` has the axes of the entries, and `row` the rest.
#include "cast/convert.h"
#include "indexing/gather_scatter.h"

namespace tc::cuda {

// As `load_code`, but atomic where other threads may be writing the rest of the code's bytes.
TC_INLINE u64 load_shared_code(u8* data, i64 bit, int bits) {
  if (bits % 8 == 0) return load_code(data, bit, bits);
  u8* at = data + (bit >> 3);
  const int past_word = int(reinterpret_cast<u64>(at) & 3), shift = 8 * past_word + int(bit & 7);
  u32* words = reinterpret_cast<u32*>(at - past_word);
  u64 both = atomicOr(words, 0u);
  if (shift + bits > 32) both |= u64(atomicOr(words + 1, 0u)) << 32;
  return both >> shift & low_bits(bits);
}

TC_KERNEL(256)
add_at(Output target, Input values, Input row, const i64* positions, const i64* order, i64 entries,
       Divisor row_size) {
  const i64 index = thread_number(), width = row_size.size;
  const i64 first = row_size.quotient(index), column = index - first * width;
  if (first >= entries) return;
  const i64 position = positions[order[first]];
  if (first > 0 && positions[order[first - 1]] == position) return;
  const i64 bit = locate_item(target, FLAT.dense, position * width + column);
  const Format format = TARGET.format;
  const bool is_float = format.kind == kFloat;
  const u64 old = load_shared_code(target.data, bit, format.bits);
  double real = is_float ? decode<double>(old, format) : 0;
  u64 whole = is_float ? 0 : decode_integer(old, format);
  const i64 in_row = locate_item(row, FLAT.row, column);
  for (i64 at = first; at < entries && positions[order[at]] == position; ++at) {
    const i64 from = locate_item(values, FLAT.groups, order[at]) + in_row;
    const u64 code = load_code(values.data, from, VALUES.bits);
    if (is_float) real += decode<double>(code, VALUES);
    if (!is_float) whole += decode_integer(code, VALUES);
  }
  const u64 sum = is_float ? encode(real, TARGET, 0) : encode(i64(whole), TARGET, 0);
  store_code(target.data, bit, format.bits, sum);
}

}  // namespace tc::cuda
