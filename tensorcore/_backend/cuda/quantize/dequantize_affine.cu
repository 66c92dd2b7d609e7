// From codes of the format ELEMENT to floats of the format TARGET. Each thread takes one run.
//
// A value is (super-scale x scale) x codebook[code] + (super-offset x offset), in float32. SCALE
// and SUPER_SCALE are the formats of the planes, and HAS_CODEBOOK, HAS_OFFSETS and HAS_SUPERS say
// which exist. A row has `per_row` blocks, and `per_super` of them share a super-scale.
#include "quantize/blocks.h"

namespace tc::cuda {

struct AffineDecoder {
  const float* codebook;
  float scale, offset;

  TC_INLINE u64 operator()(u64 code) const {
    const float product = scale * (HAS_CODEBOOK ? codebook[code] : decode<float>(code, ELEMENT));
    return encode(HAS_OFFSETS ? product + offset : product, {TARGET, kNearestEven, kNative}, 0);
  }
};

TC_KERNEL(256, 1)
dequantize_affine(Output values, Input codes, Input scales, Input super_scales, Input offsets,
                  Input super_offsets, const float* codebook, Parameters layout, i64 per_row,
                  i64 per_super, i64 supers_per_row) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  if (thread_number() * kRun >= blocking.size) return;
  const i64 first = blocking.run_start(thread_number());
  const int count = run_count(blocking.size - first);
  Run run = read_run(codes, ELEMENT.bits, first, count);

  run = map_by_block(blocking, first, count, run, [&](i64 block) TC_LAMBDA {
    float scale = read_value<float>(scales, SCALE, block);
    float offset = HAS_OFFSETS ? read_value<float>(offsets, SCALE, block) : 0;
    if (HAS_SUPERS) {
      const i64 row = quotient(block, per_row);
      const i64 super = row * supers_per_row + quotient(block - row * per_row, per_super);
      scale *= read_value<float>(super_scales, SUPER_SCALE, super);
      if (HAS_OFFSETS) offset *= read_value<float>(super_offsets, SUPER_SCALE, super);
    }
    return AffineDecoder{codebook, scale, offset};
  });

  const int bits = TARGET.bits;
  if (!PACKED) return store_run(values, bits, first, count, run);
  store_packed_run(values.data + (values.offset >> 3) + u64(first) / kRun * bits, bits, run);
}

}  // namespace tc::cuda
