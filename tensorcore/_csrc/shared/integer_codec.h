// Between integer formats and floats, and from one integer format to another.
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

// Uniform in [0, 1), from the top of `random_bits`.
template <class U>
TC_INLINE Float<U> unit_interval(U random_bits) {
  using Wide = Ieee<U>;
  constexpr auto kOne = Scalar<U>(Wide::kBias) << Wide::kMantissa;
  return as_float(random_bits >> (Wide::kBits - Wide::kMantissa) | kOne) - 1;
}

template <class F>
TC_INLINE F round_to_integer(F x, Rounding mode, Uint<F> random_bits) {
  if (mode == kTowardZero) return trunc(x);
  if (mode == kNearestEven) return rint(x);
  if (mode == kUp) return ceil(x);
  if (mode == kDown) return floor(x);
  const F whole = trunc(fabs(x)), rest = fabs(x) - whole;
  const auto away = mode == kStochastic ? unit_interval(random_bits) < rest : rest >= 0.5f;
  return copysign(away ? whole + 1 : whole, x);
}

// A whole number in [-2^63, 2^64) as two's complement. AVX2 has no such instruction, so each half
// is read out of a float whose last bit is worth 1.
template <class F>
TC_INLINE Int<F> whole_to_int(F x) {
  if constexpr (Ieee<F>::kBits == 32) {
    return to_int(x);
  } else {
    constexpr double kMagic = 0x1.8p52;
    const F high = floor(x * 0x1p-32), low = x - high * 0x1p32;
    return as_int((as_uint(high + kMagic) << 32) | (as_uint(low + kMagic) & 0xffffffff));
  }
}

// Floats to the codes of an integer format, saturating. F is float32 only where it `fits_32`.
template <class F>
class IntegerEncoder {
  using I = Int<F>;
  using Word = Scalar<I>;

 public:
  TC_INLINE explicit IntegerEncoder(const Codec& codec)
      : codec_(codec),
        lowest_(Scalar<F>(codec.format.lowest)),
        beyond_(Scalar<F>(codec.format.highest) + 1),
        mask_(Word(~u64(0) >> (64 - codec.format.bits))) {}

  TC_INLINE I operator()(F x, Uint<F> random_bits) const {
    const F whole = round_to_integer(x, codec_.rounding, random_bits);
    if (codec_.overflow == kRaise) return whole >= lowest_ ? one_if<I>(whole >= beyond_) : 1;
    // NaN fails the comparison too, and so becomes zero.
    const I code = whole_to_int(whole < beyond_ ? max(whole, splat<F>(lowest_)) : F{});
    return (whole >= beyond_ ? Word(codec_.format.highest) : code) & mask_;
  }

 private:
  Codec codec_;
  Scalar<F> lowest_;
  Scalar<F> beyond_;  // highest + 1: a power of two, so exact where `highest` is not
  Word mask_;
};

// Integers to the codes of an integer format. V is unsigned only for uint64 values.
template <class V>
class IntegerNarrower {
  using Word = Scalar<V>;
  static constexpr bool kSigned = Word(-1) < 0;

 public:
  TC_INLINE explicit IntegerNarrower(const Codec& codec)
      : overflow_(codec.overflow),
        lowest_(kSigned ? Word(codec.format.lowest) : 0),
        highest_(Word(min(codec.format.highest, kSigned ? u64(Ieee<V>::kMagnitude) : ~u64(0)))),
        mask_(Word(~u64(0) >> (64 - codec.format.bits))) {}

  TC_INLINE Int<V> operator()(V x) const {
    if (overflow_ == kNative) return as_int(x & mask_);
    const V clamped = min(max(x, splat<V>(lowest_)), splat<V>(highest_));
    return overflow_ == kRaise ? one_if<Int<V>>(clamped != x) : as_int(clamped & mask_);
  }

 private:
  Overflow overflow_;
  Word lowest_;
  Word highest_;
  Word mask_;
};

// Int64 or uint64 lanes to float64, rounded once in any mode.
template <class V>
TC_INLINE Float<V> wide_integer_to_float(V x, Rounding mode, Uint<V> random_bits) {
  using F = Float<V>;
  using I = Int<V>;
  constexpr bool kSigned = Scalar<V>(-1) < 0;
  const Uint<V> biased = as_uint(x) ^ u64(kSigned) << 63;
  const F high = as_float(biased >> 32 | as_uint(0x1p84)) - (0x1p84 + kSigned * 0x1p63);
  const F low = as_float((biased & 0xffffffff) | as_uint(0x1p52)) - 0x1p52;
  const F nearest = high + low;
  if (mode == kNearestEven) return nearest;

  const F error = low - (nearest - high);
  const I inner = as_int(nearest) - one_if<I>(error * nearest < 0);
  const F rest = fabs((nearest - as_float(inner)) + error);
  const F step = fabs(as_float(inner + 1) - as_float(inner));
  const I inexact = one_if<I>(rest > 0);
  if (mode == kToOdd) return as_float(inner | inexact);
  I away{};
  if (mode == kNearestAway) away = one_if<I>(rest + rest >= step);
  if (mode == kUp) away = one_if<I>(nearest > 0);
  if (mode == kDown) away = one_if<I>(nearest < 0);
  if (mode == kStochastic) away = one_if<I>(unit_interval(random_bits) * step < rest);
  return as_float(inner + (away & inexact));
}

}  // namespace tc::TC_ISA
