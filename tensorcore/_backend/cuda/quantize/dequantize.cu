// From codes of the format ELEMENT to floats of the format TARGET. Each thread takes one run.
//
// SCALE, POINT and TENSOR_SCALE are the formats of the scales, zero points and tensor scale.
// A value is (code - zero point) x (scale x `inner`) x `outer`, in float32 if IN_FLOAT32.
// With READS_SCALE the kernel loads the tensor scale, and falls back to float64 unless that is
// exact in float32 and at least `least_scale`. PACKED covers the output too.
#include "quantize/blocks.h"

namespace tc::cuda {

// Which product is rounded to odd, so that the cast to TARGET avoids double rounding.
enum OddProduct { kNeither, kByScale, kByOuter };

template <class F>
struct BlockDecoder {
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
dequantize(Output values, Input codes, Input scales, Input points, Input tensor_scale,
           Parameters layout, double inner, double outer, double least_scale) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  if (thread_number() * kRun >= blocking.size) return;
  const i64 first = blocking.run_start(thread_number());
  const int count = run_count(blocking.size - first);
  Run run = read_run(codes, ELEMENT.bits, first, count);

  bool in_float32 = IN_FLOAT32;
  if (READS_SCALE) {
    const double given = decode<double>(
        load_code(tensor_scale.data, tensor_scale.offset, TENSOR_SCALE.bits), TENSOR_SCALE);
    const bool is_float32 = TENSOR_SCALE.fits_32 || float(given) == given;
    in_float32 = in_float32 && is_float32 && fabs(given) >= least_scale;
    inner = HAS_OUTER ? 1 : given;
    outer = given;
  }
  const auto decode_run = [&](auto lane) TC_LAMBDA {
    using F = decltype(lane);
    return map_by_block(blocking, first, count, run, [&](i64 block) TC_LAMBDA {
      const F zero_point = HAS_POINTS ? read_value<F>(points, POINT, block) : 0;
      return BlockDecoder<F>{zero_point, read_value<F>(scales, SCALE, block) * F(inner), F(outer)};
    });
  };
  run = in_float32 ? decode_run(0.0f) : decode_run(0.0);

  const int bits = TARGET.bits;
  if (!PACKED) return store_run(values, bits, first, count, run);
  store_packed_run(values.data + (values.offset >> 3) + u64(first) / kRun * bits, bits, run);
}

}  // namespace tc::cuda
