// Add, subtract or multiply aligned rows of float16, or of bfloat16 if BFLOAT, two values at once.
// float32 has over twice their precision, so one rounding here gives the bits that map.cu would.
#include "runtime/access.h"
#include "ptx.h"

namespace tc::cuda {

enum HalfOperation { kAdd, kSubtract, kMultiply };

// sm_80 has only the fused instruction for bfloat16.
TC_INLINE u32 combine(u32 x, u32 y) {
  constexpr u32 kSigns = 0x80008000;
  const u32 one = BFLOAT ? 0x3f803f80 : 0x3c003c00;
  const u32 factor = OPERATION == kMultiply ? x : OPERATION == kAdd ? one : one | kSigns;
  const u32 term = OPERATION == kMultiply ? kSigns : x;
  return BFLOAT ? fma_bfloat16x2(y, factor, term) : fma_float16x2(y, factor, term);
}

TC_KERNEL(256) halves(u16* out, const u16* a, const u16* b, i64 size) {
  const i64 first = thread_number() * kRun;
  if (first + kRun > size) {
    for (i64 i = first; i < size; ++i) out[i] = u16(combine(a[i], b[i]));
    return;
  }
  const Quad x = *reinterpret_cast<const Quad*>(a + first);
  const Quad y = *reinterpret_cast<const Quad*>(b + first);
  Quad result;
#pragma unroll
  for (int w = 0; w < 4; ++w) result.words[w] = combine(x.words[w], y.words[w]);
  *reinterpret_cast<Quad*>(out + first) = result;
}

}  // namespace tc::cuda
