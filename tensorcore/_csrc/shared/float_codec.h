// Between the codes of any float format and float32 or float64 lanes.
// F is float32 only where the format `fits_32`. Branches test the format, never the data.
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

template <class F>
class FloatDecoder {
  using I = Int<F>;
  using Wide = Ieee<F>;
  using Word = typename Wide::Word;

 public:
  TC_INLINE explicit FloatDecoder(const Format& format)
      : format_(format),
        sign_bit_(Word(1) << (format.bits - format.is_signed)),
        rebias_(Word(Wide::kBias - format.bias) << Wide::kMantissa) {}

  TC_INLINE F operator()(I code) const {
    constexpr Word kOne = Word(1) << Wide::kMantissa;
    const I magnitude = code & (sign_bit_ - 1);
    const int shift = Wide::kMantissa - format_.mantissa_bits;
    I bits = as_int((as_uint(magnitude) << shift) + as_uint(rebias_));
    if (format_.has_zero) {
      // Read a subnormal as if it were in the first normal binade, then take the hidden bit away.
      const F small = as_float(as_uint(bits) + kOne) - as_float(rebias_ + kOne);
      bits = magnitude < (Word(1) << format_.mantissa_bits) ? as_int(small) : bits;
    } else {
      bits = max(bits, splat<I>(kOne / 2));  // 2^-127 is subnormal in float32
    }
    const Word max_code = Word(format_.max_code);
    if (format_.specials == kFnuz) bits = code == sign_bit_ ? Wide::kNan : bits;
    if (format_.specials <= kFn) bits = magnitude > max_code ? Wide::kNan : bits;
    if (format_.specials == kIeee) bits = magnitude == max_code + 1 ? Wide::kInfinity : bits;
    return as_float(as_uint(bits) | as_uint(code & sign_bit_) << (Wide::kBits - format_.bits));
  }

 private:
  Format format_;
  Word sign_bit_;  // above every code of an unsigned format
  Word rebias_;
};

// What both encoders do once the magnitude has its code: the sign, NaN, and what has no code.
template <class F>
class EncoderBase {
 protected:
  using I = Int<F>;
  using U = Uint<F>;
  using Wide = Ieee<F>;
  using Word = typename Wide::Word;

  TC_INLINE explicit EncoderBase(const Codec& codec) : codec_(codec) {
    const Format& format = codec.format;
    max_code_ = Word(format.max_code);
    // Infinity, or else NaN, is the code after the largest value in every format that has one.
    overflow_code_ = max_code_ + (codec.overflow == kNative && format.specials != kFinite);
    nan_code_ = format.specials == kFinite ? 0 : max_code_ + 1;
    if (format.specials == kIeee) nan_code_ |= Word(1) << (format.mantissa_bits - 1);
    first_normal_ = Wide::kBias + format.has_zero - format.bias;
  }

  TC_INLINE I finish(F x, I code) const {
    const Format& format = codec_.format;
    if (format.is_signed) {
      I sign = as_int(as_uint(x) >> (Wide::kBits - format.bits)) & (Word(1) << (format.bits - 1));
      if (format.specials == kFnuz) sign = code == 0 ? I{} : sign;
      code |= sign;
    } else {
      code = below_range(x) ? (codec_.overflow == kNative ? nan_code_ : 0) : code;
    }
    return x != x ? nan_code_ : code;
  }

  TC_INLINE auto below_range(F x) const { return codec_.format.has_zero ? x < 0 : x <= 0; }

  Codec codec_;
  Word max_code_;
  Word overflow_code_;
  Word nan_code_;
  Word first_normal_;  // F's biased exponent for the format's smallest normal value
};

// Any format and mode, in integer arithmetic. Only kStochastic reads the uniform `random_bits`.
template <class F>
class FloatEncoder : EncoderBase<F> {
  using Base = EncoderBase<F>;
  using typename Base::I;
  using typename Base::U;
  using typename Base::Wide;
  using typename Base::Word;

 public:
  TC_INLINE explicit FloatEncoder(const Codec& codec) : Base(codec) {}

