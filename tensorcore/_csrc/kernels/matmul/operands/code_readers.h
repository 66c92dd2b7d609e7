// Readers for codes of any width, from any bit. The descriptor sets their constants.
#pragma once

#include "kernels/matmul/readers.h"

namespace tc::TC_ISA {

// These readers load whole 16-byte segments or vectors, so they see past a step.
template <class R>
constexpr bool kReadsAnyWidth = R::kBits == 0;

#if TC_HAS_HALF
// Each lane of V picks the bytes that hold its code, and moves the code to its top. Below the code
// are bits of its neighbours. A code has at most `kMostBits`, which is half a lane or less.
template <class V, int kMostBits = 8>
class CodePicker {
  using T = Scalar<V>;
  static constexpr bool kShort = sizeof(T) == 2;
  static constexpr int kCount = kLanesOf<V>, kPerSegment = 16 / sizeof(T);
  // Whether each segment must load its own codes, since 16 bytes do not hold them all.
  static constexpr bool kSegmented = kShort || kCount * kMostBits > 128;

 public:
  TC_INLINE explicit CodePicker(int bits) : bits_(bits) {
    constexpr u8 kPowers[16] = {128, 64, 32, 16, 8, 4, 2, 1};
    const V lanes = lane_numbers<V>();
    V starts = lanes * T(bits) - lanes / kPerSegment * T(8 * segment_bytes());
#pragma GCC unroll 1
    for (Place& place : places_) {
      place.bytes = u8v((starts >> 3) * T(0x01010101) + T(0x03020100));
      // AVX2 cannot shift 16-bit lanes by different counts, but it can multiply them.
      place.move = kShort ? (V(lookup(load_table(kPowers), u8v(starts & 7))) & 0xff) << (9 - bits)
                          : T(32 - bits) - (starts & 7);
      starts += 1;
    }
  }

  // Vector v of the step that starts at this bit of `from`.
  TC_INLINE V operator()(const u8* from, int first_bit, int v) const {
    if constexpr (kCount % 8) {
      first_bit += v * kCount * bits_;
      from += first_bit >> 3, first_bit &= 7;
    } else {
      from += v * kCount / 8 * bits_;
    }
    const Place& place = places_[first_bit];
    const u8v window = kSegmented ? load_segments(from, segment_bytes()) : load_table(from);
    const auto picked = as_uint(V(lookup(window, place.bytes)));
    return V(kShort ? picked * as_uint(place.move) : picked << as_uint(place.move));
  }

 private:
  struct Place {
    u8v bytes;
    V move;
  };

  TC_INLINE i64 segment_bytes() const { return !kSegmented ? 0 : kShort ? bits_ : bits_ / 2; }

  Place places_[8];
  i64 bits_;
};

// Integers, as float32 from 32-bit lanes or as int16x2 from 16-bit ones.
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

// Floats with an exponent of up to 5 bits, by way of float16. Float16's top exponent is not finite,
// so a format in which it is finite must be `kHalved`.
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

// Any float of up to 16 bits that has a zero and a bias from 0 to 127, and that float32 holds.
class WideCodes : public ReaderBase<F32Arithmetic, 0, 2, 1> {
 public:
  TC_INLINE explicit WideCodes(const Codes& codes) : picker_(codes.format->bits) {
    const Format& format = *codes.format;
    const int exponent = ((1 << format.exponent_bits) - 1) << 23;
    const int fields = exponent | (0x800000 - (0x800000 >> format.mantissa_bits));
    const int sign = format.is_signed ? INT32_MIN : 0;
    shift_ = splat<i32v>(8 - format.exponent_bits + !format.is_signed);
    fields_ = splat<i32v>(fields), sign_ = splat<i32v>(sign);
    special_ = splat<i32v>(format.specials == kIeee   ? exponent
                           : format.specials == kFn   ? fields
                           : format.specials == kFnuz ? sign
                                                      : 1);
    tested_ = format.specials == kFnuz     ? sign_ | fields_
              : format.specials == kFinite ? i32v{}
                                           : special_;
    filled_ = splat<i32v>(format.specials == kIeee ? 0x7f800000 : 0x7fc00000);
    rebias_ = splat<i32v>((127 - format.bias) << 23);
    smallest_normal_ = format.bias == 127 ? f32v{} : as_float(rebias_ + 0x800000);
  }

