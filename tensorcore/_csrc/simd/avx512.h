// The vector layer for AVX-512 F, BW, DQ and VL.
#pragma once

#include <immintrin.h>

#include "simd/types.h"

namespace tc::TC_ISA {

constexpr bool kHasFma = true;
#define TC_HAS_HALF 1

TC_INLINE i32v widen(const u8* from) { return i32v(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
TC_INLINE i32v widen(const i8* from) { return i32v(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
TC_INLINE i32v widen(const u16* from) { return i32v(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
TC_INLINE i32v widen(const i16* from) { return i32v(_mm512_cvtepi16_epi32(load<__m256i>(from))); }
TC_INLINE i64v widen(const u32* from) { return i64v(_mm512_cvtepu32_epi64(load<__m256i>(from))); }
TC_INLINE i64v widen(const i32* from) { return i64v(_mm512_cvtepi32_epi64(load<__m256i>(from))); }
TC_INLINE f64v widen(const float* from) { return _mm512_cvtps_pd(load<__m256>(from)); }
TC_INLINE f64v widen_to_doubles(const i32* from) { return _mm512_cvtepi32_pd(load<__m256i>(from)); }
TC_INLINE u16v widen_bytes(const u8* from) {
  return u16v(_mm512_cvtepu8_epi16(load<__m256i>(from)));
}

// The packing instructions work within 128-bit quarters, so a permute restores the order.
TC_INLINE __m512i in_order(__m512i packed) {
  return _mm512_permutexvar_epi64(__m512i(i64v{0, 2, 4, 6, 1, 3, 5, 7}), packed);
}
TC_INLINE u8v narrow(u16v a, u16v b) {
  return u8v(in_order(_mm512_packus_epi16(__m512i(a), __m512i(b))));
}
TC_INLINE u16v narrow(i32v a, i32v b) {
  return u16v(in_order(_mm512_packus_epi32(__m512i(a), __m512i(b))));
}
TC_INLINE u8v narrow(i32v a, i32v b, i32v c, i32v d) {
  const __m512i bytes = _mm512_packus_epi16(_mm512_packus_epi32(__m512i(a), __m512i(b)),
                                            _mm512_packus_epi32(__m512i(c), __m512i(d)));
  const i32v order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return u8v(_mm512_permutexvar_epi32(__m512i(order), bytes));
}
TC_INLINE i32v narrow(i64v a, i64v b) {
  const i32v low_halves = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
  return i32v(_mm512_permutex2var_epi32(__m512i(a), __m512i(low_halves), __m512i(b)));
}
TC_INLINE f32v narrow(f64v a, f64v b) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(a)), _mm512_cvtpd_ps(b), 1);
}

TC_INLINE f32v widen_halves(const u16* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
TC_INLINE void widen_halves(u16v halves, f32v& first, f32v& second) {
  first = _mm512_cvtph_ps(_mm512_castsi512_si256(__m512i(halves)));
  second = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(__m512i(halves), 1));
}
TC_INLINE void narrow_to_halves(u16* to, f32v x) {
  store(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
TC_INLINE u16v join(HalfVector a, HalfVector b) {
  return u16v(_mm512_inserti64x4(_mm512_castsi256_si512(__m256i(a)), __m256i(b), 1));
}

TC_INLINE f32v rint(f32v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
TC_INLINE f64v rint(f64v x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEAREST_INT); }
TC_INLINE f32v floor(f32v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
TC_INLINE f64v floor(f64v x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEG_INF); }
TC_INLINE f32v ceil(f32v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF); }
TC_INLINE f64v ceil(f64v x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_POS_INF); }
TC_INLINE f32v trunc(f32v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO); }
TC_INLINE f64v trunc(f64v x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_ZERO); }
// GCC compiles the portable forms of these four to a comparison and a blend.
TC_INLINE f32v min(f32v a, f32v b) { return _mm512_min_ps(a, b); }
TC_INLINE f64v min(f64v a, f64v b) { return _mm512_min_pd(a, b); }
TC_INLINE f32v max(f32v a, f32v b) { return _mm512_max_ps(a, b); }
TC_INLINE f64v max(f64v a, f64v b) { return _mm512_max_pd(a, b); }

TC_INLINE f32v sqrt(f32v x) { return _mm512_sqrt_ps(x); }
TC_INLINE f64v sqrt(f64v x) { return _mm512_sqrt_pd(x); }
TC_INLINE f32v fma(f32v a, f32v b, f32v c) { return _mm512_fmadd_ps(a, b, c); }
TC_INLINE f64v fma(f64v a, f64v b, f64v c) { return _mm512_fmadd_pd(a, b, c); }
TC_INLINE f32v fma_exact(f32v a, f32v b, f32v c) { return fma(a, b, c); }

template <class Mask>
TC_INLINE bool any(Mask mask) {
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) != 0;
}

TC_INLINE void multiply_wide(u32v a, u32 b, u32v& high, u32v& low) {
  const __m512i factor = _mm512_set1_epi32(int(b));
  const __m512i even = _mm512_mul_epu32(__m512i(a), factor);
  const __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64(__m512i(a), 32), factor);
  high = u32v(_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 32), odd));
  low = u32v(_mm512_mask_blend_epi32(0xaaaa, even, _mm512_slli_epi64(odd, 32)));
}

constexpr bool kHasByteShuffle = true;
TC_INLINE u8v load_table(const u8* from) {
  return u8v(_mm512_broadcast_i32x4(load<__m128i>(from)));
}
TC_INLINE u8v lookup(u8v table, u8v index) {
  return u8v(_mm512_shuffle_epi8(__m512i(table), __m512i(index)));
}

TC_INLINE void store_streaming(void* to, u8v value) {
  _mm512_stream_si512(static_cast<__m512i*>(to), __m512i(value));
}
TC_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace tc::TC_ISA
