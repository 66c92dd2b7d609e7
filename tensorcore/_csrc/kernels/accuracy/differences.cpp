#include "kernels/accuracy/table.h"
#include "simd/vector.h"

namespace tc::TC_ISA {
namespace {

constexpr int kStep = kLanesOf<f64v>;

TC_INLINE f64v load_wide(const float* from) { return widen(from); }
TC_INLINE f64v load_wide(const double* from) { return load<f64v>(from); }

struct Sums {
  f64v lowest, highest, squares;
  i64v zeroed;

  TC_INLINE void add(f64v original, f64v result) {
    const f64v difference = original - result;
    lowest = min(difference, lowest), highest = max(difference, highest);
    squares += difference * difference;
    zeroed -= (result == 0) & (original != 0);
  }
};

template <class S>
Differences differences(const S* originals, const S* results, i64 n) {
  Sums sums{};
  i64 i = 0;
  for (; i + kStep <= n; i += kStep) {
    sums.add(load_wide(originals + i), results ? load_wide(results + i) : f64v{});
  }
  f64v original{}, result{};
  for (int lane = 0; i < n; ++i, ++lane) {
    original[lane] = load<S>(originals + i), result[lane] = results ? load<S>(results + i) : 0;
  }
  sums.add(original, result);
  Differences total{};
  for (int lane = 0; lane < kStep; ++lane) {
    total.lowest = min(sums.lowest[lane], total.lowest);
    total.highest = max(sums.highest[lane], total.highest);
    total.squares += sums.squares[lane], total.zeroed += sums.zeroed[lane];
  }
  return total;
}

}  // namespace

constexpr AccuracyKernels accuracy_kernels = {differences<float>, differences<double>};

}  // namespace tc::TC_ISA
