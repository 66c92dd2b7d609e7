#include "kernels/fuse/table.h"
#include "kernels/reduce/lines.h"
// After the vector layer, whose functions the templates call.
#include "shared/fused_reducers.h"

namespace tc::TC_ISA {
namespace {

template <Arithmetic kOperation>
TC_INLINE f32v combine(f32v x, f32v y) {
  if constexpr (kOperation == kAdd) return x + y;
  if constexpr (kOperation == kSubtract) return x - y;
  if constexpr (kOperation == kMultiply) return x * y;
  if constexpr (kOperation == kDivide) return x / y;
  if constexpr (kOperation == kRoot) return sqrt(x);
  if constexpr (kOperation == kSubtractFrom) return y - x;
  if constexpr (kOperation == kDivideInto) return y / x;
}

template <Arithmetic... kOperations>
void chain(const void* const* inputs, int moving, void* result, i64 n, bool streams,
           const u8* ahead) {
  constexpr int kTurn = 4 * kLanes, kInputs = 1 + sizeof...(kOperations);
  const float* from[kInputs];
  i64 steps[kInputs];
#pragma GCC unroll 8
  for (int k = 0; k < kInputs; ++k) {
    from[k] = static_cast<const float*>(inputs[k]);
    steps[k] = (moving >> k & 1) * kTurn;
  }
  float* to = static_cast<float*>(result);
  for (i64 done = 0; done < n; done += kTurn) {
    if (ahead) {
#pragma GCC unroll 4
      for (int line = 0; line < 4 * kTurn; line += 64) {
        __builtin_prefetch(ahead + 4 * done + line, 0, 2);
      }
    }
    f32v values[4];
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) {
      int k = 0;
      values[v] = load<f32v>(from[0] + v * kLanes);
      ((values[v] = combine<kOperations>(values[v], load<f32v>(from[++k] + v * kLanes))), ...);
    }
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) {
      float* at = to + done + v * kLanes;
      streams ? store_streaming(at, u8v(values[v])) : store(at, values[v]);
    }
#pragma GCC unroll 8
    for (int k = 0; k < kInputs; ++k) from[k] += steps[k];
  }
}

#define TC_SHORT_CHAINS(first)                                                        \
  chain<first>, chain<first, kAdd>, chain<first, kSubtract>, chain<first, kMultiply>, \
      chain<first, kDivide>, chain<first, kSubtractFrom>, chain<first, kDivideInto>

template <class T>
TC_INLINE f64v load_wide(const T* from) {
  if constexpr (sizeof(T) == 8) {
    return load<f64v>(from);
  } else {
    return widen(from);
  }
}

// A row has as many states whatever the width of a vector, so every instruction set rounds alike.
template <template <class> class Kind, class T>
TC_INLINE double reduce_row(const T* values, i64 n, double centre, u64 flip) {
  using Many = Kind<f64v>;
  constexpr int kStates = Many::kSlots == 1 ? 32 : 8, kChains = kStates / kHalf;
  Many many;
  Kind<double> one;
  many.settings = one.settings = {~u64(0), flip, n, 1, 1.0};
  auto total = one.identity();
  i64 done = 0;
  if (n >= kStates) {
    const Place<f64v> place = {splat<f64v>(centre)};
    typename Many::S held[kChains];
    for (auto& state : held) state = many.identity();
    for (; done + kStates <= n; done += kStates) {
#pragma GCC unroll 16
      for (int v = 0; v < kChains; ++v) {
        held[v] = many.merge(held[v], many.lift(load_wide(values + done + v * kHalf), place));
      }
    }
#pragma GCC unroll 4
    for (int gap = kChains / 2; gap > 0; gap /= 2) {
#pragma GCC unroll 8
      for (int v = 0; v < gap; ++v) held[v] = many.merge(held[v], held[v + gap]);
    }
#pragma GCC unroll 4
    for (int gap = kHalf / 2; gap > 0; gap /= 2) {
      typename Many::S other;
      for (int i = 0; i < Many::kSlots; ++i) other.slot[i] = exchanged(held[0][i], gap);
      held[0] = many.merge(held[0], other);
    }
    for (int i = 0; i < Many::kSlots; ++i) total.slot[i] = held[0][i][0];
  }
#pragma GCC unroll 1
  for (; done < n; ++done) total = one.merge(total, one.lift(load<T>(values + done), {centre}));
  return one.finish(total, centre);
}

constexpr u64 kSign = u64(1) << 63;

// The greatest value is the least once kFlip has reversed the order.
template <template <class> class Kind, class T, u64 kFlip = 0>
void reduce_rows(const void* values, i64 rows, i64 columns, const double* centres, void* results) {
  for (i64 row = 0; row < rows; ++row) {
    const T* from = static_cast<const T*>(values) + row * columns;
    const double centre = centres ? load<double>(centres + row) : 0;
    store(static_cast<double*>(results) + row, reduce_row<Kind>(from, columns, centre, kFlip));
  }
}

// Adds in the order that `tc.sum` does, and so gives its bits.
void sum_rows(const void* values, i64 rows, i64 columns, const double*, void* results) {
  if (columns < kColumnTile)
    return reduce_rows<Sum, float>(values, rows, columns, nullptr, results);
  for (i64 row = 0; row < rows; ++row) {
    const float* from = static_cast<const float*>(values) + row * columns;
    store(static_cast<double*>(results) + row, total_of(from, columns));
  }
}

