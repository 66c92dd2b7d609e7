// The vector operations that matmul kernels need. The portable forms, last, say what each means.
#pragma once

#include "simd/vector.h"

namespace tc::TC_ISA {

#if TC_VECTOR_BYTES == 64

constexpr int kRegisters = 32;

TC_INLINE i16v widen_signed_bytes(const u8* from) {
  return i16v(_mm512_cvtepi8_epi16(load<__m256i>(from)));
}
TC_INLINE i32v multiply_pairs(i16v a, i16v b) {
  return i32v(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}
TC_INLINE i16v multiply_byte_pairs(u8v a, i8v b) {
  return i16v(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
}
TC_INLINE void interleave(u8v& a, u8v& b) {
  const __m512i x = __m512i(a), y = __m512i(b);
  a = u8v(_mm512_unpacklo_epi8(x, y)), b = u8v(_mm512_unpackhi_epi8(x, y));
}
TC_INLINE void interleave(u32v& a, u32v& b) {
  const __m512i x = __m512i(a), y = __m512i(b);
  a = u32v(_mm512_unpacklo_epi32(x, y)), b = u32v(_mm512_unpackhi_epi32(x, y));
}
TC_INLINE void interleave(u64v& a, u64v& b) {
  const __m512i x = __m512i(a), y = __m512i(b);
  a = u64v(_mm512_unpacklo_epi64(x, y)), b = u64v(_mm512_unpackhi_epi64(x, y));
}
TC_INLINE u8v load_segments(const u8* from, i64 stride) {
  __m512i x = _mm512_castsi128_si512(load<__m128i>(from));
  x = _mm512_inserti32x4(x, load<__m128i>(from + stride), 1);
  x = _mm512_inserti32x4(x, load<__m128i>(from + 2 * stride), 2);
  return u8v(_mm512_inserti32x4(x, load<__m128i>(from + 3 * stride), 3));
}
TC_INLINE u8v load_first(const void* from, int words) {
  return u8v(_mm512_maskz_loadu_epi32(__mmask16((1u << words) - 1), from));
}
TC_INLINE u8v deinterleave_words(u8v x) {
  const i32v order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return u8v(_mm512_permutexvar_epi32(__m512i(order), __m512i(x)));
}
TC_INLINE f32v pick(const float* from, i32v index) {
  return _mm512_permutexvar_ps(__m512i(index), _mm512_castps256_ps512(load<__m256>(from)));
}
TC_INLINE u8v pick_words(const u8* from, i32v index) {
  return u8v(_mm512_permutexvar_epi32(__m512i(index), load<__m512i>(from)));
}
TC_INLINE f32v lookup_floats(const float* table, u32v index) {
  return _mm512_permutexvar_ps(__m512i(index), load<__m512>(table));
}

#if TC_VNNI
TC_INLINE i32v dot_int16x2(i16v a, i16v b, i32v sum) {
  return i32v(_mm512_dpwssd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
}
TC_INLINE i32v dot_int8x4(u8v a, i8v b, i32v sum) {
  return i32v(_mm512_dpbusd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
}
#endif

#if TC_BF16
// Each lane holds two bfloat16. Their products join the sum by two fused multiply-adds, that of the
// high halves first. Subnormal inputs and sums count as zero.
TC_INLINE f32v dot_bfloat16(u32v a, u32v b, f32v sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
}
#endif

#elif TC_VECTOR_BYTES == 32

constexpr int kRegisters = 16;

TC_INLINE i16v widen_signed_bytes(const u8* from) {
  return i16v(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}
TC_INLINE i32v multiply_pairs(i16v a, i16v b) {
  return i32v(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}
TC_INLINE i16v multiply_byte_pairs(u8v a, i8v b) {
  return i16v(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
}
TC_INLINE void interleave(u8v& a, u8v& b) {
  const __m256i x = __m256i(a), y = __m256i(b);
  a = u8v(_mm256_unpacklo_epi8(x, y)), b = u8v(_mm256_unpackhi_epi8(x, y));
}
TC_INLINE void interleave(u32v& a, u32v& b) {
  const __m256i x = __m256i(a), y = __m256i(b);
  a = u32v(_mm256_unpacklo_epi32(x, y)), b = u32v(_mm256_unpackhi_epi32(x, y));
}
TC_INLINE void interleave(u64v& a, u64v& b) {
  const __m256i x = __m256i(a), y = __m256i(b);
  a = u64v(_mm256_unpacklo_epi64(x, y)), b = u64v(_mm256_unpackhi_epi64(x, y));
}
TC_INLINE u8v load_segments(const u8* from, i64 stride) {
  return u8v(_mm256_set_m128i(load<__m128i>(from + stride), load<__m128i>(from)));
}
TC_INLINE u8v load_first(const void* from, int words) {
  const i32v wanted = i32v{0, 1, 2, 3, 4, 5, 6, 7} < words;
  return u8v(_mm256_maskload_ps(static_cast<const float*>(from), __m256i(wanted)));
}
TC_INLINE u8v deinterleave_words(u8v x) {
  return u8v(_mm256_permutevar8x32_epi32(__m256i(x), __m256i(i32v{0, 2, 4, 6, 1, 3, 5, 7})));
}
TC_INLINE f32v pick(const float* from, i32v index) {
  return _mm256_permutevar_ps(_mm256_broadcast_ps(reinterpret_cast<const __m128*>(from)),
                              __m256i(index));
}
TC_INLINE u8v pick_words(const u8* from, i32v index) {
  return u8v(_mm256_permutevar8x32_epi32(load<__m256i>(from), __m256i(index)));
}
TC_INLINE f32v lookup_floats(const float* table, u32v index) {
  const f32v low = _mm256_permutevar8x32_ps(load<__m256>(table), __m256i(index));
  const f32v high = _mm256_permutevar8x32_ps(load<__m256>(table + 8), __m256i(index));
  return _mm256_blendv_ps(low, high, __m256(index << 28));
}

#if TC_VNNI
TC_INLINE i32v dot_int16x2(i16v a, i16v b, i32v sum) {
  return i32v(_mm256_dpwssd_avx_epi32(__m256i(sum), __m256i(a), __m256i(b)));
}
TC_INLINE i32v dot_int8x4(u8v a, i8v b, i32v sum) {
  return i32v(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(a), __m256i(b)));
}
#endif

#else

#if TC_NEON
constexpr int kRegisters = 32;

TC_INLINE i16v widen_signed_bytes(const u8* from) { return vmovl_s8(load<int8x8_t>(from)); }
// A panel uses each vector several times, and so shares these shuffles.
TC_INLINE i32v dot_int16x2(i16v a, i16v b, i32v sum) {
  const i16v x = shuffle<0, 2, 4, 6, 1, 3, 5, 7>(a, a);
  const i16v y = shuffle<0, 2, 4, 6, 1, 3, 5, 7>(b, b);
  return vmlal_high_s16(vmlal_s16(sum, vget_low_s16(x), vget_low_s16(y)), x, y);
}
TC_INLINE i32v multiply_pairs(i16v a, i16v b) {
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
}
TC_INLINE i32v dot_int8x4(u8v a, i8v b, i32v sum) { return vdotq_s32(sum, int8x16_t(a), b); }
TC_INLINE f32v lookup_floats(const float* table, u32v index) {
  const u32v bytes = (index & 15) * 0x04040404 + 0x03020100;
  return f32v(vqtbl4q_u8(load<uint8x16x4_t>(table), uint8x16_t(bytes)));
}
#else
constexpr int kRegisters = 16;

TC_INLINE i16v widen_signed_bytes(const u8* from) { return load_converted<i16v, i8>(from); }

// Each lane's two products, added.
TC_INLINE i32v multiply_pairs(i16v a, i16v b) {
  const i32v x = i32v(a), y = i32v(b);
  return (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16);
}

// The entries of a table of 16, by the low 4 bits of each lane.
TC_INLINE f32v lookup_floats(const float* table, u32v index) {
  index &= 15;
  return f32v{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}
#endif

// The same for bytes, whose sum must fit 16 bits.
TC_INLINE i16v multiply_byte_pairs(u8v a, i8v b) {
  return i16v(u16v(a) & 0xff) * (i16v(b) << 8 >> 8) + i16v(u16v(a) >> 8) * (i16v(b) >> 8);
}

// Within each segment of 16 bytes, alternates the lanes of a and b: a gets the first halves.
TC_INLINE void interleave(u8v& a, u8v& b) {
  const u8v x = a, y = b;
  a = shuffle<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(x, y);
  b = shuffle<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(x, y);
}
TC_INLINE void interleave(u32v& a, u32v& b) {
  const u32v x = a, y = b;
  a = shuffle<0, 4, 1, 5>(x, y), b = shuffle<2, 6, 3, 7>(x, y);
}
TC_INLINE void interleave(u64v& a, u64v& b) {
  const u64v x = a, y = b;
  a = shuffle<0, 2>(x, y), b = shuffle<1, 3>(x, y);
}

// A vector whose segments lie `stride` bytes apart.
TC_INLINE u8v load_segments(const u8* from, i64) { return load<u8v>(from); }

// Reads only this many 32-bit words. The other lanes are zero.
TC_INLINE u8v load_first(const void* from, int words) {
  u32v x = {};
  for (int i = 0; i < words; ++i) x[i] = load<u32>(static_cast<const u8*>(from) + 4 * i);
  return u8v(x);
}

// De-interleaves: 32-bit word i goes to 16-byte segment i % (the number of segments).
TC_INLINE u8v deinterleave_words(u8v x) { return x; }

// `from[index]`, for indices below half the number of lanes. May read a whole vector.
TC_INLINE f32v pick(const float* from, i32v index) {
  return f32v{from[index[0]], from[index[1]], from[index[2]], from[index[3]]};
}

// The 32-bit words at `index`, of one vector. The first segment's indices must be 0, 1, 2, 3.
TC_INLINE u8v pick_words(const u8* from, i32v) { return load<u8v>(from); }

#endif

// `dot_int16x2` and `dot_int8x4` add each lane's two or four products to its sum, which wraps. The
// bytes of `a` are the 256 values from kLeastLhsByte up: unsigned on x86, signed on NEON.
#if TC_NEON
constexpr bool kHasByteDot = true;
constexpr int kLeastLhsByte = -128;
#elif TC_VNNI
constexpr bool kHasByteDot = true;
constexpr int kLeastLhsByte = 0;
#else
constexpr bool kHasByteDot = false;
constexpr int kLeastLhsByte = 0;

TC_INLINE i32v dot_int16x2(i16v a, i16v b, i32v sum) { return sum + multiply_pairs(a, b); }
TC_INLINE i32v dot_int8x4(u8v a, i8v b, i32v sum) {
  sum = dot_int16x2(i16v(u16v(a) & 0xff), i16v(b) << 8 >> 8, sum);
  return dot_int16x2(i16v(u16v(a) >> 8), i16v(b) >> 8, sum);
}
#endif

// Keeps a sum in its register. Left alone, GCC regroups integer sums and spills them.
template <class V>
TC_INLINE V pinned(V x) {
#if defined(__aarch64__)
  asm("" : "+w"(x));
#elif TC_VECTOR_BYTES < 64 || defined(__AVX512F__)  // an emulation has no register that wide
  asm("" : "+v"(x));
#endif
  return x;
}

// The sum of the lanes, by halving.
template <class T, int kBytes = kVectorBytes, class V>
TC_INLINE T add_lanes(V x) {
  if constexpr (kBytes == 16) {
    if constexpr (sizeof(T) == 4) x += shuffle<2, 3, 2, 3>(x, x);
    return x[0] + x[1];
  } else {
    typedef T Half __attribute__((vector_size(kBytes / 2)));
    const union {
      V whole;
      Half halves[2];
    } parts = {x};
    return add_lanes<T, kBytes / 2>(parts.halves[0] + parts.halves[1]);
  }
}

}  // namespace tc::TC_ISA
