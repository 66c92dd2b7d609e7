// Writes `earlier + index * stride` for indices of the format INDEX, along an axis of this length.
// `outside`, if there is one, becomes 1 if an index is outside the axis.
#include "runtime/access.h"
#include "cast/convert.h"

namespace tc::cuda {

TC_KERNEL(256)
index_offsets(i64* offsets, Input indices, Input earlier, i64 size, i64 length, i64 stride,
              u64* outside) {
  const i64 entry = thread_number();
  if (entry >= size) return;
  i64 index = decode_integer(load_code(indices.data, locate(indices, entry), INDEX.bits), INDEX);
  if (INDEX.is_signed && index < 0) index += length;
  if (outside && u64(index) >= u64(length)) atomicMax(outside, u64(1));
  const u64 base = earlier.data ? load_code(earlier.data, locate(earlier, entry), 64) : 0;
  offsets[entry] = i64(base + u64(index) * u64(stride));
}

}  // namespace tc::cuda
