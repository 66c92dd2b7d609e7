// The vector layer in portable C++. Its comments specify each function for every set.
#pragma once

#include "simd/types.h"

namespace tc::TC_ISA {

// Whether `fma` rounds once, and whether float16 converts in hardware. Only then do `widen_halves`,
// `narrow_to_halves` and `join` exist.
constexpr bool kHasFma = false;
#define TC_HAS_HALF 0

template <class V, class From>
TC_INLINE V load_converted(const void* from) {
  typedef From Narrow __attribute__((vector_size(kLanesOf<V> * sizeof(From))));
  return __builtin_convertvector(load<Narrow>(from), V);
}

// One vector, from as many narrower values in memory.
TC_INLINE i32v widen(const u8* from) { return load_converted<i32v, u8>(from); }
TC_INLINE i32v widen(const i8* from) { return load_converted<i32v, i8>(from); }
TC_INLINE i32v widen(const u16* from) { return load_converted<i32v, u16>(from); }
TC_INLINE i32v widen(const i16* from) { return load_converted<i32v, i16>(from); }
TC_INLINE i64v widen(const u32* from) { return load_converted<i64v, u32>(from); }
TC_INLINE i64v widen(const i32* from) { return load_converted<i64v, i32>(from); }
TC_INLINE f64v widen(const float* from) { return load_converted<f64v, float>(from); }
TC_INLINE f64v widen_to_doubles(const i32* from) { return load_converted<f64v, i32>(from); }
TC_INLINE u16v widen_bytes(const u8* from) { return load_converted<u16v, u8>(from); }

template <class To, class V>
TC_INLINE To join_converted(V a, V b) {
  typedef Scalar<To> Half __attribute__((vector_size(kVectorBytes / 2)));
  const Half halves[] = {__builtin_convertvector(a, Half), __builtin_convertvector(b, Half)};
  return load<To>(halves);
}

// Vectors joined in order, in narrower lanes. 16 and 32-bit integers must fit them; 64-bit wrap.
TC_INLINE u8v narrow(u16v a, u16v b) { return join_converted<u8v>(a, b); }
TC_INLINE u16v narrow(i32v a, i32v b) { return join_converted<u16v>(a, b); }
TC_INLINE u8v narrow(i32v a, i32v b, i32v c, i32v d) { return narrow(narrow(a, b), narrow(c, d)); }
TC_INLINE i32v narrow(i64v a, i64v b) { return join_converted<i32v>(a, b); }
TC_INLINE f32v narrow(f64v a, f64v b) { return join_converted<f32v>(a, b); }

template <class F>
TC_INLINE F rint_by_addition(F x) {
  const F whole_from = splat<F>(Scalar<F>(u64(1) << Ieee<F>::kMantissa));
  return fabs(x) < whole_from ? copysign((fabs(x) + whole_from) - whole_from, x) : x;
}

template <class F>
TC_INLINE F floor_by_addition(F x) {
  const F nearest = rint_by_addition(x);
  return nearest > x ? nearest - 1 : nearest;
}

TC_INLINE f32v rint(f32v x) { return rint_by_addition(x); }
TC_INLINE f64v rint(f64v x) { return rint_by_addition(x); }
TC_INLINE f32v floor(f32v x) { return floor_by_addition(x); }
TC_INLINE f64v floor(f64v x) { return floor_by_addition(x); }
TC_INLINE f32v ceil(f32v x) { return -floor(-x); }
TC_INLINE f64v ceil(f64v x) { return -floor(-x); }
TC_INLINE f32v trunc(f32v x) { return copysign(floor(fabs(x)), x); }
TC_INLINE f64v trunc(f64v x) { return copysign(floor(fabs(x)), x); }
TC_INLINE f32v sqrt(f32v x) {
  return by_lane([](float lane) { return sqrt(lane); }, x);
}
TC_INLINE f64v sqrt(f64v x) {
  return by_lane([](double lane) { return sqrt(lane); }, x);
}
TC_INLINE f32v fma(f32v a, f32v b, f32v c) { return a * b + c; }
TC_INLINE f64v fma(f64v a, f64v b, f64v c) { return a * b + c; }

// With an exact product on every set, for sums that cancel.
TC_INLINE f32v fma_exact(f32v a, f32v b, f32v c) {
  return by_lane([](double x, double y, double z) { return float(x * y + z); }, a, b, c);
}

// Whether a comparison held in any lane.
template <class Mask>
TC_INLINE bool any(Mask mask) {
  const u64v words = bit_cast<u64v>(mask);
  u64 bits = 0;
  for (int lane = 0; lane < kLanesOf<u64v>; ++lane) bits |= words[lane];
  return bits != 0;
}

TC_INLINE void multiply_wide(u32v a, u32 b, u32v& high, u32v& low) {
  for (int lane = 0; lane < kLanes; ++lane) high[lane] = u32(u64(a[lane]) * b >> 32);
  low = a * b;
}

// A table of 16 bytes, and its entry for the low four bits of each index; zero from 128 up.
constexpr bool kHasByteShuffle = false;
TC_INLINE u8v load_table(const u8* from) { return load<u8v>(from); }
TC_INLINE u8v lookup(u8v table, u8v index) {
  u8v found;
  for (int lane = 0; lane < kVectorBytes; ++lane) {
    found[lane] = index[lane] < 128 ? table[index[lane] & 15] : 0;
  }
  return found;
}

// An aligned non-temporal store. Other threads see it after `finish_streaming`.
TC_INLINE void store_streaming(void* to, u8v value) { store(to, value); }
TC_INLINE void finish_streaming() {}

}  // namespace tc::TC_ISA
