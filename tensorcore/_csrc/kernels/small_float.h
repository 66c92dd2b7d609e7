// Floats of 8 bits or fewer, decoded by moving their fields into a float16.
#pragma once

#include "simd/vector.h"

#if TC_HAS_HALF
namespace tc::TC_ISA {

// For signed formats with an exponent of 4 bits or fewer, or of 5 with IEEE's specials.
class SmallFloatDecoder {
 public:
  TC_INLINE explicit SmallFloatDecoder(const Format& format)
      : format_(format), scale_(as_float((127 + 15 - format.bias) << 23)) {}

  // The values of one code per lane, divided by `scale()`.
  TC_INLINE u16v to_halves(u16v code) const {
    const i16 sign_bit = i16(1 << (format_.bits - 1)), max_code = i16(format_.max_code);
    const int spare = 5 - format_.exponent_bits;
    const i16 kept = i16(0x8000 | 0x7fff >> spare);
    // The arithmetic shift leaves copies of the sign in the exponent's spare bits.
    i16v half = (as_int(code << (16 - format_.bits)) >> spare) & kept;
    const i16v magnitude = as_int(code) & i16(sign_bit - 1);
    if (format_.specials == kFn) half |= magnitude > max_code;
    if (format_.specials == kFnuz) half |= as_int(code) == sign_bit;
    if (format_.specials == kIeee) half |= (magnitude > max_code) & 0x7c00;
    return as_uint(half);
  }

  TC_INLINE float scale() const { return scale_; }

  TC_INLINE void operator()(u16v code, f32v& first, f32v& second) const {
    widen_halves(to_halves(code), first, second);
    first *= scale_;
    second *= scale_;
  }

 private:
  Format format_;
  float scale_;
};

}  // namespace tc::TC_ISA
#endif
