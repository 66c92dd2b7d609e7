// Readers for codes of any width up to a byte, from any bit. The descriptor sets their constants.
#pragma once

#include "kernels/readers.h"
#include "kernels/thin/table.h"

namespace tc::TC_ISA {

// These readers load whole segments, so they see up to kTailBytes from the start of a step.
template <class R>
constexpr bool kReadsAnyWidth = R::kBits == 0;

#if TC_HAS_HALF
// Each lane of V picks the two bytes that hold its code, and moves the code to its top. Below the
// code are bits of its neighbours.
template <class V>
class CodePicker {
  using T = Scalar<V>;
  static constexpr bool kShort = sizeof(T) == 2;

 public:
  TC_INLINE explicit CodePicker(int bits) : bits_(bits) {
    constexpr u8 kPowers[16] = {128, 64, 32, 16, 8, 4, 2, 1};
    // A segment of 16-bit lanes loads its own eight codes; one of 32-bit lanes sees all.
    V starts = (lane_numbers<V>() & T(kShort ? 7 : 15)) * T(bits);
#pragma GCC unroll 1
    for (Place& place : places_) {
      place.bytes = u8v((starts >> 3) * 0x101 + 0x100);
      // AVX2 cannot shift 16-bit lanes by different counts, but it can multiply them.
      place.move = kShort ? (V(lookup(load_table(kPowers), u8v(starts & 7))) & 0xff) << (9 - bits)
                          : T(32 - bits) - (starts & 7);
      starts += 1;
    }
  }

  // Vector v of the step that starts at this bit of `from`.
  TC_INLINE V operator()(const u8* from, int first_bit, int v) const {
    const Place& place = places_[first_bit];
    from += v * kLanesOf<V> / 8 * bits_;
    const auto picked =
        as_uint(V(lookup(kShort ? load_segments(from, bits_) : load_table(from), place.bytes)));
    return V(kShort ? picked * as_uint(place.move) : picked << as_uint(place.move));
  }

 private:
  struct Place {
    u8v bytes;
    V move;
  };

  Place places_[8];
  i64 bits_;
};

// Integers, as float32 from 32-bit lanes or as pairs from 16-bit ones.
template <class A, class V>
class IntegerCodeReader : public ReaderBase<A, 0, 2, 1, 4 / sizeof(Scalar<V>)> {
  using T = Scalar<V>;

 public:
  TC_INLINE explicit IntegerCodeReader(const Codes& codes)
      : picker_(codes.format->bits),
        kept_(splat<V>(T(codes.format->is_signed ? -1 : codes.format->highest))),
        shift_(8 * sizeof(T) - codes.format->bits) {}

  TC_INLINE void operator()(const u8* from, int first_bit, typename A::Vector* to) const {
    TC_UNROLL
    for (int v = 0; v < 2; ++v) {
      const i32v words = i32v(picker_(from, first_bit, v) >> shift_ & kept_);
      to[v] = __builtin_convertvector(words, typename A::Vector);
    }
  }

 private:
  CodePicker<V> picker_;
  V kept_;
  int shift_;
};

// Floats with an exponent of up to 5 bits, by way of float16. Its top exponent is not finite, so a
// format in which that one is must be `kHalved`.
template <bool kHasSpecials, bool kHalved>
class FloatCodeReader : public ReaderBase<F32Arithmetic, 0, 2, 1> {
 public:
  TC_INLINE explicit FloatCodeReader(const Codes& codes) : picker_(codes.format->bits) {
    const Format& format = *codes.format;
    const int exponent = ((1 << format.exponent_bits) - 1) << 10;
    const int fields = exponent | (0x400 - (0x400 >> format.mantissa_bits));
    const int sign = format.is_signed ? 0x8000 : 0;
    const int special = format.specials == kIeee   ? exponent
                        : format.specials == kFn   ? fields
                        : format.specials == kFnuz ? 0x8000
                                                   : 1;
    shift_ = 5 - format.exponent_bits + !format.is_signed;
    kept_ = splat<i16v>(i16(sign | fields));
    special_ = splat<i16v>(i16(special));
    tested_ = format.specials == kFnuz ? kept_ : special_;
    filled_ = splat<i16v>(i16(format.specials == kIeee ? 0x7c00 : 0x7e00));
    unit_ = as_float((127 + 15 + kHalved - format.bias) << 23);
  }

  TC_INLINE void operator()(const u8* from, int first_bit, f32v* to) const {
    const i16v code = picker_(from, first_bit, 0) >> shift_ & kept_;
    i16v half = code;
    // One less in the exponent, or a shift where the result is subnormal.
    if (kHalved) half -= min(i16v(u16v(code & 0x7fff) >> 1), splat<i16v>(0x400));
    if (kHasSpecials) half |= ((code & tested_) == special_) & filled_;
    widen_halves(u16v(half), to[0], to[1]);
  }

  TC_INLINE float unit() const { return unit_; }

 private:
  CodePicker<i16v> picker_;
  i16v kept_, special_, tested_, filled_;
  int shift_;
  float unit_;
};

using IntegerCodes = IntegerCodeReader<F32Arithmetic, i32v>;
using PairCodes = IntegerCodeReader<PairArithmetic, i16v>;
using FiniteCodes = FloatCodeReader<false, false>;
using SpecialCodes = FloatCodeReader<true, false>;
using HalvedCodes = FloatCodeReader<true, true>;
#endif

}  // namespace tc::TC_ISA
