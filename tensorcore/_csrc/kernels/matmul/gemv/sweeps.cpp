// Weights that are contiguous across the columns, as in `x @ w`; and batches of small products.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

// Runs read side by side. More would save traffic to the sums, but outnumber the cache's ways.
constexpr int kRunsAtOnce = 8;

// Adds `kSteps` steps of some runs, from step `step` on, to `kRows` rows of sums.
template <class R, int kRows, int kSteps, class W, class Read>
TC_INLINE void sweep_steps(const ThinProduct& product, i64 row, i64 first_run, i64 runs, i64 step,
                           const W& weights, const Lookahead& prefetch, Read read) {
  using V = typename R::Vector;
  using T = Scalar<V>;
  constexpr int kWidth = kSteps * R::kVectors;
  V sums[kRows][kWidth] = {};
#pragma GCC unroll 1
  for (i64 index = first_run; index < first_run + runs; ++index) {
    const Run run(product, index);
    V x[kRows];
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      x[i] = splat<V>(load<T>(product.rows + (row + i) * product.row_stride + index * sizeof(T)));
    }
    TC_UNROLL
    for (int s = 0; s < kSteps; ++s) {
      if (kReadsAnyWidth<R> ? s * R::kStep % 64 == 0 : s * R::kBytes % 64 == 0) {
        prefetch(index, step + s);
      }
      const auto values = read(run, step + s);
      TC_UNROLL
      for (int v = 0; v < R::kVectors; ++v) {
        TC_UNROLL
        for (int i = 0; i < kRows; ++i) {
          V& sum = sums[i][s * R::kVectors + v];
          sum = R::Arithmetic::multiply_add(x[i], values.scaled(v), sum);
        }
      }
    }
  }
  TC_UNROLL
  for (int v = 0; v < kWidth; ++v) {
    const i64 at = step * R::kVectors + v;
    V scale = splat<V>(weights.unit());
    if (R::kVectors > 1 && product.column_scales)
      scale *= load<V>(product.column_scales + at * kLanes);
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      u8* to = product.sums + (row + i) * product.sums_stride + at * kVectorBytes;
      store(to, load<V>(to) + sums[i][v] * scale);
    }
  }
}

template <class R, Scaling kScaling, int kRows>
__attribute__((noinline)) void sweep_rows(const ThinProduct* given, i64 row, i64 first_run,
                                          const Lookahead prefetch) {
  // Memory is fastest when the runs take turns at each cache line.
  constexpr int kMostSteps = 8 / kRows / R::kVectors;
  constexpr int kSteps = R::kBytes >= 32 && kMostSteps > 2 ? 2 : kMostSteps;
  const ThinProduct product = *given;
  const Weights<R, kScaling> weights(product);
  const i64 runs = min<i64>(kRunsAtOnce, product.runs - first_run);
  // A last, partial step is quicker read whole, if later runs make that safe. Its spare lanes go to
  // the padding of the sums.
  const i64 bits_after = (product.runs - first_run - runs) * product.run_stride;
  const bool may_overrun = kScaling == kUnscaled && bits_after >= 16 * kVectorBytes;
  const i64 length = may_overrun ? (product.length + R::kStep - 1) & -R::kStep : product.length;
  const i64 steps = length / R::kStep;
  const auto read = [&](const Run& run, i64 at) TC_LAMBDA { return weights.read(run, at); };
  i64 step = 0;
  for (; step + kSteps <= steps; step += kSteps) {
    sweep_steps<R, kRows, kSteps>(product, row, first_run, runs, step, weights, prefetch, read);
  }
  for (; kSteps > 1 && step < steps; ++step) {
    sweep_steps<R, kRows, 1>(product, row, first_run, runs, step, weights, prefetch, read);
  }
  if (const int rest = length % R::kStep) {
    sweep_steps<R, kRows, 1>(product, row, first_run, runs, step, weights, prefetch,
                             [&](const Run& run, i64 at)
                                 TC_LAMBDA { return weights.read_last(run, at, rest); });
  }
}

