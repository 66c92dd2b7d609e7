// Values to codes, by what block_scales.cu chose. Each thread takes one run, whatever its blocks.
#include "quantize/block_choices.h"

namespace tc::cuda {

TC_KERNEL(256, 1)
block_codes(Output codes, Input values, const void* factors, Input points, Parameters layout,
            const i32* flags) {
  const Blocking blocking = bit_cast<Blocking>(layout);
  if (is_needless(flags) || thread_number() * kRun >= blocking.size) return;
  const i64 first = blocking.run_start(thread_number());
  const int count = run_count(blocking.size - first);
  const auto scaler_of = [&](i64 block) TC_LAMBDA {
    const Real zero_point = PARAMS.zero_point ? read_value<Real>(points, POINT, block) : 0;
    return Scaler(static_cast<const Real*>(factors)[block], zero_point);
  };
  const Run run = read_run(values, SOURCE.bits, first, count);
  store_run(codes, ELEMENT.bits, first, count,
            map_by_block(blocking, first, count, run, scaler_of));
}

}  // namespace tc::cuda
