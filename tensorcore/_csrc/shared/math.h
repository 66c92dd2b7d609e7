// Float32 functions on any number of lanes. The polynomials are weighted minimax fits.
// docs/arithmetic.md states each function's bound, which holds with or without a fused `fma`.
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

constexpr float kInf = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");
constexpr float kLog2E = 1.44269504f;
// ln 2 in two parts. The first is short, so its product with an exponent is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
// Adding this rounds to an integer, and leaves that integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

// c0 + c1 x + c2 x^2 + ...
template <class F, class... Rest>
TC_INLINE F polynomial(F x, Scalar<F> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<F>(first);
  } else {
    return fma(polynomial(x, rest...), x, splat<F>(first));
  }
}

template <class F>
TC_INLINE F add_product(F sum, F x, Scalar<F> factor) {
  return fma(x, splat<F>(factor), sum);
}

// Keeps NaN.
template <class F>
TC_INLINE F clamp(F x, Scalar<F> low, Scalar<F> high) {
  return max(splat<F>(low), min(splat<F>(high), x));
}

template <class I>
TC_INLINE Float<I> power_of_two(I exponent) {
  return as_float(as_uint(exponent + Ieee<I>::kBias) << Ieee<I>::kMantissa);
}

// e^(x + tail) is 2^exponent (1 + the value returned). `tail` is small.
template <bool kHasTail = false, class F>
TC_INLINE F reduced_expm1(F x, Int<F>& exponent, F tail = F{}) {
  const F rounded = add_product(splat<F>(kRounder), kHasTail ? x + tail : x, kLog2E);
  const F n = rounded - kRounder;
  exponent = as_int(rounded) - as_int(kRounder);
  F r = add_product(add_product(x, n, -kLn2High), n, -kLn2Low);
  if constexpr (kHasTail) r += tail;
  const F p = polynomial(r, 0.49999997f, 0.16666542f, 0.041667428f, 0.0083668735f, 0.0013872198f);
  return fma(p, r * r, r);
}

// In two steps, so that results reach the subnormals and infinity.
template <class F>
TC_INLINE F scale(F x, Int<F> exponent) {
  const Int<F> half = exponent >> 1;
  return x * power_of_two(half) * power_of_two(exponent - half);
}

// e^x times 2^shift, for a shift of -1 to 1.
template <class F>
TC_INLINE F exp(F x, int shift = 0) {
  Int<F> exponent;
  if (__builtin_expect(!any((as_int(x) & Ieee<F>::kMagnitude) > as_int(85.0f)), 1)) {
    // Normal results, with the same bits in fewer steps.
    const F fraction = reduced_expm1(x, exponent);
    return as_float(as_uint(fraction + 1) + (as_uint(exponent + shift) << 23));
  }
  const F fraction = reduced_expm1(clamp(x, -105, 90), exponent);
  return scale(fraction + 1, exponent + shift);
}

template <class F>
TC_INLINE F expm1(F x) {
  Int<F> exponent;
  const F fraction = reduced_expm1(clamp(x, -20, 89), exponent);
  const F half = power_of_two(exponent - 1);
  return fabs(x) < 0x1p-25f ? x : fma(half, fraction, half - 0.5f) * 2;
}

// For positive finite x: x is 2^exponent (1 + f), and ln(1 + f) is f + the value returned.
template <class F>
TC_INLINE F reduced_log(F x, F& exponent, F& f) {
  constexpr i32 kRootHalf = 0x3f3504f3;
  const auto subnormal = x < 0x1p-126f;
  const Int<F> bits = as_int(subnormal ? x * 0x1p23f : x) - kRootHalf;
  exponent = to_float(bits >> 23) - (subnormal ? splat<F>(23) : F{});
  f = as_float((bits & 0x7fffff) + kRootHalf) - 1;
  const F square = f * f;
  const F even =
      polynomial(square, -0.49999988f, -0.250016f, -0.16608754f, -0.1324476f, -0.076235846f);
  const F odd = polynomial(square, 0.33333325f, 0.20002002f, 0.1418115f, 0.12909201f);
  return square * fma(odd, f, even);
}

template <class F>
TC_INLINE F with_log_edges(F x, F logarithm) {
  const F edge = x == 0 ? splat<F>(-kInf) : x < 0 ? splat<F>(kNaN) : x;
  return (x > 0) & (x < kInf) ? logarithm : edge;
}

// ln(x) + tail, for a small tail.
template <class F>
TC_INLINE F log_plus(F x, F tail) {
  F exponent, f;
  F rest = reduced_log(x, exponent, f);
  rest += add_product(tail, exponent, kLn2Low);
  return with_log_edges(x, add_product(f + rest, exponent, kLn2High));
}

template <class F>
TC_INLINE F log(F x) {
  return log_plus(x, F{});
}

template <class F>
TC_INLINE F log1p(F x) {
  const F sum = 1 + x;
  return sum == 1 ? x : log_plus(sum, (x - (sum - 1)) / sum);
}

template <class F>
TC_INLINE F log2(F x) {
  F exponent, f;
  const F rest = reduced_log(x, exponent, f);
  return with_log_edges(x, add_product(rest * kLog2E, f, kLog2E) + exponent);
}

// For |x| up to kSinCosLimit. Past it, three parts of pi are too few.
constexpr float kSinCosLimit = 0x1p16f;