template <class R, Scaling kScaling = kUnscaled>
void sweep(const ThinProduct* product) {
  constexpr int kMost = R::kVectors > 2 ? 1 : kReadsAnyWidth<R> ? 2 : 4;
  const i64 count = product->row_count, passes = count / kMost + __builtin_popcount(count % kMost);
  for (i64 run = 0; run < product->runs; run += kRunsAtOnce) {
    for (i64 row = 0, pass = 0; row < count; ++pass) {
      const Lookahead prefetch(*product, R::kStep, pass, passes);
      const int rows = min(count - row >= 4 ? 4 : count - row >= 2 ? 2 : 1, kMost);
      (rows == kMost ? sweep_rows<R, kScaling, kMost> : rows == 2 ? sweep_rows < R, kScaling,
       kMost == 1 ? 1 : 2 > : sweep_rows<R, kScaling, 1>)(product, row, run, prefetch);
      row += rows;
    }
  }
}

template <class A>
void paired(const ThinProduct* given) {
  using V = typename A::Vector;
  const ThinProduct product = *given;
  const i64 bytes = product.length * sizeof(Scalar<V>);
  const auto add_runs = [&](i64 at, auto read) TC_LAMBDA {
    V sum = {};
    for (i64 run = 0; run < product.runs; ++run) {
      sum = A::multiply_add(read(product.rows + run * product.row_stride + at),
                            read(product.data + run * (product.run_stride >> 3) + at), sum);
    }
    store(product.sums + at, load<V>(product.sums + at) + sum);
  };
  i64 at = 0;
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) {
    add_runs(at, [](const u8* from) TC_LAMBDA { return load<V>(from); });
  }
  if (const int words = int(bytes - at) / 4) {
    add_runs(at, [&](const u8* from) TC_LAMBDA { return V(load_first(from, words)); });
  }
}

template <class T, int kWays, bool kUndo>
void deal_steps(T* values, i64 n) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  for (; n > 0; n -= kWays * kCount, values += kWays * kCount) {
    T old[kWays * kCount];
    __builtin_memcpy(old, values, sizeof old);
    for (int lane = 0; lane < kCount; ++lane) {
      for (int way = 0; way < kWays; ++way) {
        const int natural = lane * kWays + way, dealt = way * kCount + lane;
        values[kUndo ? natural : dealt] = old[kUndo ? dealt : natural];
      }
    }
  }
}

void deal(void* values, i64 n, int size, int ways, bool undo) {
  if (size == 2) return deal_steps<u16, 4, false>(static_cast<u16*>(values), n);
  const auto two = undo ? deal_steps<u32, 2, true> : deal_steps<u32, 2, false>;
  const auto eight = undo ? deal_steps<u32, 8, true> : deal_steps<u32, 8, false>;
  (ways == 2 ? two : eight)(static_cast<u32*>(values), n);
}

// An unscaled code is from 2^-24 to 2^17, and a span has at most 2^13 terms.
bool has_headroom(const float* values, i64 n) {
  constexpr i32 kLeast = (127 - 102) << 23, kMost = (127 + 97) << 23;
  const auto lacks = [](i32v bits) TC_LAMBDA {
    bits &= INT32_MAX;
    return (bits > kMost) | ((bits < kLeast) & (bits > 0));
  };
  const i64 whole = n & -kLanes;
  i32v found = lacks(i32v(load_first(values + whole, int(n - whole))));
  for (i64 i = 0; i < whole; i += kLanes) found |= lacks(load<i32v>(values + i));
  return !any(found);
}

