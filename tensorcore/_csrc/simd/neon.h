// The vector layer for AArch64 with the dot-product instructions.
#pragma once

#include <arm_neon.h>

#include "simd/types.h"

namespace tc::TC_ISA {

constexpr bool kHasFma = true;
#define TC_HAS_HALF 1
#define TC_NEON 1

TC_INLINE uint8x8_t load_4_bytes(const void* from) {
  return uint8x8_t(vdup_n_u32(load<u32>(from)));
}

TC_INLINE i32v widen(const u8* from) {
  return i32v(vmovl_u16(vget_low_u16(vmovl_u8(load_4_bytes(from)))));
}
TC_INLINE i32v widen(const i8* from) {
  return i32v(vmovl_s16(vget_low_s16(vmovl_s8(int8x8_t(load_4_bytes(from))))));
}
TC_INLINE i32v widen(const u16* from) { return i32v(vmovl_u16(load<uint16x4_t>(from))); }
TC_INLINE i32v widen(const i16* from) { return i32v(vmovl_s16(load<int16x4_t>(from))); }
TC_INLINE i64v widen(const u32* from) { return i64v(vmovl_u32(load<uint32x2_t>(from))); }
TC_INLINE i64v widen(const i32* from) { return i64v(vmovl_s32(load<int32x2_t>(from))); }
TC_INLINE f64v widen(const float* from) { return vcvt_f64_f32(load<float32x2_t>(from)); }
TC_INLINE f64v widen_to_doubles(const i32* from) { return vcvtq_f64_s64(int64x2_t(widen(from))); }
TC_INLINE u16v widen_bytes(const u8* from) { return u16v(vmovl_u8(load<uint8x8_t>(from))); }

// The even lanes of the narrower type are the low halves of the wider.
TC_INLINE u8v narrow(u16v a, u16v b) { return vuzp1q_u8(uint8x16_t(a), uint8x16_t(b)); }
TC_INLINE u16v narrow(i32v a, i32v b) { return vuzp1q_u16(uint16x8_t(a), uint16x8_t(b)); }
TC_INLINE u8v narrow(i32v a, i32v b, i32v c, i32v d) { return narrow(narrow(a, b), narrow(c, d)); }
TC_INLINE i32v narrow(i64v a, i64v b) { return vuzp1q_s32(int32x4_t(a), int32x4_t(b)); }
TC_INLINE f32v narrow(f64v a, f64v b) { return vcvt_high_f32_f64(vcvt_f32_f64(a), b); }

TC_INLINE f32v widen_halves(const u16* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
TC_INLINE void widen_halves(u16v halves, f32v& first, f32v& second) {
  first = vcvt_f32_f16(vget_low_f16(float16x8_t(halves)));
  second = vcvt_high_f32_f16(float16x8_t(halves));
}
TC_INLINE void narrow_to_halves(u16* to, f32v x) { store(to, vcvt_f16_f32(x)); }
TC_INLINE u16v join(HalfVector a, HalfVector b) { return vcombine_u16(a, b); }

TC_INLINE f32v rint(f32v x) { return vrndnq_f32(x); }
TC_INLINE f64v rint(f64v x) { return vrndnq_f64(x); }
TC_INLINE f32v floor(f32v x) { return vrndmq_f32(x); }
TC_INLINE f64v floor(f64v x) { return vrndmq_f64(x); }
TC_INLINE f32v ceil(f32v x) { return vrndpq_f32(x); }
TC_INLINE f64v ceil(f64v x) { return vrndpq_f64(x); }
TC_INLINE f32v trunc(f32v x) { return vrndq_f32(x); }
TC_INLINE f64v trunc(f64v x) { return vrndq_f64(x); }
// `min` and `max` keep their portable forms, because NEON's instructions treat NaN differently.

TC_INLINE f32v sqrt(f32v x) { return vsqrtq_f32(x); }
TC_INLINE f64v sqrt(f64v x) { return vsqrtq_f64(x); }
TC_INLINE f32v fma(f32v a, f32v b, f32v c) { return vfmaq_f32(c, a, b); }
TC_INLINE f64v fma(f64v a, f64v b, f64v c) { return vfmaq_f64(c, a, b); }
TC_INLINE f32v fma_exact(f32v a, f32v b, f32v c) { return fma(a, b, c); }

template <class Mask>
TC_INLINE bool any(Mask mask) {
  const uint32x4_t words = uint32x4_t(mask);
  return u64v(vpmaxq_u32(words, words))[0] != 0;
}

TC_INLINE void multiply_wide(u32v a, u32 b, u32v& high, u32v& low) {
  const uint32x4_t first = uint32x4_t(vmull_n_u32(vget_low_u32(a), b));
  const uint32x4_t second = uint32x4_t(vmull_high_n_u32(a, b));
  high = vuzp2q_u32(first, second), low = vuzp1q_u32(first, second);
}

constexpr bool kHasByteShuffle = true;
TC_INLINE u8v load_table(const u8* from) { return load<u8v>(from); }
TC_INLINE u8v lookup(u8v table, u8v index) { return vqtbl1q_u8(table, index & 0x8f); }

// These processors detect writes of whole cache lines, and then bypass the cache by themselves.
TC_INLINE void store_streaming(void* to, u8v value) { store(to, value); }
TC_INLINE void finish_streaming() {}

}  // namespace tc::TC_ISA