template <class F>
TC_INLINE void sincos(F x, F& sine, F& cosine) {
  const F rounded = add_product(splat<F>(kRounder), fabs(x), 0.63661977f), n = rounded - kRounder;
  F r = fma_exact(n, splat<F>(-1.57079637f), fabs(x));
  r = fma_exact(n, splat<F>(4.37113883e-8f), r);
  r = fma_exact(n, splat<F>(1.71512451e-15f), r);
  const F z = r * r;
  const F s = fma(polynomial(z, -0.16666654f, 0.008332095f, -0.00019505541f), z * r, r);
  const F c = polynomial(z, 1.0f, -0.5f, 0.04166664f, -0.001388713f, 2.441208e-05f);
  const Uint<F> quadrant = as_uint(rounded);
  const auto swapped = (quadrant & 1) != 0;
  constexpr u32 kSign = 0x80000000;
  sine = as_float(as_uint(swapped ? c : s) ^ ((quadrant << 30 ^ as_uint(x)) & kSign));
  cosine = as_float(as_uint(swapped ? s : c) ^ ((quadrant + 1) << 30 & kSign));
}

template <class F>
TC_INLINE F atan2(F y, F x) {
  constexpr float kHalfPi = 1.57079637f, kHalfPiLow = -4.37113883e-8f;
  const F a = fabs(x), b = fabs(y);
  const F equal = a == 0 ? F{} : splat<F>(1);
  const F q = a == b ? equal : min(a, b) / max(a, b), z = q * q;
  const F p = polynomial(z, -0.33333153f, 0.19993769f, -0.14211024f, 0.10665893f, -0.075519934f,
                         0.043209426f, -0.01636652f, 0.0029203598f);
  F angle = fma(p, z * q, q);
  angle = b > a ? kHalfPi - (angle - kHalfPiLow) : angle;
  angle = as_int(x) < 0 ? 2 * kHalfPi - (angle - 2 * kHalfPiLow) : angle;
  return (x != x) | (y != y) ? x + y : copysign(angle, y);
}

template <class F>
TC_INLINE F tanh(F x) {
  const F t = expm1(2 * min(splat<F>(10), fabs(x)));
  return copysign(t / (t + 2), x);
}

template <class F>
TC_INLINE F sigmoid(F x) {
  const F small = exp(-fabs(x));
  return (x < 0 ? small : splat<F>(1)) / (1 + small);
}

// `times` erfc(a sqrt(k)), for a from 0 to where that underflows, and k of 1 or 1/2.
template <class F>
TC_INLINE F scaled_erfc(F a, float k, F times) {
  const F t = 2 / add_product(splat<F>(2), a, sqrt(k));
  const F p =
      polynomial(1 - 2 * t, 0.51079136f, -0.34358045f, 0.13973558f, -0.018217966f, -0.0107496185f,
                 0.0032178725f, 0.0015152817f, -0.00036582263f, -0.0002576359f, -1.8636361e-05f);
  // The square of the top 12 bits is exact, which e^(-a^2) needs.
  const F high = as_float(as_uint(a) & 0xfffff000);
  Int<F> exponent;
  const F fraction = reduced_expm1<true>(high * high * -k, exponent, (high - a) * (high + a) * k);
  const F factor = times * t * p;
  return scale(fma(factor, fraction, factor), exponent);
}

template <class F>
TC_INLINE F erfc(F x) {
  const F tail = scaled_erfc(min(splat<F>(10.5f), fabs(x)), 1, splat<F>(1));
  return x < 0 ? 2 - tail : tail;
}

template <class F>
TC_INLINE F erf(F x) {
  const F p = polynomial(x * x, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f, 0.005187162f,
                         -0.0007997853f, 7.806903e-05f);
  const F tail = scaled_erfc(min(splat<F>(4), fabs(x)), 1, splat<F>(1));
  return fabs(x) < 1 ? fma(p, x, x) : copysign(1 - tail, x);
}

// x times the normal distribution function, with no cancellation in the lower tail.
template <class F>
TC_INLINE F gelu(F x) {
  const F a = min(splat<F>(15), fabs(x));
  const F tail = scaled_erfc(a, 0.5f, 0.5f * a);
  return as_int(x) < 0 ? -tail : x - tail;
}

// Float64 lanes, with the 40 bits or so that a float32 `pow` needs. x is a float32's value.
template <class D>
TC_INLINE D wide_log2(D x) {
  constexpr u64 kRootHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
  const Uint<D> bits = as_uint(x) + (kOne - kRootHalf);
  const D exponent = as_float(bits >> 52 | as_uint(0x1p52)) - (0x1p52 + 1023);
  const D m = as_float((bits & 0xfffffffffffff) + kRootHalf), s = (m - 1) / (m + 1);
  const D series = polynomial(s * s, 1.0, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13);
  return with_log_edges(x, add_product(exponent, s * series, 2.8853900817779268));
}

template <class D>
TC_INLINE D wide_exp2(D x) {
  constexpr double kWideRounder = 0x1.8p52;
  x = clamp(x, -200, 200);
  const D rounded = x + kWideRounder, r = (x - (rounded - kWideRounder)) * 0.6931471805599453;
  const D series = polynomial(r, 1.0, 1.0, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040,
                              1. / 40320, 1. / 362880);
  return series * power_of_two(as_int(rounded) - as_int(kWideRounder));
}

}  // namespace tc::TC_ISA
