// Float64 functions on any number of lanes, good to a few ulps.
#pragma once

#include "shared/math.h"

namespace tc::TC_ISA {

constexpr double kWideInf = __builtin_inf();
constexpr double kWideNaN = __builtin_nan("");
constexpr double kWideRounder = 0x1.8p52;
constexpr double kWideLn2High = 0x1.62e42fee00000p-1, kWideLn2Low = 0x1.a39ef35793c76p-33;

// Fused only on a GPU. Not every CPU has the instruction, and all must give a pair the same score.
template <class F>
TC_INLINE F wide_fma(F a, F b, F c) {
  if constexpr (sizeof(F) == sizeof(double)) return fma(a, b, c);
  return a * b + c;
}

template <class F, class... Rest>
TC_INLINE F wide_polynomial(F x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<F>(first);
  } else {
    return wide_fma(wide_polynomial(x, rest...), x, splat<F>(first));
  }
}

// The power of two that brings a row near 1, if its largest magnitude is so far from 1 that sums
// of squares could leave the range. Otherwise 1.
TC_INLINE double moderating_scale(double peak) {
  const bool is_extreme = (peak > 0 && peak < 0x1p-160) || (peak > 0x1p160 && peak < kWideInf);
  return is_extreme ? as_float(max<i64>(2046 - (as_int(peak) >> 52), 1) << 52) : 1;
}

// With x = 2^n m and s = (m - 1) / (m + 1), ln m is 2 atanh s.
template <class F>
TC_INLINE F wide_log(F x) {
  constexpr i64 kRootHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
  const auto subnormal = x < 0x1p-1022;
  const Uint<F> bits = as_uint(subnormal ? x * 0x1p52 : x) + (kOne - kRootHalf);
  const F n =
      as_float((bits >> 52) | as_uint(0x1p52)) - (0x1p52 + 1023) - (subnormal ? splat<F>(52) : F{});
  const F m = as_float((bits & 0xfffffffffffff) + kRootHalf);
  const F s = (m - 1) / (m + 1), square = s * s, fourth = square * square;
  const F even = wide_polynomial(fourth, 2. / 3, 2. / 7, 2. / 11, 2. / 15, 2. / 19);
  const F odd = wide_polynomial(fourth, 2. / 5, 2. / 9, 2. / 13, 2. / 17, 2. / 21);
  const F rest = wide_fma(s * square, wide_fma(odd, square, even), n * kWideLn2Low);
  const F edge = x == 0 ? splat<F>(-kWideInf) : x < 0 ? splat<F>(kWideNaN) : x;
  return (x > 0) & (x < kWideInf) ? n * kWideLn2High + (s * 2 + rest) : edge;
}

template <class F>
TC_INLINE F wide_exp(F x) {
  x = clamp(x, -750, 710);
  const F rounded = x * 0x1.71547652b82fep0 + kWideRounder;
  const F n = rounded - kWideRounder;
  const F r = (x - n * kWideLn2High) - n * kWideLn2Low, square = r * r;
  const F even =
      wide_polynomial(square, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600);
  const F odd = wide_polynomial(square, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800,
                                1. / 6227020800);
  return scale(1 + wide_fma(wide_fma(odd, r, even), square, r),
               as_int(rounded) - as_int(kWideRounder));
}

}  // namespace tc::TC_ISA
