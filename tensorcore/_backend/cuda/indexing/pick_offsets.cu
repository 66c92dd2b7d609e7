// Writes `earlier + index * stride` for indices of the format INDEX, along an axis of this length.
// `outside`, if there is one, counts back from the end to the first index that misses the axis.
#include "runtime/access.h"
#include "cast/convert.h"

namespace tc::cuda {

TC_KERNEL(256)
pick_offsets(i64* offsets, Input indices, Input earlier, i64 size, i64 length, i64 stride,
             u64* outside) {
  const i64 pick = thread_number();
  if (pick >= size) return;
  i64 index = decode_integer(load_code(indices.data, locate(indices, pick), INDEX.bits), INDEX);
  if (INDEX.is_signed && index < 0) index += length;
  if (outside && u64(index) >= u64(length)) atomicMax(outside, u64(size - pick));
  const u64 base = earlier.data ? load_code(earlier.data, locate(earlier, pick), 64) : 0;
  offsets[pick] = i64(base + u64(index) * u64(stride));
}

}  // namespace tc::cuda
