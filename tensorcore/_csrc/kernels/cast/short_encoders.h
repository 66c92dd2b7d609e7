// Faster encoders for some narrow formats. They give the same codes as the general ones.
#pragma once

#include "simd/products.h"
// These templates call the vector layer's functions, so they are included after it.
#include "shared/float_codec.h"
#include "shared/integer_codec.h"

namespace tc::TC_ISA {

// From bfloat16 or float16 to a signed float of 8 bits or fewer, by nearest even, in 16-bit lanes.
// A magnitude becomes its code in fixed point, with 8 bits of fraction. Below the normal range the
// shift to that point varies by lane, so it is a multiplication by a power of two from a table.
// `encodes_in_16_bits` in conversion.pyx says which formats this serves.
template <int kSourceMantissa>
class ShortFloatEncoder : EncoderBase<float> {
  static constexpr int kSourceBias = (1 << (14 - kSourceMantissa)) - 1;
  static constexpr int kExtra = kSourceMantissa - 7;
  static constexpr i16 kInfinity = (2 * kSourceBias + 1) << kSourceMantissa;
  // Magnitudes carry this bit, so that an exponent's high byte looks up zero.
  static constexpr i16 kTop = i16(0x8000);

 public:
  TC_INLINE explicit ShortFloatEncoder(const Codec& codec) : EncoderBase(codec) {
    const int mantissa = codec.format.mantissa_bits;
    const int normal = first_normal_ - 127 + kSourceBias, negligible = normal - mantissa - 2;
    floor_ = i16(kTop | max(negligible, 0) << 7);
    ceiling_ = i16(kTop | ((overflow_code_ << (7 - mantissa)) + ((normal - 1) << 7)));
    normal_ = i16(0xff00 | normal);
    const u8v position = (lane_numbers<u8v>() - u8(negligible)) & 15;
    factors_ = lookup(load_table(kPowers), position);
  }

  TC_INLINE u16v operator()(u16v source) const {
    const Format& format = codec_.format;
    const i16v marked = as_int(source) | kTop;
    i16v magnitude = marked;
    // Rounding to odd keeps what a later rounding to 5 bits or fewer needs.
    if constexpr (kExtra) {
      constexpr i16 kLost = (1 << kExtra) - 1;
      magnitude = as_int((((source & kLost) + kLost) | (source & 0x7fff)) >> kExtra) | kTop;
    }
    magnitude = min(max(magnitude, splat<i16v>(floor_)), splat<i16v>(ceiling_));
    i16v exponent = min(magnitude >> 7, splat<i16v>(normal_));
    if constexpr (kExtra) exponent = max(exponent, splat<i16v>(i16(0xff01)));
    const u16v factor = u16v(lookup(factors_, u8v(exponent)));
    const u16v fixed = (as_uint(magnitude) + 128 - (as_uint(exponent) << 7)) * factor;
    const u16v code = (fixed + 127 + (fixed >> 8 & 1)) >> 8;
    u16v sign = source >> (16 - format.bits) & splat<u16v>(u16(1 << (format.bits - 1)));
    if (format.specials == kFnuz) sign = code == 0 ? u16v{} : sign;
    return marked > i16(kTop | kInfinity) ? splat<u16v>(u16(nan_code_)) : code | sign;
  }

 private:
  static constexpr u8 kPowers[16] = {0, 1, 2, 4, 8, 16, 32, 64, 128};

  i16 floor_, ceiling_, normal_;
  u8v factors_;  // by an exponent's low four bits
};

// Float32 holds the limits of an integer of up to 16 bits exactly, so this clamps before
// converting.
template <class F>
class ShortIntegerEncoder {
 public:
  TC_INLINE explicit ShortIntegerEncoder(const Codec& codec) : codec_(codec), general_(codec) {}

  TC_INLINE Int<F> operator()(F x, Uint<F> random_bits) const {
    const Format& format = codec_.format;
    if (codec_.overflow == kRaise) return general_(x, random_bits);
    // A NaN passes through, and every processor converts it to an integer whose low bits are zero.
    x = max(splat<F>(float(format.lowest)), min(splat<F>(float(format.highest)), x));
    if (codec_.rounding != kTowardZero) x = round_to_integer(x, codec_.rounding, random_bits);
    return to_int(x) & ((1 << format.bits) - 1);
  }

 private:
  Codec codec_;
  IntegerEncoder<F> general_;
};

}  // namespace tc::TC_ISA
