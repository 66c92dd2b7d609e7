// Loops that decode a narrow float, apply a functor and encode the result, all in registers.
// They round to nearest even with native overflow, and give the codes that the tile path does.
#pragma once

#include "kernels/elementwise/ops/loops.h"
#include "kernels/small_float.h"
#include "shared/float_codec.h"

namespace tc::TC_ISA {

// `encode_bfloat16` for the even and odd lanes at once. It tests only the high 16 bits for NaN,
// which is enough for any NaN computed from bfloat16 values.
TC_INLINE u16v encode_bfloat16_pairs(f32v even, f32v odd) {
  const i16v is_odd = i16v(splat<u32v>(0xffff0000));
  const u16v high = is_odd ? u16v(odd) : u16v(as_uint(even) >> 16);
  const u16v low = is_odd ? u16v(as_uint(odd) << 16) : u16v(even);
  const u16v rounded = high - u16v(as_int((low | (high & 1)) ^ 0x8000) > 0);
  return as_int(high & 0x7fff) > 0x7f80 ? splat<u16v>(0x7fc0) : rounded;
}

// The even and the odd values of a vector become float32 where they lie, with no shuffle.
template <class Op>
void bfloat16_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto even = [&](int k) TC_LAMBDA { return as_float(load<u32v>(at(k)) << 16); };
    const auto odd = [&](int k) TC_LAMBDA { return as_float(load<u32v>(at(k)) & 0xffff0000); };
    return encode_bfloat16_pairs(call<Op::kArity>(op, even), call<Op::kArity>(op, odd));
  };
  for_each_vector<Op>(inputs, result, n * 2, format, body);
}

#if TC_HAS_HALF
TC_INLINE HalfVector to_halves(f32v x) {
  u16 halves[kLanes];
  narrow_to_halves(halves, x);
  return load<HalfVector>(halves);
}

template <class Op>
void float16_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto get = [&](int k)
                         TC_LAMBDA { return widen_halves(reinterpret_cast<const u16*>(at(k))); };
    return to_halves(call<Op::kArity>(op, get));
  };
  for_each_vector<Op, kVectorBytes / 2>(inputs, result, n * 2, format, body);
}

// The inverse of `SmallFloatDecoder::to_halves`: rounds scaled float16 values to small floats.
class HalfRounder : EncoderBase<float> {
 public:
  TC_INLINE explicit HalfRounder(const Format& format)
      : EncoderBase({format, kNearestEven, kNative}) {}

  TC_INLINE u16v operator()(u16v half) const {
    const Format& format = codec_.format;
    const int dropped = 10 - format.mantissa_bits;
    const u16 under_half = u16((1 << (dropped - 1)) - 1), sign_bit = u16(1 << (format.bits - 1));
    const u16v magnitude = half & 0x7fff;
    const u16v raised = magnitude + under_half + (magnitude >> dropped & 1);
    const u16v code = min(raised >> dropped, splat<u16v>(u16(overflow_code_)));
    u16v sign = half >> (16 - format.bits) & sign_bit;
    if (format.specials == kFnuz) sign = code == 0 ? u16v{} : sign;
    if (format.specials == kFinite) return code | sign;
    return as_int(magnitude) > 0x7c00 ? splat<u16v>(u16(nan_code_)) : code | sign;
  }
};

// A small float x decodes to the float16 x / s. Sums, differences, maxima and minima keep that
// scale, and rounding them to float16 first changes nothing. A product is x y / s^2, so it is
// multiplied by s, and it fits float16 only if the mantissa has 3 bits or fewer.
template <class Op, bool kProduct = false>
void small_float_loop(const void* const* inputs, void* result, i64 n, i64, const void* parameters) {
  const Format format = *static_cast<const Format*>(parameters);
  const auto loop = [&]() TC_LAMBDA {
    const SmallFloatDecoder decoder(format);
    const HalfRounder round(format);
    const auto apply = [&](const Op& op, u16v x, u16v y) TC_LAMBDA {
      f32v x0, x1, y0, y1;
      widen_halves(decoder.to_halves(x), x0, x1);
      widen_halves(decoder.to_halves(y), y0, y1);
      if constexpr (kProduct) x0 *= decoder.scale(), x1 *= decoder.scale();
      return round(join(to_halves(op(x0, y0)), to_halves(op(x1, y1))));
    };
    for_each_vector<Op>(inputs, result, n, &format, [&](const Op& op, auto at) TC_LAMBDA {
      const u16v x = load<u16v>(at(0)), y = load<u16v>(at(1));
      return apply(op, x & 0xff, y & 0xff) | apply(op, x >> 8, y >> 8) << 8;
    });
  };
  if (format.specials == kFinite) return loop();
  if (format.specials == kFn) return loop();
  loop();
}
#else
template <class Op>
constexpr TileKernel float16_loop = nullptr;
template <class Op, bool kProduct = false>
constexpr TileKernel small_float_loop = nullptr;
#endif

}  // namespace tc::TC_ISA
