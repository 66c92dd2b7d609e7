// A binary search for each needle, of the format NEEDLE, among ascending values of the format
// ORDERED. Both are compared in the 64-bit format COMMON, with NaN last.
#include "cast/convert.h"
#include "runtime/words.h"

namespace tc::cuda {

enum Answer { kLeft, kRight, kPresent, kAbsent };

TC_INLINE u64 common_code(const View& view, i64 bit, const Format& format) {
  return convert(load_code(view.data, bit, format.bits), format, COMMON, 0);
}

TC_INLINE bool is_below(u64 a, u64 b) {
  if (COMMON.format.kind != kFloat) return COMMON.format.is_signed ? i64(a) < i64(b) : a < b;
  const double x = value_of<double>(a), y = value_of<double>(b);
  return x < y || (x == x && y != y);
}

TC_INLINE bool is_equal(u64 a, u64 b) {
  return COMMON.format.kind == kFloat ? value_of<double>(a) == value_of<double>(b) : a == b;
}

// `found` holds int64 places, or bools for the last two kinds of ANSWER.
TC_KERNEL(256) search_sorted(u8* found, Input needles, Input ordered, i64 size) {
  const i64 index = thread_number();
  if (index >= size) return;
  const u64 needle = common_code(needles, locate(needles, index), NEEDLE);
  const auto at = [&](i64 place) TC_LAMBDA {
    return common_code(ordered, ordered.offset + place * ordered.strides[0], ORDERED);
  };
  i64 low = 0;
  for (i64 high = ordered.sizes[0]; low < high;) {
    const i64 middle = low + (high - low) / 2;
    const u64 value = at(middle);
    const bool passes = ANSWER == kRight ? !is_below(needle, value) : is_below(value, needle);
    low = passes ? middle + 1 : low;
    high = passes ? high : middle;
  }
  if (ANSWER <= kRight) return store_word(found + 8 * index, 64, low);
  found[index] = (low < ordered.sizes[0] && is_equal(at(low), needle)) == (ANSWER == kPresent);
}

}  // namespace tc::cuda