  TC_INLINE I operator()(F x, U random_bits) const {
    const Codec& codec = this->codec_;
    const I magnitude = as_int(x) & Wide::kMagnitude;
    I code = round(x, magnitude, random_bits);
    if (!codec.format.has_zero) code = max(code - 1, I{});
    if (codec.overflow == kRaise) return overflowed(x, magnitude, code);
    I limit = splat<I>(this->overflow_code_);
    if (directed()) {
      const I truncated = magnitude < Wide::kInfinity ? ~away(x) : I{};
      limit = truncated != 0 ? this->max_code_ : limit;
    }
    return this->finish(x, min(code, limit));
  }

 private:
  TC_INLINE bool directed() const {
    return this->codec_.rounding >= kTowardZero && this->codec_.rounding <= kDown;
  }

  // All ones where a directed mode rounds this value away from zero.
  TC_INLINE I away(F x) const {
    const I negative = as_int(x) >> (Wide::kBits - 1);
    const Rounding mode = this->codec_.rounding;
    return mode == kTowardZero ? I{} : mode == kDown ? negative : ~negative;
  }

  // The code that the magnitude would have if the format's exponent had no top.
  TC_INLINE I round(F x, I magnitude, U random_bits) const {
    const Codec& codec = this->codec_;
    const I first_normal = splat<I>(this->first_normal_);
    const I exponent =
        min(max(as_int(as_uint(magnitude) >> Wide::kMantissa), splat<I>(1)), first_normal);
    U value = as_uint(magnitude - ((exponent - 1) << Wide::kMantissa));
    const I dropped = first_normal + (Wide::kMantissa - codec.format.mantissa_bits) - exponent;
    const U shift = as_uint(min(dropped, splat<I>(Wide::kBits - 1)));
    const U mask = (splat<U>(1) << shift) - 1;
    if (directed()) {
      value += mask & as_uint(away(x));
    } else if (codec.rounding == kStochastic) {
      value >>= as_uint(min(dropped - as_int(shift), splat<I>(Wide::kBits - 1)));
      value += random_bits >> (Wide::kBits - shift);
    } else if (codec.rounding == kNearestEven && codec.format.has_zero) {
      value += (mask >> 1) + ((value >> shift) & 1);
    } else {
      value += (mask >> 1) + 1;  // also e8m0's ties, as in ml_dtypes
    }
    return as_int(value >> shift);
  }

  TC_INLINE I overflowed(F x, I magnitude, I code) const {
    const Format& format = this->codec_.format;
    I bad = one_if<I>(code > this->max_code_);
    if (format.specials == kIeee) bad = magnitude == Wide::kInfinity ? I{} : bad;
    if (!format.is_signed) bad |= one_if<I>(this->below_range(x));
    return x != x ? Word(format.specials == kFinite) : bad;
  }
};

// Nearest even in half the instructions: adding a float whose last bit is worth one step of the
// format makes the hardware round, and leaves the code in the sum's low bits.
// That float must be finite, and the format's largest value normal.
template <class F>
class NearestEncoder : EncoderBase<F> {
  using Base = EncoderBase<F>;
  using typename Base::I;
  using typename Base::Wide;
  using typename Base::Word;

 public:
  TC_INLINE explicit NearestEncoder(const Codec& codec) : Base(codec) {
    const int mantissa = codec.format.mantissa_bits, dropped = Wide::kMantissa - mantissa;
    ceiling_ = (this->overflow_code_ << dropped) + ((this->first_normal_ - 1) << Wide::kMantissa);
    per_binade_ = (Word(1) << Wide::kMantissa) + (Word(1) << mantissa);
    base_ = (Word(dropped) << Wide::kMantissa) - (this->first_normal_ << mantissa);
  }

  TC_INLINE I operator()(F x) const {
    const I magnitude = min(as_int(x) & Wide::kMagnitude, splat<I>(ceiling_));
    const I exponent = max(magnitude >> Wide::kMantissa, splat<I>(this->first_normal_));
    const F sum = as_float(magnitude) + as_float(exponent * per_binade_ + base_);
    return this->finish(x, as_int(sum) & 0xffff);
  }

 private:
  Word ceiling_;
  Word per_binade_;
  Word base_;
};

template <class I>
TC_INLINE Float<I> decode_bfloat16(I code) {
  return as_float(as_uint(code) << 16);
}

// Nearest even, native overflow.
template <class F>
TC_INLINE Int<F> encode_bfloat16(F x) {
  const Uint<F> bits = as_uint(x);
  return x != x ? 0x7fc0 : as_int((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

}  // namespace tc::TC_ISA