  TC_INLINE void operator()(const u8* from, int first_bit, f32v* to) const {
    TC_UNROLL
    for (int v = 0; v < 2; ++v) {
      const i32v code = picker_(from, first_bit, v) >> shift_;
      const f32v as_normal = as_float((code & fields_) + rebias_);
      // This is the value of a subnormal, and the larger of the two for any other code.
      const f32v as_subnormal = fma(as_normal, splat<f32v>(2), -smallest_normal_);
      const i32v special = ((code & tested_) == special_) & filled_;
      to[v] = as_float(as_int(min(as_normal, as_subnormal)) | (code & sign_) | special);
    }
  }

 private:
  CodePicker<i32v, 16> picker_;
  i32v shift_, fields_, sign_, special_, tested_, filled_, rebias_;
  f32v smallest_normal_;
};

// Each lane gets four consecutive codes of up to 8 bits, so one shuffle serves four vectors. A run
// must start on a byte.
class QuadReader : public ReaderBase<F32Arithmetic, 0, 4, 4> {
 protected:
  TC_INLINE explicit QuadReader(int bits) : bits_(bits) {
    const i32v lanes = lane_numbers<i32v>(), first_word = lanes / 4 * bits / 2;
    const i32v starts = 4 * bits * lanes - 32 * first_word;
    words_ = first_word + lanes % 4;
    bytes_ = u8v((starts >> 3) * 0x01010101 + 0x03020100) & 15;
    first_bits_ = u32v(starts & 7);
  }

  // Each lane's codes start at `first_bits_`.
  TC_INLINE u32v quads(const u8* from) const {
    return u32v(lookup(pick_words(from, words_), bytes_));
  }

  i32v words_;
  u8v bytes_;
  u32v first_bits_;
  int bits_;
};

// An integer becomes the low bits of a float's fraction where it lies, with no conversion.
class IntegerQuads : public QuadReader {
 public:
  TC_INLINE explicit IntegerQuads(const Codes& codes)
      : QuadReader(codes.format->bits), half_(pinned(splat<u32v>(2 * bits_))) {
    const u32v mask = splat<u32v>((1 << bits_) - 1);
    const u32v sign = splat<u32v>(codes.format->is_signed << (bits_ - 1));
    for (u32 v = 0; v < 2; ++v) {
      const u32v shift = first_bits_ + v * bits_;
      masks_[v] = mask << shift, zeros_[v] = (150 - shift) << 23 | sign << shift;
    }
  }

  TC_INLINE void operator()(const u8* from, int, f32v* to) const {
    const u32v first = quads(from), pairs[2] = {first, first >> half_};
    TC_UNROLL
    for (int v = 0; v < 4; ++v) {
      to[v] = as_float((pairs[v / 2] & masks_[v % 2]) ^ zeros_[v % 2]) - as_float(zeros_[v % 2]);
    }
  }

 private:
  u32v half_;  // pinned, since Intel shifts faster by a count in each lane
  u32v masks_[2], zeros_[2];
};

// For codebooks of fewer than 4 bits. Their table repeats, so a neighbour's bits do no harm.
class CodebookQuads : public QuadReader {
 public:
  TC_INLINE explicit CodebookQuads(const Codes& codes) : QuadReader(codes.format->bits) {
    __builtin_memcpy(values_, codes.table->values, sizeof values_);
  }

  TC_INLINE void operator()(const u8* from, int, f32v* to) const {
    const u32v codes = quads(from);
    TC_UNROLL
    for (u32 v = 0; v < 4; ++v) to[v] = lookup_floats(values_, codes >> (first_bits_ + v * bits_));
  }

 private:
  float values_[16];
};

using IntegerCodes = IntegerCodeReader<F32Arithmetic, i32v>;
using CodesToInt16x2 = IntegerCodeReader<Int16x2Arithmetic, i16v>;
using FiniteCodes = FloatCodeReader<false, false>;
using SpecialCodes = FloatCodeReader<true, false>;
using HalvedCodes = FloatCodeReader<true, true>;
#endif

}  // namespace tc::TC_ISA