template <class A, class T>
TC_INLINE T small_dot(const T* left, const T* right, i64 depth) {
  using V = typename A::Vector;
  V sum = {};
  i64 k = 0;
  for (; k + kLanesOf<V> <= depth; k += kLanesOf<V>) {
    sum = A::multiply_add(load<V>(left + k), load<V>(right + k), sum);
  }
  if (const int words = int(depth - k) * sizeof(T) / 4) {
    sum = A::multiply_add(V(load_first(left + k, words)), V(load_first(right + k, words)), sum);
  }
  return add_lanes<T>(sum);
}

// A row's last vector spills into the next row, so that vector is written first.
template <class A, int kRows, class T>
TC_INLINE void small_rows(const T* left, const T* right, T* to, i64 columns, i64 depth) {
  using V = typename A::Vector;
  for (i64 column = (columns - 1) & -kLanesOf<V>; column >= 0; column -= kLanesOf<V>) {
    V sums[kRows] = {};
#pragma GCC unroll 1
    for (i64 k = 0; k < depth; ++k) {
      const V values = load<V>(right + k * columns + column);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        sums[i] = A::multiply_add(splat<V>(left[i * depth + k]), values, sums[i]);
      }
    }
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) store(to + i * columns + column, sums[i]);
  }
}

template <class A>
void small(const void* left_data, const void* right_data, void* sums, i64 count, i64 rows,
           i64 columns, i64 depth) {
  using T = Scalar<typename A::Vector>;
  const T *left = static_cast<const T*>(left_data), *right = static_cast<const T*>(right_data);
  T* to = static_cast<T*>(sums);
  for (; count > 0; --count, right += depth * columns) {
    i64 rest = rows;
    if (columns == 1) {
      for (; rest > 0; --rest, left += depth) *to++ = small_dot<A>(left, right, depth);
    }
    for (; rest >= 8; rest -= 8, left += 8 * depth, to += 8 * columns) {
      small_rows<A, 8>(left, right, to, columns, depth);
    }
    for (; rest >= 4; rest -= 4, left += 4 * depth, to += 4 * columns) {
      small_rows<A, 4>(left, right, to, columns, depth);
    }
    for (; rest > 0; --rest, left += depth, to += columns) {
      small_rows<A, 1>(left, right, to, columns, depth);
    }
  }
}

// The kernels for the first `kScalings` kinds of scaling.
template <class R, int kScalings = 1>
constexpr void list(SweepKernels& table, int reader) {
  table.sweep[reader][kUnscaled] = sweep<R>;
  if constexpr (kScalings > kScaled) table.sweep[reader][kScaled] = sweep<R, kScaled>;
  if constexpr (kScalings > kScaledFromZero) {
    table.sweep[reader][kScaledFromZero] = sweep<R, kScaledFromZero>;
  }
  if constexpr (R::kVectors == 1) {
    table.small[reader] = small<typename R::Arithmetic>;
    table.paired[reader] = paired<typename R::Arithmetic>;
  }
}

constexpr SweepKernels listed_sweeps() {
  SweepKernels table = {};
  table.deal = deal;
  table.has_headroom = has_headroom;
  list<WordReader<F32Arithmetic>>(table, kF32);
  list<WordReader<F64Arithmetic>>(table, kF64);
  list<WordReader<I32Arithmetic>>(table, kI32);
  list<WordReader<I64Arithmetic>>(table, kI64);
  list<Bfloat16Reader>(table, kBfloat16Reader);
#if TC_HAS_HALF
  list<Float16Reader>(table, kFloat16Reader);
  list<Float8Reader, 2>(table, kFloat8Reader);
  list<ByteReader, 3>(table, kByteReader);
  list<NibbleReader, 3>(table, kNibbleReader);
  list<ShortReader>(table, kShortReader);
  list<IntegerCodes, 2>(table, kIntegerCodes);
  list<FiniteCodes, 2>(table, kFiniteCodes);
  list<SpecialCodes>(table, kSpecialCodes);
  list<HalvedCodes>(table, kHalvedCodes);
#endif
  return table;
}

}  // namespace

constexpr SweepKernels sweep_kernels = listed_sweeps();

}  // namespace tc::TC_ISA
