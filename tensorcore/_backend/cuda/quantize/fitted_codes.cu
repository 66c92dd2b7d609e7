// Values to codes, by what block_fit.cu chose. Each thread takes one run, whatever its blocks.
#include "quantize/blocks.h"
#include "shared/block_levels.h"

namespace tc::cuda {

using Real = COMPUTE;

struct BlockEncoder {
  Coding<Real> coding;
  const Real* codebook;

  // From a code of SOURCE to one of ELEMENT.
  TC_INLINE u64 operator()(u64 source) const {
    const Real x = decode<Real>(source, SOURCE);
    const Real code = with_levels(PARAMS, codebook,
                                  [&](auto levels) TC_LAMBDA { return coding.code(levels, x); });
    return encode(code, {ELEMENT, kNearestEven, kSaturate}, 0);
  }
};

TC_KERNEL(256, 1)
fitted_codes(Output codes, Input values, const void* codings, const void* codebook,
             Parameters layout) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  if (thread_number() * kRun >= blocking.size) return;
  const i64 first = blocking.run_start(thread_number());
  const int count = run_count(blocking.size - first);
  const auto encoder_of = [&](i64 block) TC_LAMBDA {
    return BlockEncoder{static_cast<const Coding<Real>*>(codings)[block],
                        static_cast<const Real*>(codebook)};
  };
  const Run run = read_run(values, SOURCE.bits, first, count);
  store_run(codes, ELEMENT.bits, first, count,
            map_by_block(blocking, first, count, run, encoder_of));
}

}  // namespace tc::cuda
