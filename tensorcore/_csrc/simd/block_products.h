// Further vector operations, for products of quantized operands.
#pragma once

#include "simd/products.h"

namespace tc::TC_ISA {

// `permute` gives the lanes of x at `index`, modulo the number of lanes. `multiply_high` gives the
// top 16 bits of each product. Within each segment, `deinterleave` gives `a` the even lanes of both
// vectors, and `b` the odd ones.
#if TC_VECTOR_BYTES == 64
TC_INLINE f32v permute(f32v x, i32v index) { return _mm512_permutexvar_ps(__m512i(index), x); }
TC_INLINE u16v multiply_high(u16v a, u16v b) {
  return u16v(_mm512_mulhi_epu16(__m512i(a), __m512i(b)));
}
TC_INLINE i16v multiply_high(i16v a, i16v b) {
  return i16v(_mm512_mulhi_epi16(__m512i(a), __m512i(b)));
}
TC_INLINE void deinterleave(u32v& a, u32v& b) {
  const __m512 x = __m512(a), y = __m512(b);
  a = u32v(_mm512_shuffle_ps(x, y, 0x88)), b = u32v(_mm512_shuffle_ps(x, y, 0xdd));
}
#elif TC_VECTOR_BYTES == 32
TC_INLINE f32v permute(f32v x, i32v index) { return _mm256_permutevar8x32_ps(x, __m256i(index)); }
TC_INLINE u16v multiply_high(u16v a, u16v b) {
  return u16v(_mm256_mulhi_epu16(__m256i(a), __m256i(b)));
}
TC_INLINE i16v multiply_high(i16v a, i16v b) {
  return i16v(_mm256_mulhi_epi16(__m256i(a), __m256i(b)));
}
TC_INLINE void deinterleave(u32v& a, u32v& b) {
  const __m256 x = __m256(a), y = __m256(b);
  a = u32v(_mm256_shuffle_ps(x, y, 0x88)), b = u32v(_mm256_shuffle_ps(x, y, 0xdd));
}
#elif TC_NEON
TC_INLINE f32v permute(f32v x, i32v index) {
  return f32v(vqtbl1q_u8(uint8x16_t(x), uint8x16_t((index & 3) * 0x04040404 + 0x03020100)));
}
TC_INLINE u16v multiply_high(u16v a, u16v b) {
  const uint32x4_t low = vmull_u16(vget_low_u16(a), vget_low_u16(b));
  return vuzp2q_u16(uint16x8_t(low), uint16x8_t(vmull_high_u16(a, b)));
}
TC_INLINE i16v multiply_high(i16v a, i16v b) {
  const int32x4_t low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
  return vuzp2q_s16(int16x8_t(low), int16x8_t(vmull_high_s16(a, b)));
}
TC_INLINE void deinterleave(u32v& a, u32v& b) {
  const u32v x = a, y = b;
  a = vuzp1q_u32(x, y), b = vuzp2q_u32(x, y);
}
#endif

// Loads three vectors, and de-interleaves them: byte j of `to[i]` is `from[3 * j + i]`.
#if TC_VECTOR_BYTES == 64
TC_INLINE void load_by_threes(const u8* from, u8v* to) {
  u8v x[3];  // every third segment
  TC_UNROLL
  for (int i = 0; i < 3; ++i) {
    const u8* first = from + 16 * i;
    x[i] = u8v(shuffle<0, 1, 6, 7, 8, 9, 14, 15>(load<u64v>(first), load<u64v>(first + 96)));
  }
  const u8v place = lane_numbers<u8v>() & 15;
  TC_UNROLL
  for (u8 i = 0; i < 3; ++i) {
    // As 16 = 1 mod 3, exactly one of the three segments has an i-th byte at each place.
    const u8v picked = place % 3 == i ? x[0] : (place + 1) % 3 == i ? x[1] : x[2];
    to[i] = lookup(picked, (place * 3 + i) & 15);
  }
}
#elif TC_NEON
TC_INLINE void load_by_threes(const u8* from, u8v* to) {
  const uint8x16x3_t x = vld3q_u8(from);
  to[0] = x.val[0], to[1] = x.val[1], to[2] = x.val[2];
}
#endif

}  // namespace tc::TC_ISA
