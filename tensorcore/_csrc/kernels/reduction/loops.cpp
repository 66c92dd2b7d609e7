#include "kernels/reduction/bands.h"
#include "kernels/reduction/extremes.h"
#include "kernels/reduction/lines.h"
#include "kernels/reduction/loaders.h"

namespace tc::TC_ISA {
namespace {

template <class R>
TC_INLINE R configured(const KernelSettings* settings) {
  R reducer;
  reducer.settings = *settings;
  return reducer;
}

template <class R>
TC_INLINE typename R::S load_state(States states, i64 column) {
  typename R::S state;
  for (int i = 0; i < R::kSlots; ++i) {
    state.slot[i] = load<decltype(state[0])>(states.data + i * states.pitch + 8 * column);
  }
  return state;
}

template <class D, int kSlots>
TC_INLINE void store_state(States states, i64 column, State<D, kSlots> state) {
  for (int i = 0; i < kSlots; ++i) store(states.data + i * states.pitch + 8 * column, state[i]);
}

template <class R>
TC_INLINE void merge_into(const R& reducer, States states, i64 column, typename R::S more) {
  store_state(states, column, reducer.merge(load_state<R>(states, column), more));
}

TC_INLINE i64v counting_from(i64 first) {
  i64v steps;
  for (int lane = 0; lane < kHalf; ++lane) steps[lane] = lane;
  return steps + first;
}

TC_INLINE Place<f64v> place_of(const Rows& rows, i64 row, i64 column) {
  return {load<f64v>(rows.centres + column),
          counting_from(rows.first_index + row * rows.index_stride + column)};
}

// The state in the lanes before column `end`, and the identity in the rest.
template <class R>
TC_INLINE typename R::S cut_off(const R& reducer, typename R::S state, i64 column, i64 end) {
  for (int i = 0; i < R::kSlots; ++i) {
    state.slot[i] = counting_from(column) < end ? state[i] : reducer.identity()[i];
  }
  return state;
}

template <template <class> class Kind>
void start(const KernelSettings* settings, States states, i64 columns) {
  const auto identity = configured<Kind<f64v>>(settings).identity();
  for (i64 strip = 0; strip < columns; strip += kStrip) {
    for (int i = 0; i < kStrip; i += kHalf) store_state(states, strip + i, identity);
  }
}

// What `fold` does for one strip of copies of one column, in the same order but in registers.
template <class Wide, class One>
TC_INLINE typename One::S fold_strip(const Wide& wide, const One& one, States states) {
  const auto halve = [](const auto& reducer, auto* items, int n) TC_LAMBDA {
#pragma GCC unroll 4
    for (int gap = n / 2; gap > 0; gap /= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < gap; ++i) items[i] = reducer.merge(items[i], items[i + gap]);
    }
  };
  typename Wide::S vectors[kStrip / kHalf];
  for (int i = 0; i < kStrip / kHalf; ++i) vectors[i] = load_state<Wide>(states, i * kHalf);
  halve(wide, vectors, kStrip / kHalf);
  typename One::S lanes[kHalf];
  for (int lane = 0; lane < kHalf; ++lane) {
    for (int i = 0; i < One::kSlots; ++i) lanes[lane].slot[i] = vectors[0][i][lane];
  }
  halve(one, lanes, kHalf);
  return lanes[0];
}

template <template <class> class Kind>
void fold(const KernelSettings* settings, States states, i64 copies, i64 columns, States to) {
  using Wide = Kind<f64v>;
  using One = Kind<double>;
  const Wide wide = configured<Wide>(settings);
  const One one = configured<One>(settings);
  if (copies == kStrip && columns == 1) return store_state(to, 0, fold_strip(wide, one, states));
  for (; copies > 1; copies -= copies / 2) {
    const i64 n = copies / 2 * columns, gap = copies * columns - n;
    i64 i = 0;
    for (; i + kHalf <= n; i += kHalf) {
      merge_into(wide, states, i, load_state<Wide>(states, gap + i));
    }
#pragma GCC unroll 1
    for (; i < n; ++i) merge_into(one, states, i, load_state<One>(states, gap + i));
  }
  i64 i = 0;
  for (; i + kHalf <= columns; i += kHalf) store_state(to, i, load_state<Wide>(states, i));
  for (int left = 1; left < kHalf && i < columns; ++left, ++i) {
    store_state(to, i, load_state<One>(states, i));
  }
}

template <template <class> class Kind>
void finish(const KernelSettings* settings, States states, const double* centres, i64 n,
            u8* results) {
  using R = Kind<f64v>;
  const R reducer = configured<R>(settings);
  for (i64 i = 0; i < n; i += kHalf) {
    store(results + 8 * i, reducer.finish(load_state<R>(states, i), load<f64v>(centres + i)));
  }
}

template <class R>
TC_INLINE typename R::S with_value(const R& reducer, typename R::S state, typename R::S lifted) {
  return reducer.merge(state, lifted);
}

// The same steps as `merge`. Half of them multiply by 1, since adders alone would set the pace.
TC_INLINE State<f64v, 3> with_value(const CompensatedSum<f64v>&, State<f64v, 3> state,
                                    State<f64v, 3> lifted) {
  const f64v one = splat<f64v>(1), x = lifted[0], total = state[0] + x;
  const f64v from_x = total - state[0], from_state = fma(from_x, -one, total);
  const f64v lost = fma(state[0] - from_state, one, fma(from_x, -one, x));
  return {total, state[1] + lost, fma(x, splat<f64v>(0x1p-64), state[2])};
}

template <template <class> class Kind>
void accumulate_64(const KernelSettings* settings, const Rows* given, States states) {
  using R = Kind<f64v>;
  // Two chains of merges overlap, where there are registers for them.
  constexpr int kVectors = R::kSlots <= 3 ? 2 : 1;
  const R reducer = configured<R>(settings);
  const Rows rows = *given;
  const i64 ahead = prefetch_distance(rows);
  const auto lift = [&](i64 row, i64 column) TC_LAMBDA {
    const u8* at = rows.values + row * rows.stride + 8 * column;
    return reducer.lift(load<f64v>(at), place_of(rows, row, column));
  };
  for (i64 first = 0; first < rows.count; first += kBand) {
    const i64 stop = min(first + kBand, rows.count);
    for (i64 column = 0; column < rows.columns; column += kVectors * kHalf) {
      typename R::S held[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) held[v] = load_state<R>(states, column + v * kHalf);
#pragma GCC unroll 1
      for (i64 row = first; row < stop; ++row) {
        __builtin_prefetch(rows.values + row * rows.stride + 8 * column + ahead);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          held[v] = with_value(reducer, held[v], lift(row, column + v * kHalf));
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) store_state(states, column + v * kHalf, held[v]);
    }
  }
  for (i64 column = 0; column < rows.tail; column += kHalf) {
    merge_into(reducer, states, column,
               cut_off(reducer, lift(rows.count, column), column, rows.tail));
  }
}

template <template <class> class Kind, class Loader>
void accumulate_32(const KernelSettings* settings, const Rows* given, States states) {
  using R = Kind<f64v>;
  using V = typename Loader::V;
  const R reducer = configured<R>(settings);
  const Rows rows = *given;
  const Loader loader(*rows.format);
  const auto at = [&](i64 row, i64 column) TC_LAMBDA {
    return reinterpret_cast<const typename Loader::Code*>(rows.values + row * rows.stride) + column;
  };

  const i64 ahead = prefetch_distance(rows);
  i64 row = 0;
  // A short band can repeat its last row, if that changes nothing.
  constexpr int kShortest = R::kIgnoresRepeats ? 2 : kBand;
  for (; row + kShortest <= rows.count; row = min(row + kBand, rows.count)) {
    for (i64 strip = 0; strip < rows.columns; strip += 2 * kLanes) {
      Band<V> left, right;
#pragma GCC unroll 8
      for (int i = 0; i < kBand; ++i) {
        const auto* codes = at(i < kShortest ? row + i : min(row + i, rows.count - 1), strip);
        __builtin_prefetch(reinterpret_cast<const u8*>(codes) + ahead);
        loader(codes, left.rows[i], right.rows[i]);
      }
      const auto add = [&](Band<V>& band, i64 column) TC_LAMBDA {
        band.places[0] = place_of(rows, row, column);
        band.places[1] = place_of(rows, row, column + kHalf);
        band.index_stride = i32(rows.index_stride);
        typename R::S halves[2];
        reduce_band(reducer, band, halves);
        merge_into(reducer, states, column, halves[0]);
        merge_into(reducer, states, column + kHalf, halves[1]);
      };
      add(left, strip);
      add(right, strip + kLanes);
    }
  }
  // The rows that are left merge one by one, into states that stay in registers.
  const i64 width = row < rows.count ? rows.columns : rows.tail;
  for (i64 strip = 0; strip < width; strip += 2 * kLanes) {
    typename R::S held[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) held[i] = load_state<R>(states, strip + i * kHalf);
    const auto add_row = [&](i64 next, auto keep) TC_LAMBDA {
      V x[2];
      __builtin_prefetch(reinterpret_cast<const u8*>(at(next, strip)) + 1024);
      loader(at(next, strip), x[0], x[1]);
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const i64 column = strip + v * kLanes;
        const Place<f64v> places[] = {place_of(rows, next, column),
                                      place_of(rows, next, column + kHalf)};
        const auto low = lift_half(reducer, x[v], places, 0);
        const auto high = lift_half(reducer, x[v], places, 1);
        held[2 * v] = reducer.merge(held[2 * v], keep(low, column));
        held[2 * v + 1] = reducer.merge(held[2 * v + 1], keep(high, column + kHalf));
      }
    };
#pragma GCC unroll 1
    for (i64 next = row; next < rows.count; ++next) {
      add_row(next, [](auto state, i64) TC_LAMBDA { return state; });
    }
    if (strip < rows.tail) {
      add_row(rows.count, [&](auto state, i64 column)
                              TC_LAMBDA { return cut_off(reducer, state, column, rows.tail); });
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) store_state(states, strip + i * kHalf, held[i]);
  }
}

