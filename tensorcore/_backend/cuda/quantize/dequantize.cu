// From codes of the format ELEMENT to floats of the format TARGET. Each thread takes one run.
//
// SCALE, POINT and FACTOR are the formats of the scales, the zero points and the tensor scale.
// A value is (code - zero point) x (scale x `inner`) x `outer`, in float32 if IN_FLOAT32.
// With READS_FACTOR the tensor scale is not yet in those, and float32 serves only if it holds that
// scale and the scale reaches `least_factor`. PACKED covers the output too.
#include "quantize/blocks.h"

namespace tc::cuda {

// Which product is rounded to odd, so that narrowing the result rounds once in all.
enum OddProduct { kNeither, kByScale, kByOuter };

template <class F>
struct Restorer {
  F zero_point, scale, outer;

  TC_INLINE u64 operator()(u64 code) const {
    return encode(value(decode<F>(code, ELEMENT) - zero_point), {TARGET, kNearestEven, kNative}, 0);
  }

  TC_INLINE F value(F steps) const {
    if constexpr (sizeof(F) == 4) {
      if (TO_ODD == kByScale) return multiply_to_odd(steps, scale);
      if (TO_ODD == kByOuter) return multiply_to_odd(steps * scale, outer);
    }
    return HAS_OUTER ? steps * scale * outer : steps * scale;
  }
};

TC_KERNEL(256, 1)
dequantize(Output values, Input codes, Input scales, Input points, Input factor, Parameters layout,
           double inner, double outer, double least_factor) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  if (thread_number() * kRun >= blocking.size) return;
  const i64 first = blocking.run_start(thread_number());
  const int count = run_count(blocking.size - first);
  Run run = read_run(codes, ELEMENT.bits, first, count);

  bool in_float32 = IN_FLOAT32;
  if (READS_FACTOR) {
    const double given = decode<double>(load_code(factor.data, factor.offset, FACTOR.bits), FACTOR);
    const bool is_float32 = FACTOR.fits_32 || float(given) == given;
    in_float32 = in_float32 && is_float32 && fabs(given) >= least_factor;
    inner = HAS_OUTER ? 1 : given;
    outer = given;
  }
  const auto restore = [&](auto lane) TC_LAMBDA {
    using F = decltype(lane);
    return map_by_block(blocking, first, count, run, [&](i64 block) TC_LAMBDA {
      const F zero_point = HAS_POINTS ? read_value<F>(points, POINT, block) : 0;
      return Restorer<F>{zero_point, read_value<F>(scales, SCALE, block) * F(inner), F(outer)};
    });
  };
  run = in_float32 ? restore(0.0f) : restore(0.0);

  const int bits = TARGET.bits;
  if (!PACKED) return store_run(values, bits, first, count, run);
  store_packed_run(values.data + (values.offset >> 3) + u64(first) / kRun * bits, bits, run);
}

}  // namespace tc::cuda
