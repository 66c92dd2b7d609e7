// Gathers items into a new array. A thread writes one word or one run, so no two share a byte.
#include "indexing/gather_scatter.h"

namespace tc::cuda {

TC_KERNEL(256)
gather(Output dense, Input groups, Input row, const i64* offsets, Divisor entries, Divisor row_size,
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
  u8* to = dense.data + (dense.offset >> 3) + first / kRun * BITS;
  if (count == kRun) return store_packed_run(to, BITS, run);
#pragma unroll 1
  for (int j = 0; j < count; ++j) {
    store_code(to, j * BITS, BITS, run.codes[0]);
    shift_run(run, 0);
  }
}

}  // namespace tc::cuda