// Six float32 factors cannot leave a double's range, so only their product needs a careful merge.
void multiply_32(const KernelSettings* settings, const Rows* given, States states) {
  constexpr i64 kSafe = 6;
  const auto reducer = configured<Product<f64v>>(settings);
  const Rows rows = *given;
  const i64 ahead = prefetch_distance(rows);
  const auto at = [&](i64 row, i64 column) TC_LAMBDA {
    return reinterpret_cast<const float*>(rows.values + row * rows.stride) + column;
  };
  for (i64 first = 0; first < rows.count; first += kSafe) {
    const i64 stop = min(first + kSafe, rows.count);
    for (i64 strip = 0; strip < rows.columns; strip += 4 * kHalf) {
      f64v products[4];
      for (int v = 0; v < 4; ++v) products[v] = widen(at(first, strip + v * kHalf));
      __builtin_prefetch(reinterpret_cast<const u8*>(at(first, strip)) + ahead);
#pragma GCC unroll 1
      for (i64 row = first + 1; row < stop; ++row) {
        __builtin_prefetch(reinterpret_cast<const u8*>(at(row, strip)) + ahead);
        for (int v = 0; v < 4; ++v) products[v] *= widen(at(row, strip + v * kHalf));
      }
#pragma GCC unroll 4
      for (int v = 0; v < 4; ++v) merge_into(reducer, states, strip + v * kHalf, {products[v]});
    }
  }
  for (i64 column = 0; column < rows.tail; column += kHalf) {
    merge_into(reducer, states, column,
               cut_off(reducer, {widen(at(rows.count, column))}, column, rows.tail));
  }
}

