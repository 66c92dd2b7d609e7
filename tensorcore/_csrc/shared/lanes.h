// Functions that mean the same for a scalar and a SIMD vector, so that one template serves both.
// simd/vector.h adds the vector forms, and must be included before any template that uses them.
#pragma once

#include "shared/format.h"

#define TC_INLINE inline __attribute__((always_inline))
#define TC_LAMBDA __attribute__((always_inline))

namespace tc::TC_ISA {

template <class F, class I, class U, class S>
struct LaneTypes {
  using Float = F;
  using Int = I;
  using Uint = U;
  using Scalar = S;
};

template <class V>
struct Lanes;
// clang-format off
template <> struct Lanes<float> : LaneTypes<float, i32, u32, float> {};
template <> struct Lanes<i32> : LaneTypes<float, i32, u32, i32> {};
template <> struct Lanes<u32> : LaneTypes<float, i32, u32, u32> {};
template <> struct Lanes<double> : LaneTypes<double, i64, u64, double> {};
template <> struct Lanes<i64> : LaneTypes<double, i64, u64, i64> {};
template <> struct Lanes<u64> : LaneTypes<double, i64, u64, u64> {};

// The types with as many lanes as V, of the same width; and the type of one lane.
template <class V> using Float = typename Lanes<V>::Float;
template <class V> using Int = typename Lanes<V>::Int;
template <class V> using Uint = typename Lanes<V>::Uint;
template <class V> using Scalar = typename Lanes<V>::Scalar;
// clang-format on

// The layout of the IEEE float as wide as a lane of V.
template <class V>
struct Ieee {
  using Word = Scalar<Int<V>>;
  static constexpr int kBits = sizeof(Word) * 8;
  static constexpr int kMantissa = kBits == 32 ? 23 : 52;
  static constexpr int kBias = kBits == 32 ? 127 : 1023;
  static constexpr Word kMagnitude = ~Scalar<Uint<V>>(0) >> 1;
  static constexpr Word kInfinity = Word(2 * kBias + 1) << kMantissa;
  static constexpr Word kNan = kInfinity | Word(1) << (kMantissa - 1);
};

template <class To, class From>
TC_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class V>
TC_INLINE Float<V> as_float(V x) {
  return bit_cast<Float<V>>(x);
}

template <class V>
TC_INLINE Int<V> as_int(V x) {
  return bit_cast<Int<V>>(x);
}

template <class V>
TC_INLINE Uint<V> as_uint(V x) {
  return bit_cast<Uint<V>>(x);
}

// Subtracting zero, unlike adding it, keeps -0.
template <class V>
TC_INLINE V splat(Scalar<V> x) {
  return x - V{};
}

// With a NaN on either side these give b, as the x86 instructions do.
template <class V>
TC_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TC_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class F>
TC_INLINE F fabs(F x) {
  return as_float(as_int(x) & Ieee<F>::kMagnitude);
}

template <class F>
TC_INLINE F copysign(F magnitude, F sign) {
  constexpr auto kMask = Ieee<F>::kMagnitude;
  return as_float((as_int(magnitude) & kMask) | (as_int(sign) & ~kMask));
}

// 1 where a comparison holds, else 0. A vector comparison gives -1, and a scalar one gives 1.
template <class I, class Mask>
TC_INLINE I one_if(Mask mask) {
  return mask ? splat<I>(1) : I{};
}

TC_INLINE float trunc(float x) { return __builtin_truncf(x); }
TC_INLINE double trunc(double x) { return __builtin_trunc(x); }
TC_INLINE float floor(float x) { return __builtin_floorf(x); }
TC_INLINE double floor(double x) { return __builtin_floor(x); }
TC_INLINE float ceil(float x) { return __builtin_ceilf(x); }
TC_INLINE double ceil(double x) { return __builtin_ceil(x); }
TC_INLINE float rint(float x) { return __builtin_rintf(x); }
TC_INLINE double rint(double x) { return __builtin_rint(x); }
TC_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
TC_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
TC_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
TC_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
TC_INLINE float fma_exact(float a, float b, float c) { return fma(a, b, c); }
TC_INLINE float to_float(i32 x) { return float(x); }
TC_INLINE i32 to_int(float x) { return i32(x); }
TC_INLINE bool any(bool mask) { return mask; }

// A scalar function of each lane.
template <class Function, class V, class... Others>
TC_INLINE V by_lane(Function function, V x, Others... others) {
  if constexpr (sizeof(V) == sizeof(Scalar<V>)) {
    return function(x, others...);
  } else {
    for (unsigned i = 0; i < sizeof(V) / sizeof(Scalar<V>); ++i)
      x[i] = function(x[i], others[i]...);
    return x;
  }
}

TC_INLINE void multiply_wide(u32 a, u32 b, u32& high, u32& low) {
  const u64 product = u64(a) * b;
  high = u32(product >> 32);
  low = u32(product);
}

}  // namespace tc::TC_ISA
