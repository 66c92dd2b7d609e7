#include "kernels/random/table.h"
#include "kernels/transform.h"
#include "shared/ranges.h"

namespace tc::TC_ISA {
namespace {

void integers(const void* const*, void* result, i64 n, i64 start, const void* parameters) {
  const IntegerRange range = *static_cast<const IntegerRange*>(parameters);
  const u64v firsts = range.first + (lane_numbers<u64v>() + u64(start)) * range.step;
  generate<u64>(result, n, [&](i64 i) TC_LAMBDA { return firsts + u64(i) * range.step; });
}

void reals(const void* const*, void* result, i64 n, i64 start, const void* parameters) {
  const RealRange range = *static_cast<const RealRange*>(parameters);
  const f64v indices = lane_numbers<f64v>() + double(start);
  const double origin = range.first / range.scale;
  generate<double>(result, n, [&](i64 i) TC_LAMBDA {
    return range_value(indices + double(i), origin, range.span, range.steps, range.scale);
  });
  if (start == 0) store(result, range.first);
  if (range.end_index >= start && range.end_index < start + n) {
    store(static_cast<double*>(result) + (range.end_index - start), range.end);
  }
}

}  // namespace

const RangeKernels range_kernels = {integers, reals};

}  // namespace tc::TC_ISA
