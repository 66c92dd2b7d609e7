#include "kernels/packing.h"
#include "kernels/indexing/table.h"

namespace tc::TC_ISA {
namespace {

// The prefetch distance, in items.
constexpr i64 kLookAhead = 16;

// Calls `visit(index on the dense side, position)`.
template <class Visit>
TC_INLINE void for_each_item(const Items& items, Visit visit) {
  for (i64 group = 0; group < items.groups; ++group) {
    const i64 position = items.position + group * items.group_stride, first = group * items.entries;
    i64 entry = 0;
    for (; entry < items.entries - kLookAhead; ++entry) {
      __builtin_prefetch(items.data + ((position + items.offsets[entry + kLookAhead]) >> 3));
      visit(first + entry, position + items.offsets[entry]);
    }
    for (; entry < items.entries; ++entry) visit(first + entry, position + items.offsets[entry]);
  }
}

template <bool kPut>
TC_INLINE void move_bytes(const Items& items, u8* dense, i64 bytes) {
  for_each_item(items, [&](i64 i, i64 position) TC_LAMBDA {
    u8 *indexed = items.data + (position >> 3), *next = dense + i * bytes;
    __builtin_memcpy(kPut ? indexed : next, kPut ? next : indexed, bytes);
  });
}

template <bool kPut, class Code>
TC_INLINE void move_bits(const Items& items, Code* dense) {
  for_each_item(items, [&](i64 i, i64 position) TC_LAMBDA {
    if (kPut) return write_bits(items.data, position, items.bits, dense[i]);
    dense[i] = Code(read_value(items.data, position, items.bits));
  });
}

template <bool kPut>
void move(const Items items, u8* dense) {
  // A size known here turns the copy into one load and one store.
  if (items.bits == 8) return move_bytes<kPut>(items, dense, 1);
  if (items.bits == 16) return move_bytes<kPut>(items, dense, 2);
  if (items.bits == 32) return move_bytes<kPut>(items, dense, 4);
  if (items.bits == 64) return move_bytes<kPut>(items, dense, 8);
  if (items.bits == 128) return move_bytes<kPut>(items, dense, 16);
  if (items.bits % 8 == 0) return move_bytes<kPut>(items, dense, items.bits / 8);
  if (items.bits < 8) return move_bits<kPut>(items, dense);
  move_bits<kPut>(items, reinterpret_cast<u16*>(dense));
}

void take(const Items* items, void* dense) { move<false>(*items, static_cast<u8*>(dense)); }

void put(const Items* items, const void* dense) {
  move<true>(*items, static_cast<u8*>(const_cast<void*>(dense)));
}

void find_offsets(const void* const* inputs, void* result, i64 n, i64, const void* parameters) {
  const IndexedAxis& axis = *static_cast<const IndexedAxis*>(parameters);
  const u8* indices = static_cast<const u8*>(inputs[0]);
  i64* offsets = static_cast<i64*>(result);
  const i64 length = axis.length, stride = axis.stride, wrap = axis.is_signed ? length : 0;
  i64 outside = 0;
  for (i64 i = 0; i < n; ++i) {
    i64 index = load<i64>(indices + 8 * i);
    index += index < 0 ? wrap : 0;
    outside |= index | (length - 1 - index);
    offsets[i] = index * stride;
  }
  if (outside < 0) __atomic_store_n(&axis.outside, 1, __ATOMIC_RELAXED);
  if (!axis.adds) return;
  for (i64 i = 0; i < n; ++i) offsets[i] += static_cast<const i64*>(inputs[1])[i];
}

}  // namespace

const IndexingKernels indexing_kernels = {take, put, find_offsets};

}  // namespace tc::TC_ISA