template <class Loader>
bool add_band(const Rows* given, u8* totals) {
  using V = typename Loader::V;
  const Rows rows = *given;
  const Loader loader(*rows.format);
  const V nothing = -V{};
  for (i64 strip = 0; strip < rows.columns; strip += 2 * kLanes) {
    const u8* codes = rows.values + strip * sizeof(typename Loader::Code);
    V band[2][kBand];
#pragma GCC unroll 8
    for (int row = 0; row < kBand; ++row, codes += rows.stride) {
      band[0][row] = band[1][row] = nothing;
      if (row >= rows.count) continue;
      __builtin_prefetch(codes + 512);
      loader(reinterpret_cast<const typename Loader::Code*>(codes), band[0][row], band[1][row]);
    }
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const auto at = [&](int row) TC_LAMBDA { return band[v][row]; };
      V total = tree_sum(at);
      if constexpr (Scalar<V>(0.5) != 0) {
        if (__builtin_expect(any(~finite_lanes(total)), 0)) {
          State<f64v, 1> wide[2];
          sum_band(at, wide);
          total = narrow(wide[0][0], wide[1][0]);
          // Scaled down, only a true infinity stays one.
          const i32v lost =
              finite_lanes(narrow(wide[0][0] / 16, wide[1][0] / 16)) & ~finite_lanes(total);
          if (any(lost & (lane_numbers() < i32(rows.columns - strip - v * kLanes)))) return false;
        }
      }
      store(totals + 4 * (strip + v * kLanes), total);
    }
  }
  return true;
}

