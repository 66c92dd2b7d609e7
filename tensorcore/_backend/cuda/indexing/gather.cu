// Gathers items into a new array. A thread writes one word or one run, so no two share a byte.
#include "indexing/gather_scatter.h"

namespace tc::cuda {

TC_KERNEL(256)
gather(Output dense, Input groups, Input row, const i64* offsets, i64 entries, i64 row_size,
       i64 size) {
  const i64 first = thread_number() * (WHOLE_WORDS ? 1 : kRun);
  if (first >= size) return;
  const auto bit_of = [&](i64 index) TC_LAMBDA {
    return item_at(groups, row, offsets, entries, row_size, index).bit;
  };
  if (WHOLE_WORDS) {
    u8* to = dense.data + (dense.offset >> 3) + first * (BITS / 8);
    return copy_word(to, groups.data + (bit_of(first) >> 3), BITS);
  }
  const int count = int(min(size - first, i64(kRun)));
  Run run{};
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    if (j < count) run.codes[j] = load_code(groups.data, bit_of(first + j), BITS);
  }
  store_run(dense, BITS, first, count, run);
}

}  // namespace tc::cuda
