// Casts one code to another format, with the same bits as the CPU's conversion.pyx.
// Branches test only formats and modes, which a kernel knows when it is compiled.
#pragma once

#include "ptx.h"
#include "shared/float_codec.h"
#include "shared/integer_codec.h"
#include "shared/random_bits.h"
#include "shared/philox.h"

namespace tc::cuda {

// The machine types are formats too. These take their codes to values, and back.
template <class T>
TC_INLINE T value_of(u64 code) {
  return bit_cast<T>(Uint<T>(code));
}

template <class T>
TC_INLINE u64 code_of(T value) {
  return as_uint(value);
}

TC_INLINE u64 code_of(bool value) { return value; }

TC_INLINE bool is_ieee(const Format& format, int exponent_bits, int mantissa_bits) {
  return format.kind == kFloat && format.specials == kIeee && format.is_signed &&
         format.exponent_bits == exponent_bits && format.mantissa_bits == mantissa_bits &&
         format.bias == (1 << (exponent_bits - 1)) - 1;
}

// The word that stochastic rounding uses for the value with this row-major index.
TC_COMMON u32 random_word(const RandomBits& random_bits, i64 index) {
  const u64 counter = random_bits.first + u64(index) / kRandomBitsGroup * 16 + u64(index) % 16;
  u32 words[1][4] = {
      {u32(counter), u32(counter >> 32), u32(random_bits.domain), u32(random_bits.domain >> 32)}};
  philox(words, random_bits.key);
  const u32 even = index & 32 ? words[0][2] : words[0][0];
  const u32 odd = index & 32 ? words[0][3] : words[0][1];
  return index & 16 ? odd : even;
}

// Of an integer format or bool. A uint64 keeps its bits.
TC_COMMON i64 decode_integer(u64 code, const Format& format) {
  if (format.kind == kBool) return code != 0;
  if (!format.is_signed) return i64(code);
  if (format.bits > 32) return i64(code);
  return i32(u32(code) << (32 - format.bits)) >> (32 - format.bits);
}

// Moves the fields into a float32's, then corrects the bias. A GPU multiplies subnormals at full
// speed, so this takes half the instructions of FloatDecoder.
TC_COMMON float decode_by_shifting(u32 code, const Format& format) {
  const int spare = 8 - format.exponent_bits;
  const i32 top = i32(code << (32 - format.bits));
  const float scale = as_float((254 - format.bias) << 23);
  const float x = as_float(top >> spare & (0x80000000 | 0x7fffffff >> spare)) * scale;
  const float largest = as_float(i32(format.max_code) << (23 - format.mantissa_bits)) * scale;
  const bool is_nan =
      format.specials == kFn ? fabs(x) > largest : format.specials == kFnuz && top == i32(1u << 31);
  return is_nan ? copysign(as_float(Ieee<float>::kNan), x) : x;
}

// Of a float format that `fits_32`.
TC_COMMON float decode_float(u64 code, const Format& format) {
  if (format.bits == 32) return value_of<float>(code);
  if (is_ieee(format, 8, 7)) return decode_bfloat16(i32(code));
  if (is_ieee(format, 5, 10)) return from_float16(u16(code));
  const bool shifts = format.is_signed && format.has_zero && format.specials != kIeee &&
                      format.exponent_bits < 8 && format.bias >= 0;
  return shifts ? decode_by_shifting(u32(code), format) : FloatDecoder<float>(format)(i32(code));
}

// Of any float format.
TC_COMMON double decode_double(u64 code, const Format& format) {
  if (format.bits == 64) return value_of<double>(code);
  return format.fits_32 ? decode_float(code, format) : FloatDecoder<double>(format)(i64(code));
}

// The value of a code of any format as a T. It is exact if T holds the format.
template <class T>
TC_INLINE T decode(u64 code, const Format& format) {
  if (format.kind == kFloat) {
    return format.fits_32 ? T(decode_float(code, format)) : T(decode_double(code, format));
  }
  const i64 value = decode_integer(code, format);
  return format.fits_32 ? T(i32(value)) : format.is_signed ? T(value) : T(u64(value));
}

template <class F>
TC_INLINE F clamp_to_finite(F x) {
  const F largest = as_float(Ieee<F>::kInfinity - 1);
  return max(-largest, min(largest, x));
}

// Each `encode` rounds once, to any format. Under kRaise it gives 1 for an overflow, else 0.
TC_COMMON u64 encode(double x, const Codec& to, u32 random_bits) {
  const Format& format = to.format;
  if (format.kind == kBool) return to.overflow != kRaise && x != 0;
  if (format.kind == kInteger) return IntegerEncoder<double>(to)(x, u64(random_bits) << 32);
  if (format.bits == 64) {
    return to.overflow == kRaise ? 0 : code_of(to.overflow == kSaturate ? clamp_to_finite(x) : x);
  }
  if (format.bits == 32 && to.rounding == kNearestEven && to.overflow != kRaise) {
    return code_of(to.overflow == kSaturate ? clamp_to_finite(float(x)) : float(x));
  }
  return u32(FloatEncoder<double>(to)(x, u64(random_bits) << 32));
}

TC_COMMON u64 encode(float x, const Codec& to, u32 random_bits) {
  const Format& format = to.format;
  if (format.kind == kBool) return to.overflow != kRaise && x != 0;
  if (!format.fits_32 || (format.kind == kFloat && !format.has_zero)) {
    return encode(double(x), to, random_bits);
  }
  if (format.kind == kInteger) return u32(IntegerEncoder<float>(to)(x, random_bits));
  if (format.bits == 32) {
    return to.overflow == kRaise ? 0 : code_of(to.overflow == kSaturate ? clamp_to_finite(x) : x);
  }
  if (to.rounding == kNearestEven && to.overflow != kRaise) {
    if (to.overflow == kNative && is_ieee(format, 8, 7)) return to_bfloat16(x);
    if (to.overflow == kNative && is_ieee(format, 5, 10)) return to_float16(x);
    if (format.max_exponent < 100 && format.max_code >> format.mantissa_bits) {
      return u32(NearestEncoder<float>(to)(x));
    }
  }
  return u32(FloatEncoder<float>(to)(x, random_bits));
}

template <class V>
TC_INLINE u64 encode_wide_integer(V x, const Codec& to, u32 random_bits) {
  if (to.format.kind == kBool) return to.overflow != kRaise && x != 0;
  if (to.format.kind == kInteger) return IntegerNarrower<V>(to)(x);
  const Rounding mode = to.format.bits == 64 ? to.rounding : kToOdd;
  return encode(wide_integer_to_float(x, mode, u64(random_bits) << 32), to, random_bits);
}

TC_COMMON u64 encode(i64 x, const Codec& to, u32 random_bits) {
  return encode_wide_integer(x, to, random_bits);
}

TC_COMMON u64 encode(u64 x, const Codec& to, u32 random_bits) {
  return encode_wide_integer(x, to, random_bits);
}

TC_COMMON u64 encode(i32 x, const Codec& to, u32 random_bits) {
  const Format& format = to.format;
  if (format.kind == kInteger && format.fits_32) return u32(IntegerNarrower<i32>(to)(x));
  if (format.kind != kFloat) return encode(i64(x), to, random_bits);
  if (format.bits == 32 && to.rounding == kNearestEven) return encode(float(x), to, random_bits);
  return encode(double(x), to, random_bits);
}

TC_INLINE bool same_codes(const Format& a, const Codec& to) {
  const Format& b = to.format;
  if (a.kind != b.kind || a.bits != b.bits) return false;
  if (a.kind != kFloat) return a.is_signed == b.is_signed || to.overflow == kNative;
  return a.is_signed == b.is_signed && a.mantissa_bits == b.mantissa_bits && a.bias == b.bias &&
         a.specials == b.specials && a.has_zero == b.has_zero &&
         !(to.overflow == kSaturate && a.specials == kIeee);
}

TC_COMMON u64 convert(u64 code, const Format& from, const Codec& to, u32 random_bits) {
  if (same_codes(from, to)) return to.overflow == kRaise ? 0 : code;
  if (from.kind == kFloat) {
    if (from.fits_32) return encode(decode_float(code, from), to, random_bits);
    return encode(decode_double(code, from), to, random_bits);
  }
  const i64 value = decode_integer(code, from);
  if (from.bits <= 16 && to.format.kind == kFloat && to.format.fits_32) {
    return encode(float(i32(value)), to, random_bits);
  }
  if (from.fits_32) return encode(i32(value), to, random_bits);
  return from.bits == 64 && !from.is_signed ? encode(code, to, random_bits)
                                            : encode(value, to, random_bits);
}

}  // namespace tc::cuda