template <class R>
TC_INLINE void scan_column(const R& reducer, const Rows& rows, States states, u8* results,
                           i64 column) {
  auto state = load_state<R>(states, column);
  using D = decltype(state[0]);
  for (i64 row = 0; row < rows.count; ++row) {
    const i64 at = row * rows.stride + 8 * column;
    state = reducer.merge(state, reducer.lift(load<D>(rows.values + at), Place<D>{}));
    store(results + at, reducer.finish(state, D{}));
  }
  store_state(states, column, state);
}

template <template <class> class Kind>
void scan(const KernelSettings* settings, const Rows* given, States states, u8* results) {
  const auto wide = configured<Kind<f64v>>(settings);
  const auto one = configured<Kind<double>>(settings);
  const Rows rows = *given;
  i64 column = 0;
  for (; column + kHalf <= rows.columns; column += kHalf) {
    scan_column(wide, rows, states, results, column);
  }
  for (; column < rows.columns; ++column) {
    scan_column(one, rows, states, results, column);
  }
}

// Row by row, so that what a row writes past its end is replaced by the next.
template <class F>
void softmax(const KernelSettings*, const Rows* given, States, u8* results) {
  const Rows rows = *given;
  for (i64 row = 0; row <= rows.count; ++row) {
    const i64 end = row < rows.count ? rows.columns : rows.tail;
    for (i64 column = 0; column < end; column += kLanesOf<F>) {
      const i64 at = row * rows.stride + sizeof(Scalar<F>) * column;
      const F x = load<F>(rows.values + at);
      const double *centres = rows.centres + column, *factors = rows.factors + column;
      if constexpr (sizeof(Scalar<F>) == 8) {
        const f64v term = Exponentials<f64v>{}.lift(x, Place<f64v>{load<f64v>(centres)})[0];
        store(results + at, term * load<f64v>(factors));
      } else {
        const f32v term = softmax_term(x, load<f64v>(centres), load<f64v>(centres + kHalf));
        store(results + at, term * narrow(load<f64v>(factors), load<f64v>(factors + kHalf)));
      }
    }
  }
}

