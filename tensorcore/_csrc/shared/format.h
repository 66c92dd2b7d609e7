// The record that describes a scalar number format, and the modes of casting to it.
#pragma once

#include <stdint.h>

namespace tc {

using i8 = int8_t;
using u8 = uint8_t;
using i16 = int16_t;
using u16 = uint16_t;
using i32 = int32_t;
using u32 = uint32_t;
using i64 = int64_t;
using u64 = uint64_t;

enum Kind { kBool, kInteger, kFloat, kComplex };

enum Specials {
  kIeee,    // the top exponent holds infinities and NaNs
  kFn,      // all ones is NaN
  kFnuz,    // the code of -0 is NaN
  kFinite,  // every code is a number
};

enum Rounding { kNearestEven, kNearestAway, kTowardZero, kUp, kDown, kStochastic, kToOdd };

// Under kRaise an encoder gives no code: it gives 1 for a value that does not fit, else 0.
enum Overflow { kNative, kSaturate, kRaise };

struct Format {
  Kind kind;
  int bits;
  bool is_signed;

  // Integers and bool.
  i64 lowest;
  u64 highest;

  // Floats.
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
  bool has_zero;     // false where exponent 0 is one more power of two, as in e8m0
  i64 max_code;      // of the largest finite value
  int max_exponent;  // unbiased, of that value's binade

  // Decodes exactly into 32-bit lanes: int32 for an integer, float32 for a float.
  bool fits_32;
};

struct Codec {
  Format format;
  Rounding rounding;
  Overflow overflow;
};

}  // namespace tc
