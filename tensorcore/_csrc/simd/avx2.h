// The vector layer for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#include "simd/types.h"

namespace tc::TC_ISA {

constexpr bool kHasFma = true;
#define TC_HAS_HALF 1

TC_INLINE __m128i load_8_bytes(const void* from) { return _mm_cvtsi64_si128(load<i64>(from)); }

TC_INLINE i32v widen(const u8* from) { return i32v(_mm256_cvtepu8_epi32(load_8_bytes(from))); }
TC_INLINE i32v widen(const i8* from) { return i32v(_mm256_cvtepi8_epi32(load_8_bytes(from))); }
TC_INLINE i32v widen(const u16* from) { return i32v(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
TC_INLINE i32v widen(const i16* from) { return i32v(_mm256_cvtepi16_epi32(load<__m128i>(from))); }
TC_INLINE i64v widen(const u32* from) { return i64v(_mm256_cvtepu32_epi64(load<__m128i>(from))); }
TC_INLINE i64v widen(const i32* from) { return i64v(_mm256_cvtepi32_epi64(load<__m128i>(from))); }
TC_INLINE f64v widen(const float* from) { return _mm256_cvtps_pd(load<__m128>(from)); }
TC_INLINE f64v widen_to_doubles(const i32* from) { return _mm256_cvtepi32_pd(load<__m128i>(from)); }
TC_INLINE u16v widen_bytes(const u8* from) {
  return u16v(_mm256_cvtepu8_epi16(load<__m128i>(from)));
}

// The packing instructions work within 128-bit halves, so a permute restores the order.
TC_INLINE u8v narrow(u16v a, u16v b) {
  return u8v(_mm256_permute4x64_epi64(_mm256_packus_epi16(__m256i(a), __m256i(b)), 0xd8));
}
TC_INLINE u16v narrow(i32v a, i32v b) {
  return u16v(_mm256_permute4x64_epi64(_mm256_packus_epi32(__m256i(a), __m256i(b)), 0xd8));
}
TC_INLINE u8v narrow(i32v a, i32v b, i32v c, i32v d) {
  const __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32(__m256i(a), __m256i(b)),
                                            _mm256_packus_epi32(__m256i(c), __m256i(d)));
  return u8v(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
TC_INLINE i32v narrow(i64v a, i64v b) {
  return i32v(_mm256_permute4x64_pd(__m256d(_mm256_shuffle_ps(__m256(a), __m256(b), 0x88)), 0xd8));
}
TC_INLINE f32v narrow(f64v a, f64v b) {
  return _mm256_set_m128(_mm256_cvtpd_ps(b), _mm256_cvtpd_ps(a));
}

TC_INLINE f32v widen_halves(const u16* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
TC_INLINE void widen_halves(u16v halves, f32v& first, f32v& second) {
  first = _mm256_cvtph_ps(_mm256_castsi256_si128(__m256i(halves)));
  second = _mm256_cvtph_ps(_mm256_extracti128_si256(__m256i(halves), 1));
}
TC_INLINE void narrow_to_halves(u16* to, f32v x) {
  store(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
TC_INLINE u16v join(HalfVector a, HalfVector b) {
  return u16v(_mm256_set_m128i(__m128i(b), __m128i(a)));
}

TC_INLINE f32v rint(f32v x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
TC_INLINE f64v rint(f64v x) { return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT); }
TC_INLINE f32v floor(f32v x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF); }
TC_INLINE f64v floor(f64v x) { return _mm256_round_pd(x, _MM_FROUND_TO_NEG_INF); }
TC_INLINE f32v ceil(f32v x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF); }
TC_INLINE f64v ceil(f64v x) { return _mm256_round_pd(x, _MM_FROUND_TO_POS_INF); }
TC_INLINE f32v trunc(f32v x) { return _mm256_round_ps(x, _MM_FROUND_TO_ZERO); }
TC_INLINE f64v trunc(f64v x) { return _mm256_round_pd(x, _MM_FROUND_TO_ZERO); }
// GCC compiles the portable forms of these four to a comparison and a blend.
TC_INLINE f32v min(f32v a, f32v b) { return _mm256_min_ps(a, b); }
TC_INLINE f64v min(f64v a, f64v b) { return _mm256_min_pd(a, b); }
TC_INLINE f32v max(f32v a, f32v b) { return _mm256_max_ps(a, b); }
TC_INLINE f64v max(f64v a, f64v b) { return _mm256_max_pd(a, b); }

TC_INLINE f32v sqrt(f32v x) { return _mm256_sqrt_ps(x); }
TC_INLINE f64v sqrt(f64v x) { return _mm256_sqrt_pd(x); }
TC_INLINE f32v fma(f32v a, f32v b, f32v c) { return _mm256_fmadd_ps(a, b, c); }
TC_INLINE f64v fma(f64v a, f64v b, f64v c) { return _mm256_fmadd_pd(a, b, c); }
TC_INLINE f32v fma_exact(f32v a, f32v b, f32v c) { return fma(a, b, c); }

template <class Mask>
TC_INLINE bool any(Mask mask) {
  return _mm256_movemask_epi8(__m256i(mask)) != 0;
}

TC_INLINE void multiply_wide(u32v a, u32 b, u32v& high, u32v& low) {
  const __m256i factor = _mm256_set1_epi32(int(b));
  const __m256i even = _mm256_mul_epu32(__m256i(a), factor);
  const __m256i odd = _mm256_mul_epu32(_mm256_srli_epi64(__m256i(a), 32), factor);
  high = u32v(_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xaa));
  low = u32v(_mm256_blend_epi32(even, _mm256_slli_epi64(odd, 32), 0xaa));
}

constexpr bool kHasByteShuffle = true;
TC_INLINE u8v load_table(const u8* from) {
  return u8v(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}
TC_INLINE u8v lookup(u8v table, u8v index) {
  return u8v(_mm256_shuffle_epi8(__m256i(table), __m256i(index)));
}

TC_INLINE void store_streaming(void* to, u8v value) {
  _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(value));
}
TC_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace tc::TC_ISA