// What a method's table holds, beyond what every method has.
enum Has {
  k64 = 1,
  kFloats = 2,
  kIntegers = 4,
  kBytes = 8,
  kTotal = 16,  // a plain sum, which has lines, single bands and the most encodings
  kFactors = 32,
  kScan = 64,
  kSoftmax = 128,
};

template <template <class> class Kind, int kHas, class Loader>
constexpr void add_encoding(Reducer& entry, Encoding encoding) {
  entry.accumulate[encoding] = accumulate_32<Kind, Loader>;
  if constexpr (kHas & kTotal) entry.add_band[encoding] = add_band<Loader>;
}

template <template <class> class Kind, int kHas>
constexpr Reducer reducer() {
  static_assert(Kind<double>::kSlots <= kMaxSlots);
  Reducer entry = {8, start<Kind>, fold<Kind>, finish<Kind>};
  if constexpr (kHas & k64) entry.accumulate[kLanes64] = accumulate_64<Kind>;
  if constexpr (kHas & kFloats) add_encoding<Kind, kHas, FloatLoader>(entry, kLanes32);
  if constexpr (kHas & kFloats && kHas & kTotal) {
    entry.line = sum_line;
    add_encoding<Kind, kHas, Bfloat16Loader>(entry, kBfloat16);
#if TC_HAS_HALF
    add_encoding<Kind, kHas, Float16Loader>(entry, kFloat16);
    add_encoding<Kind, kHas, SmallFloatLoader>(entry, kSmallFloat);
#endif
  }
  if constexpr (kHas & kIntegers) add_encoding<Kind, kHas, IntegerLoader>(entry, kLanes32);
  if constexpr (kHas & kBytes) {
    add_encoding<Kind, kHas, ByteLoader<i8>>(entry, kInt8);
    add_encoding<Kind, kHas, ByteLoader<u8>>(entry, kUint8);
  }
  if constexpr (kHas & kIntegers && kHas & kTotal) {
    entry.line = integer_sum_line;
    add_encoding<Kind, kHas, SmallIntegerLoader>(entry, kSmallInteger);
    entry.accumulate[kInt32] = accumulate_32<WordSum, IntegerLoader>;
  }
  if constexpr (kHas & kFactors) entry.accumulate[kLanes32] = multiply_32;
  if constexpr (kHas & kScan) entry.emit[kLanes64] = scan<Kind>;
  if constexpr (kHas & kSoftmax) {
    entry.emit[kLanes64] = softmax<f64v>;
    entry.emit[kLanes32] = softmax<f32v>;
  }
  return entry;
}

}  // namespace

// In the order of Method, and of OrderKind.
constexpr ReductionKernels reduction_kernels = {
    {
        reducer<Sum, kFloats | kTotal | kScan>(),
        reducer<MagnitudeSum, kFloats>(),
        reducer<CompensatedSum, k64 | kScan>(),
        reducer<IntegerSum, k64 | kIntegers | kBytes | kTotal | kScan>(),
        reducer<Count, k64 | kIntegers | kBytes>(),
        reducer<Product, k64 | kFactors | kScan>(),
        reducer<IntegerProduct, k64 | kScan>(),
        reducer<Least, k64 | kFloats>(),
        {},  // only a GPU needs IntegerLeast
        reducer<ArgLeast, k64 | kFloats>(),
        reducer<IntegerArgLeast, k64 | kIntegers>(),
        reducer<Squares, kFloats>(),
        reducer<ScaledSquares, k64>(),
        reducer<Powers, k64>(),
        reducer<Exponentials, k64 | kFloats | kSoftmax>(),
    },
    {
        Extremes<NarrowOrder<i8>>::reducer(),
        Extremes<NarrowOrder<i16>>::reducer(),
        Extremes<IntegerOrder<i32>>::reducer(),
        Extremes<IntegerOrder<i64>>::reducer(),
        Extremes<FloatOrder<i32>>::reducer(),
        Extremes<FloatOrder<i64>>::reducer(),
    },
    softmax_line};

}  // namespace tc::TC_ISA
