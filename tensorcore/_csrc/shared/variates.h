// From random words to standard variates, in float32 or float64 lanes.
//
// These series take the words themselves, so they need no range reduction and keep their relative
// accuracy next to zero. They use no `fma`, so every instruction set gives the same bits.
#pragma once

#include "shared/integer_codec.h"

#ifdef __CUDACC__
#define TC_UNROLL_SERIES _Pragma("unroll")
#else
#define TC_UNROLL_SERIES _Pragma("GCC unroll 16")
#endif

namespace tc::TC_ISA {

constexpr double kLn2 = 0.693147180559945309417;

// u = (word + 1/2) / 2^bits, in (0, 1): gives the nearest float, and the remainder in `rest`.
template <class U>
TC_INLINE Float<U> open_unit_interval(U word, Float<U>& rest) {
  using F = Float<U>;
  constexpr int kMantissa = Ieee<U>::kMantissa;
  constexpr Scalar<U> kOne = 1;
  const F coarse = unit_interval(word);
  const F fine = unit_interval(word << kMantissa | kOne << (kMantissa - 1)) *
                 (Scalar<F>(1) / (kOne << kMantissa));
  const F sum = coarse + fine;
  rest = fine - (sum - coarse);
  return sum;
}

// -ln u, for the word's u in (0, 1).
template <class U>
TC_INLINE Float<U> standard_exponential(U word) {
  using F = Float<U>;
  using Real = Scalar<F>;
  constexpr int kMantissa = Ieee<U>::kMantissa, kTerms = Ieee<U>::kBits == 32 ? 5 : 11;
  constexpr Real kWholeFrom = Real(u64(1) << kMantissa);
  F rest;
  const F u = open_unit_interval(word, rest);
  // u = m * 2^-halvings, with m within a factor of sqrt(2) of 1.
  const auto root_half = as_uint(Real(0.70710678118654752440));
  const U shifted = as_uint(u) + (as_uint(Real(1)) - root_half);
  const F m = as_float((shifted & ((Scalar<U>(1) << kMantissa) - 1)) + root_half);
  const F halvings =
      (kWholeFrom + Ieee<U>::kBias) - as_float(shifted >> kMantissa | as_uint(kWholeFrom));
  // ln m = 2 atanh s. `rest` matters only where u is next to 1, and there m is u.
  const F s = ((m - 1) + rest) / (m + 1), square = s * s;
  F series = splat<F>(Real(2) / (2 * kTerms - 1));
  TC_UNROLL_SERIES
  for (int k = kTerms - 2; k >= 0; --k) series = series * square + Real(2) / (2 * k + 1);
  return halvings * Real(kLn2) - s * series;
}

// The sum over k of (-square)^k / (2k + first)!, for a `first` of 0 or 1.
template <class F>
TC_INLINE F alternating_series(F square, int first) {
  constexpr int kTerms = Ieee<F>::kBits == 32 ? 5 : 9;
  double coefficients[kTerms] = {1};
  TC_UNROLL_SERIES
  for (int k = 1; k < kTerms; ++k) {
    coefficients[k] = -coefficients[k - 1] / ((2 * k + first - 1) * (2 * k + first));
  }
  F sum = splat<F>(Scalar<F>(coefficients[kTerms - 1]));
  TC_UNROLL_SERIES
  for (int k = kTerms - 2; k >= 0; --k) sum = sum * square + Scalar<F>(coefficients[k]);
  return sum;
}

// Box and Muller's two independent normals. The word's top three bits pick an eighth of the circle.
template <class U>
TC_INLINE void standard_normals(Float<U> exponential, U word, Float<U>& x, Float<U>& y) {
  using F = Float<U>;
  F rest;
  const F angle = open_unit_interval(word << 3 | 3, rest) * Scalar<F>(0.78539816339744830962);
  const F radius = sqrt(exponential + exponential);
  const F along = radius * alternating_series(angle * angle, 0);
  const F across = radius * angle * alternating_series(angle * angle, 1);
  const auto steep = as_int(word << 2) < 0;
  x = copysign(steep ? across : along, as_float(word));
  y = copysign(steep ? along : across, as_float(word << 1));
}

}  // namespace tc::TC_ISA
