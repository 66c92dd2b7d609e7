// AVX-512 and VNNI on a processor with AVX2: SIMDe's intrinsics, and those that it lacks.
#pragma once

#include <immintrin.h>
#include <stdint.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

namespace emulated {

#define EMULATED inline __attribute__((always_inline))

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};
using Floats = VectorOf<float, 16>::Type;
using Words = VectorOf<uint32_t, 16>::Type;

template <class Result, class From, class To, class X>
EMULATED Result convert(X x) {
  constexpr int kCount = sizeof(X) / sizeof(From);
  using Source = typename VectorOf<From, kCount>::Type;
  return Result(__builtin_convertvector(Source(x), typename VectorOf<To, kCount>::Type));
}

EMULATED __m512 widen_halves(__m256i x) {
  const __m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(x));
  const __m256 high = _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1));
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}

template <int kRounding>
EMULATED __m256i narrow_to_halves(__m512 x) {
  __m256 halves[2];
  __builtin_memcpy(halves, &x, sizeof x);
  return _mm256_set_m128i(_mm256_cvtps_ph(halves[1], kRounding),
                          _mm256_cvtps_ph(halves[0], kRounding));
}

EMULATED __m512i load_words(unsigned mask, const void* from) {
  uint32_t words[16] = {};
  for (int i = 0; i < 16; ++i) {
    if (mask >> i & 1) __builtin_memcpy(words + i, static_cast<const char*>(from) + 4 * i, 4);
  }
  return _mm512_loadu_si512(words);
}

EMULATED __m512i multiply_high(__m512i a, __m512i b) {
  const Words x = Words(a), y = Words(b);
  return __m512i((x & 0xffff) * (y & 0xffff) >> 16 | ((x >> 16) * (y >> 16) & 0xffff0000));
}

EMULATED void stream(__m512i* to, __m512i x) {
  if (uintptr_t(to) % 64) __builtin_trap();
  __builtin_memcpy(to, &x, sizeof x);
}

EMULATED __m512 flushed(Words x) { return __m512((x & 0x7f800000) == 0 ? x & 0x80000000 : x); }

// As Intel's manual defines it. SIMDe's neither flushes nor adds in this order.
EMULATED __m512 dot_bfloat16(__m512 sum, Words a, Words b) {
  sum = _mm512_fmadd_ps(flushed(a & 0xffff0000), flushed(b & 0xffff0000), flushed(Words(sum)));
  return flushed(Words(_mm512_fmadd_ps(flushed(a << 16), flushed(b << 16), flushed(Words(sum)))));
}

}  // namespace emulated

// SIMDe 0.7 gives this alias the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#define _mm512_cvtepi8_epi32 emulated::convert<__m512i, int8_t, int32_t>
#define _mm512_cvtepu8_epi16 emulated::convert<__m512i, uint8_t, int16_t>
#define _mm512_cvtepu8_epi32 emulated::convert<__m512i, uint8_t, int32_t>
#define _mm512_cvtepi16_epi32 emulated::convert<__m512i, int16_t, int32_t>
#define _mm512_cvtepu16_epi32 emulated::convert<__m512i, uint16_t, int32_t>
#define _mm512_cvtepi32_epi64 emulated::convert<__m512i, int32_t, int64_t>
#define _mm512_cvtepu32_epi64 emulated::convert<__m512i, uint32_t, int64_t>
#define _mm512_cvtepi32_pd emulated::convert<__m512d, int32_t, double>
#define _mm512_cvtps_pd emulated::convert<__m512d, float, double>
#define _mm512_cvtpd_ps emulated::convert<__m256, double, float>
#define _mm512_cvtph_ps emulated::widen_halves
#define _mm512_cvtps_ph(x, rounding) emulated::narrow_to_halves<rounding>(x)
#define _mm512_maskz_loadu_epi32 emulated::load_words
#define _mm512_mulhi_epu16 emulated::multiply_high
#define _mm512_stream_si512 emulated::stream
#define _mm512_dpbf16_ps(sum, a, b) \
  emulated::dot_bfloat16(sum, emulated::Words(a), emulated::Words(b))