// The total of `term` of n >= kLanes values. Each row block is added in float32.
template <class Term>
TC_INLINE double quick_total(const float* values, i64 n, Term term) {
  f64v low = {}, high = {};
  const auto at = [&](i64 i) TC_LAMBDA { return term(load<f32v>(values + i)); };
  const auto add = [&](f32v x) TC_LAMBDA { low += widened(x, 0), high += widened(x, 1); };
  i64 done = 0;
  for (; done + kRowBlock * kLanes <= n; done += kRowBlock * kLanes) {
    add(tree_sum([&](int row) TC_LAMBDA { return at(done + row * kLanes); }));
  }
  // The rest goes in powers of two, so that equal values add up exactly.
  const auto two = [&](i64 i) TC_LAMBDA { return at(i) + at(i + kLanes); };
  if (n & 4 * kLanes) add(two(done) + two(done + 2 * kLanes)), done += 4 * kLanes;
  if (n & 2 * kLanes) add(two(done)), done += 2 * kLanes;
  if (n & kLanes) add(at(done)), done += kLanes;
  if (done < n) add(lane_numbers<i32v>() >= i32(done + kLanes - n) ? at(n - kLanes) : f32v{});
  low += high;
#pragma GCC unroll 4
  for (int gap = kHalf / 2; gap > 0; gap /= 2) low += exchanged(low, gap);
  return low[0];
}

template <bool kSquares>
void quick_rows(const void* values, i64 rows, i64 columns, const double* centres, void* results) {
  constexpr RowKernel kWide =
      kSquares ? reduce_rows<SquaredDeviations, float> : reduce_rows<Sum, float>;
  if (columns < kLanes) return kWide(values, rows, columns, centres, results);
  for (i64 row = 0; row < rows; ++row) {
    const float* from = static_cast<const float*>(values) + row * columns;
    const float centre = centres ? float(load<double>(centres + row)) : 0;
    const double total = quick_total(from, columns, [&](f32v x) TC_LAMBDA {
      return kSquares ? (x - centre) * (x - centre) : x;
    });
    double* to = static_cast<double*>(results) + row;
    store(to, total);
    if (!finite_lanes(total) || (kSquares && total < 0x1p-100)) {
      kWide(from, 1, columns, centres ? centres + row : nullptr, to);
    }
  }
}

template <bool kGreatest>
void extreme_rows(const void* values, i64 rows, i64 columns, const double*, void* results) {
  using Floats = Extremes<FloatOrder<i32>>;
  if (columns < kColumnTile) {
    return reduce_rows<Least, float, kGreatest * kSign>(values, rows, columns, nullptr, results);
  }
  const auto order = Floats::order_of({-1, kGreatest ? INT32_MIN : 0});
  for (i64 row = 0; row < rows; ++row) {
    const u8* from = static_cast<const u8*>(values) + 4 * row * columns;
    const double least = as_float(Floats::least_of(order, from, columns));
    store(static_cast<double*>(results) + row, least != least ? __builtin_nan("")
                                               : kGreatest    ? -least
                                                              : least);
  }
}

template <class V>
void repeat(const void* codes, i64 rows, i64 copies, void* result) {
  using Code = Scalar<V>;
  for (i64 row = 0; row < rows; ++row) {
    const V value = splat<V>(load<Code>(static_cast<const Code*>(codes) + row));
    Code* to = static_cast<Code*>(result) + row * copies;
    for (i64 done = 0; done < copies; done += kLanesOf<V>) store(to + done, value);
  }
}

}  // namespace

constexpr FuseKernels fuse_kernels = {
    {
        TC_SHORT_CHAINS(kAdd),
        TC_SHORT_CHAINS(kSubtract),
        TC_SHORT_CHAINS(kMultiply),
        TC_SHORT_CHAINS(kDivide),
        TC_SHORT_CHAINS(kRoot),
        chain<kDivide, kMultiply, kAdd>,
        chain<kMultiply, kSubtract, kMultiply>,
        chain<kMultiply, kSubtract, kMultiply, kMultiply>,
        chain<kMultiply, kSubtract, kMultiply, kMultiply, kAdd>,
    },
    {
        {sum_rows, reduce_rows<CompensatedSum, double>},
        {reduce_rows<Sum, float>, reduce_rows<CompensatedSum, double>},
        {reduce_rows<SquaredDeviations, float>, reduce_rows<SquaredDeviations, double>},
        {reduce_rows<Product, float>, reduce_rows<Product, double>},
        {extreme_rows<false>, reduce_rows<Least, double>},
        {extreme_rows<true>, reduce_rows<Least, double, kSign>},
        {nullptr, reduce_rows<IntegerSum, double>},
        {nullptr, reduce_rows<IntegerProduct, double>},
        {nullptr, reduce_rows<IntegerLeast, double>},
        {nullptr, reduce_rows<IntegerLeast, double, ~u64(0)>},
        {quick_rows<false>, reduce_rows<CompensatedSum, double>},
        {quick_rows<true>, reduce_rows<SquaredDeviations, double>},
        {nullptr, reduce_rows<ProductSignificand, double>},
    },
    {repeat<u8v>, repeat<u16v>, repeat<u32v>, repeat<u64v>}};

}  // namespace tc::TC_ISA
