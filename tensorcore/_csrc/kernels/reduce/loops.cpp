#include "kernels/reduce/row_blocks.h"
#include "kernels/reduce/extremes.h"
#include "kernels/reduce/lines.h"
#include "kernels/reduce/loaders.h"
#include "kernels/reduce/arg_extremes.h"
#include "kernels/reduce/wide.h"

namespace tc::TC_ISA {
namespace {

template <template <class> class Kind>
void start(const KernelSettings* settings, States states, i64 columns) {
  const auto identity = configured<Kind<f64v>>(settings).identity();
  for (i64 tile = 0; tile < columns; tile += kColumnTile) {
    for (int i = 0; i < kColumnTile; i += kHalf) store_state(states, tile + i, identity);
  }
}

// What `fold` does for one tile of copies of one column, in the same order but in registers.
template <class Many, class One>
TC_INLINE typename One::S fold_tile(const Many& many, const One& one, States states) {
  typename Many::S vectors[kColumnTile / kHalf];
  for (int i = 0; i < kColumnTile / kHalf; ++i) vectors[i] = load_state<Many>(states, i * kHalf);
  halve(many, vectors, kColumnTile / kHalf);
  typename One::S lanes[kHalf];
  for (int lane = 0; lane < kHalf; ++lane) {
    for (int i = 0; i < One::kSlots; ++i) lanes[lane].slot[i] = vectors[0][i][lane];
  }
  halve(one, lanes, kHalf);
  return lanes[0];
}

template <template <class> class Kind>
void fold(const KernelSettings* settings, States states, i64 copies, i64 columns, States to) {
  using Many = Kind<f64v>;
  using One = Kind<double>;
  const Many many = configured<Many>(settings);
  const One one = configured<One>(settings);
  if (copies == kColumnTile && columns == 1)
    return store_state(to, 0, fold_tile(many, one, states));
  for (; copies > 1; copies -= copies / 2) {
    const i64 n = copies / 2 * columns, gap = copies * columns - n;
    i64 i = 0;
    for (; i + kHalf <= n; i += kHalf) {
      merge_into(many, states, i, load_state<Many>(states, gap + i));
    }
#pragma GCC unroll 1
    for (; i < n; ++i) merge_into(one, states, i, load_state<One>(states, gap + i));
  }
  i64 i = 0;
  for (; i + kHalf <= columns; i += kHalf) store_state(to, i, load_state<Many>(states, i));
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
  // A short row block can repeat its last row, if that changes nothing.
  constexpr int kShortest = R::kIgnoresRepeats ? 2 : kRowBlock;
  for (; row + kShortest <= rows.count; row = min(row + kRowBlock, rows.count)) {
    for (i64 tile = 0; tile < rows.columns; tile += 2 * kLanes) {
      RowBlock<V> left, right;
#pragma GCC unroll 8
      for (int i = 0; i < kRowBlock; ++i) {
        const auto* codes = at(i < kShortest ? row + i : min(row + i, rows.count - 1), tile);
        // A loader reads two vectors, which can be two cache lines.
        for (unsigned byte = 0; byte < 2 * kLanes * sizeof *codes; byte += 64) {
          __builtin_prefetch(reinterpret_cast<const u8*>(codes) + ahead + byte);
        }
        loader(codes, left.rows[i], right.rows[i]);
      }
      const auto add = [&](RowBlock<V>& block, i64 column) TC_LAMBDA {
        block.places[0] = place_of(rows, row, column);
        block.places[1] = place_of(rows, row, column + kHalf);
        block.index_stride = i32(rows.index_stride);
        typename R::S halves[2];
        reduce_block(reducer, block, halves);
        merge_into(reducer, states, column, halves[0]);
        merge_into(reducer, states, column + kHalf, halves[1]);
      };
      add(left, tile);
      add(right, tile + kLanes);
    }
  }
  // The rows that are left merge one by one, into states that stay in registers.
  const i64 width = row < rows.count ? rows.columns : rows.tail;
  for (i64 tile = 0; tile < width; tile += 2 * kLanes) {
    typename R::S held[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) held[i] = load_state<R>(states, tile + i * kHalf);
    const auto add_row = [&](i64 next, auto keep) TC_LAMBDA {
      V x[2];
      __builtin_prefetch(reinterpret_cast<const u8*>(at(next, tile)) + 1024);
      loader(at(next, tile), x[0], x[1]);
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const i64 column = tile + v * kLanes;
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
    if (tile < rows.tail) {
      add_row(rows.count, [&](auto state, i64 column)
                              TC_LAMBDA { return cut_off(reducer, state, column, rows.tail); });
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) store_state(states, tile + i * kHalf, held[i]);
  }
}

template <class Loader>
bool add_row_block(const KernelSettings*, const Rows* given, u8* totals) {
  using V = typename Loader::V;
  const Rows rows = *given;
  const Loader loader(*rows.format);
  const V nothing = -V{};
  for (i64 tile = 0; tile < rows.columns; tile += 2 * kLanes) {
    const u8* codes = rows.values + tile * sizeof(typename Loader::Code);
    V block[2][kRowBlock];
#pragma GCC unroll 8
    for (int row = 0; row < kRowBlock; ++row, codes += rows.stride) {
      block[0][row] = block[1][row] = nothing;
      if (row >= rows.count) continue;
      __builtin_prefetch(codes + 512);
      loader(reinterpret_cast<const typename Loader::Code*>(codes), block[0][row], block[1][row]);
    }
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const auto at = [&](int row) TC_LAMBDA { return block[v][row]; };
      V total = tree_sum(at);
      if constexpr (Scalar<V>(0.5) != 0) {
        if (__builtin_expect(any(~finite_lanes(total)), 0)) {
          State<f64v, 1> wide[2];
          sum_block(at, wide);
          total = narrow(wide[0][0], wide[1][0]);
          // Scaled down, only a true infinity stays one.
          const i32v lost =
              finite_lanes(narrow(wide[0][0] / 16, wide[1][0] / 16)) & ~finite_lanes(total);
          if (any(lost & (lane_numbers<i32v>() < i32(rows.columns - tile - v * kLanes))))
            return false;
        }
      }
      store(totals + 4 * (tile + v * kLanes), total);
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
  kTotal = 16,  // a plain sum, which has lines, single row blocks and the most encodings
  kShort = 32,  // short lines and single row blocks, of 64-bit values
  kScan = 64,
  kSoftmax = 128,
};

template <template <class> class Kind, int kHas, class Loader>
constexpr void add_encoding(Reducer& entry, Encoding encoding) {
  entry.accumulate[encoding] = accumulate_32<Kind, Loader>;
  if constexpr (kHas & kTotal) entry.add_row_block[encoding] = add_row_block<Loader>;
}

template <template <class> class Kind, int kHas>
constexpr Reducer reducer() {
  static_assert(Kind<double>::kSlots <= kMaxSlots);
  Reducer entry = {8, start<Kind>, fold<Kind>, finish<Kind>};
  if constexpr (kHas & k64)
    entry.accumulate[kCompute64] = accumulate_wide<Kind, WideLoader<double>>;
  if constexpr (kHas & kShort) {
    entry.lines[kCompute64] = wide_lines<Kind, WideLoader<double>>;
    entry.finish_row_block[kCompute64] = finish_wide_row_block<Kind, WideLoader<double>>;
  }
  if constexpr (kHas & kFloats) add_encoding<Kind, kHas, FloatLoader>(entry, kCompute32);
  if constexpr (kHas & kFloats && kHas & kTotal) {
    entry.lines[kCompute32] = sum_lines;
    add_encoding<Kind, kHas, Bfloat16Loader>(entry, kBfloat16);
#if TC_HAS_HALF
    add_encoding<Kind, kHas, Float16Loader>(entry, kFloat16);
    add_encoding<Kind, kHas, SmallFloatLoader>(entry, kSmallFloat);
#endif
  }
  if constexpr (kHas & kIntegers) add_encoding<Kind, kHas, IntegerLoader>(entry, kCompute32);
  if constexpr (kHas & kBytes) {
    add_encoding<Kind, kHas, ByteLoader<i8>>(entry, kInt8);
    add_encoding<Kind, kHas, ByteLoader<u8>>(entry, kUint8);
  }
  if constexpr (kHas & kIntegers && kHas & kTotal) {
    entry.lines[kCompute32] = integer_sum_lines;
    add_encoding<Kind, kHas, SmallIntegerLoader>(entry, kSmallInteger);
    entry.accumulate[kInt32] = accumulate_32<WordSum, IntegerLoader>;
    entry.finish_row_block[kInt32] = finish_wide_row_block<Kind, WideLoader<i32>>;
  }
  if constexpr (kHas & kScan) entry.emit[kCompute64] = scan<Kind>;
  if constexpr (kHas & kSoftmax) {
    entry.emit[kCompute64] = softmax<f64v>;
    entry.emit[kCompute32] = softmax<f32v>;
  }
  return entry;
}

// Lets a method read one more encoding in place.
template <template <class> class Kind, class From>
constexpr Reducer widening(Encoding encoding, Reducer entry) {
  entry.accumulate[encoding] = accumulate_wide<Kind, From>;
  entry.finish_row_block[encoding] = finish_wide_row_block<Kind, From>;
  return entry;
}

template <template <class> class Kind, class From>
constexpr Reducer with_lines_32(Reducer entry) {
  entry.lines[kCompute32] = wide_lines<Kind, From>;
  return entry;
}

constexpr Reducer products() {
  Reducer entry =
      with_lines_32<Product, WideLoader<float>>(reducer<Product, k64 | kShort | kScan>());
  entry = widening<Product, FloatFactors>(kCompute32, entry);
  entry = widening<Product, DecodedFactors<Bfloat16Loader>>(kBfloat16, entry);
#if TC_HAS_HALF
  entry = widening<Product, DecodedFactors<SmallFloatLoader>>(kSmallFloat, entry);
#endif
  return entry;
}

template <class O>
constexpr Reducer extremes() {
  using E = Extremes<O>;
  Reducer entry = {E::kSize, E::start, E::fold, E::finish};
  entry.accumulate[kCodes] = E::accumulate;
  entry.finish_row_block[kCodes] = E::finish_row_block;
  entry.lines[kCodes] = E::lines;
  entry.find = ArgExtremes<O>::lines;
  return entry;
}

}  // namespace

// In the order of Method, and of OrderKind.
constexpr ReductionKernels reduction_kernels = {
    {
        reducer<Sum, kFloats | kTotal | kScan>(),
        with_lines_32<MagnitudeSum, WideLoader<float>>(reducer<MagnitudeSum, kFloats>()),
        widening<CompensatedSum, Int32Terms>(kInt32,
                                             reducer<CompensatedSum, k64 | kShort | kScan>()),
        reducer<IntegerSum, k64 | kIntegers | kBytes | kTotal | kShort | kScan>(),
        with_lines_32<Count, HighWords>(reducer<Count, k64 | kIntegers | kBytes | kShort>()),
        products(),
        widening<IntegerProduct, WideLoader<i32>>(kInt32,
                                                  reducer<IntegerProduct, k64 | kShort | kScan>()),
        reducer<Least, k64 | kFloats>(),
        {},  // only a GPU needs IntegerLeast
        reducer<ArgLeast, k64 | kFloats>(),
        reducer<IntegerArgLeast, k64 | kIntegers | kBytes>(),
        with_lines_32<Squares, WideLoader<float>>(reducer<Squares, kFloats>()),
        widening<IntegerSquares, Int32AsDoubles>(kInt32, reducer<ScaledSquares, k64 | kShort>()),
        reducer<Powers, k64>(),
        reducer<Exponentials, k64 | kFloats | kSoftmax>(),
    },
    {
        extremes<NarrowOrder<i8>>(),
        extremes<NarrowOrder<i16>>(),
        extremes<IntegerOrder<i32>>(),
        extremes<IntegerOrder<i64>>(),
        extremes<FloatOrder<i32>>(),
        extremes<FloatOrder<i64>>(),
    },
    softmax_line};

}  // namespace tc::TC_ISA
