#include "kernels/sort/table.h"
#include "simd/vector.h"
// After the vector layer, whose functions the templates call.
#include "shared/keys.h"

namespace tc::TC_ISA {
namespace {

template <class Code, class Function>
TC_INLINE void map_codes(const void* from, void* to, i64 n, Function function) {
  typedef Code Codes __attribute__((vector_size(kVectorBytes)));
  for (i64 at = 0; at < n * i64(sizeof(Code)); at += kVectorBytes) {
    store(static_cast<u8*>(to) + at, function(load<Codes>(static_cast<const u8*>(from) + at)));
  }
}

template <class Code>
void to_keys(const void* const* inputs, void* result, i64 n, i64, const void* parameters) {
  const KeyLayout layout = *static_cast<const KeyLayout*>(parameters);
  map_codes<Code>(inputs[0], result, n,
                  [&](auto code) TC_LAMBDA { return key_for_code<Code>(code, layout); });
}

template <class Code>
void to_codes(const void* const* inputs, void* result, i64 n, i64, const void* parameters) {
  const KeyLayout layout = *static_cast<const KeyLayout*>(parameters);
  map_codes<Code>(inputs[0], result, n,
                  [&](auto key) TC_LAMBDA { return code_for_key<Code>(key, layout); });
}

template <class Code>
i64 keep_lowest(const void* tile, i64 n, i64 start, u64 limit, Ranked* kept, i64* count, i64 room) {
  // Once the limit has settled, almost every group is rejected with one test.
  constexpr i64 kGroup = 32;
  const Code* keys = static_cast<const Code*>(tile);
  const Code highest = Code(limit);
  i64 at = 0, size = *count;
  for (; at < n && size < room; at += kGroup) {
    const i64 stop = min(at + kGroup, n);
    if (stop - at == kGroup) {
      Code lowest = Code(-1);
#pragma GCC unroll 1
      for (i64 i = 0; i < kGroup; ++i) lowest = keys[at + i] < lowest ? keys[at + i] : lowest;
      if (lowest > highest) continue;
    }
    for (i64 i = at; i < stop; ++i) {
      kept[size] = {keys[i], start + i};
      size += keys[i] <= highest;
    }
  }
  *count = size;
  return min(at, n);
}

template <class Code>
constexpr KeyKernels kKernels = {to_keys<Code>, to_codes<Code>, keep_lowest<Code>};

}  // namespace

const OrderingKernels ordering_kernels = {
    {kKernels<u8>, kKernels<u16>, kKernels<u32>, kKernels<u64>}};

}  // namespace tc::TC_ISA
