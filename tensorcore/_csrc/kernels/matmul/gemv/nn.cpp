// The NN GEMV: the weights are contiguous along N, as in `x @ w`.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

// Runs read side by side. More would save traffic to the sums, but outnumber the cache's ways.
constexpr int kRunsAtOnce = 8;

// Adds `kSteps` steps of some runs, from step `step` on, to `kRows` rows of sums.
template <class R, int kRows, int kSteps, class W, class Read>
TC_INLINE void add_steps(const GemvCall& call, i64 row, i64 first_run, i64 runs, i64 step,
                           const W& weights, const Lookahead& prefetch, Read read) {
  using V = typename R::Vector;
  using T = Scalar<V>;
  constexpr int kWidth = kSteps * R::kVectors;
  V sums[kRows][kWidth] = {};
#pragma GCC unroll 1
  for (i64 index = first_run; index < first_run + runs; ++index) {
    const Run run(call, index);
    V x[kRows];
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      x[i] = splat<V>(load<T>(call.rows + (row + i) * call.row_stride + index * sizeof(T)));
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
    if (R::kVectors > 1 && call.column_scales)
      scale *= load<V>(call.column_scales + at * kLanes);
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      u8* to = call.sums + (row + i) * call.sums_stride + at * kVectorBytes;
      store(to, load<V>(to) + sums[i][v] * scale);
    }
  }
}

template <class R, Scaling kScaling, int kRows>
__attribute__((noinline)) void add_rows(const GemvCall* given, i64 row, i64 first_run,
                                          const Lookahead prefetch) {
  // Memory is fastest when the runs take turns at each cache line.
  constexpr int kMostSteps = 8 / kRows / R::kVectors;
  constexpr int kSteps = R::kBytes >= 32 && kMostSteps > 2 ? 2 : kMostSteps;
  const GemvCall call = *given;
  const Weights<R, kScaling> weights(call);
  const i64 runs = min<i64>(kRunsAtOnce, call.runs - first_run);
  // A last, partial step is quicker read whole, if later runs make that safe. Its spare lanes go to
  // the padding of the sums.
  const i64 bits_after = (call.runs - first_run - runs) * call.run_stride;
  const bool may_overrun = kScaling == kUnscaled && bits_after >= 16 * kVectorBytes;
  const i64 length = may_overrun ? (call.length + R::kStep - 1) & -R::kStep : call.length;
  const i64 steps = length / R::kStep;
  const auto read = [&](const Run& run, i64 at) TC_LAMBDA { return weights.read(run, at); };
  i64 step = 0;
  for (; step + kSteps <= steps; step += kSteps) {
    add_steps<R, kRows, kSteps>(call, row, first_run, runs, step, weights, prefetch, read);
  }
  for (; kSteps > 1 && step < steps; ++step) {
    add_steps<R, kRows, 1>(call, row, first_run, runs, step, weights, prefetch, read);
  }
  if (const int rest = length % R::kStep) {
    add_steps<R, kRows, 1>(call, row, first_run, runs, step, weights, prefetch,
                             [&](const Run& run, i64 at)
                                 TC_LAMBDA { return weights.read_last(run, at, rest); });
  }
}

template <class R, Scaling kScaling = kUnscaled>
void gemv_nn(const GemvCall* call) {
  constexpr int kMost = R::kVectors > 2 ? 1 : kReadsAnyWidth<R> ? 2 : 4;
  const i64 count = call->row_count, passes = count / kMost + __builtin_popcount(count % kMost);
  for (i64 run = 0; run < call->runs; run += kRunsAtOnce) {
    for (i64 row = 0, pass = 0; row < count; ++pass) {
      const Lookahead prefetch(*call, R::kStep, pass, passes);
      const int rows = min(count - row >= 4 ? 4 : count - row >= 2 ? 2 : 1, kMost);
      (rows == kMost ? add_rows<R, kScaling, kMost> : rows == 2 ? add_rows < R, kScaling,
       kMost == 1 ? 1 : 2 > : add_rows<R, kScaling, 1>)(call, row, run, prefetch);
      row += rows;
    }
  }
}

template <class A>
void vecdot(const GemvCall* given) {
  using V = typename A::Vector;
  const GemvCall call = *given;
  const i64 bytes = call.length * sizeof(Scalar<V>);
  const auto add_runs = [&](i64 at, auto read) TC_LAMBDA {
    V sum = {};
    for (i64 run = 0; run < call.runs; ++run) {
      sum = A::multiply_add(read(call.rows + run * call.row_stride + at),
                            read(call.data + run * (call.run_stride >> 3) + at), sum);
    }
    store(call.sums + at, load<V>(call.sums + at) + sum);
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
void deinterleave_steps(T* values, i64 n) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  for (; n > 0; n -= kWays * kCount, values += kWays * kCount) {
    T old[kWays * kCount];
    __builtin_memcpy(old, values, sizeof old);
    for (int lane = 0; lane < kCount; ++lane) {
      for (int way = 0; way < kWays; ++way) {
        const int natural = lane * kWays + way, deinterleaved = way * kCount + lane;
        values[kUndo ? natural : deinterleaved] = old[kUndo ? deinterleaved : natural];
      }
    }
  }
}

void deinterleave(void* values, i64 n, int size, int ways, bool undo) {
  if (size == 2) return deinterleave_steps<u16, 4, false>(static_cast<u16*>(values), n);
  const auto two = undo ? deinterleave_steps<u32, 2, true> : deinterleave_steps<u32, 2, false>;
  const auto eight = undo ? deinterleave_steps<u32, 8, true> : deinterleave_steps<u32, 8, false>;
  (ways == 2 ? two : eight)(static_cast<u32*>(values), n);
}

// An unscaled code is from 2^-24 to 2^17, and a K-split has at most 2^13 terms.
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
TC_INLINE T small_dot(const T* lhs, const T* rhs, i64 k_size) {
  using V = typename A::Vector;
  V sum = {};
  i64 k = 0;
  for (; k + kLanesOf<V> <= k_size; k += kLanesOf<V>) {
    sum = A::multiply_add(load<V>(lhs + k), load<V>(rhs + k), sum);
  }
  if (const int words = int(k_size - k) * sizeof(T) / 4) {
    sum = A::multiply_add(V(load_first(lhs + k, words)), V(load_first(rhs + k, words)), sum);
  }
  return add_lanes<T>(sum);
}

// A row's last vector spills into the next row, so that vector is written first.
template <class A, int kRows, class T>
TC_INLINE void small_rows(const T* lhs, const T* rhs, T* to, i64 columns, i64 k_size) {
  using V = typename A::Vector;
  for (i64 column = (columns - 1) & -kLanesOf<V>; column >= 0; column -= kLanesOf<V>) {
    V sums[kRows] = {};
#pragma GCC unroll 1
    for (i64 k = 0; k < k_size; ++k) {
      const V values = load<V>(rhs + k * columns + column);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        sums[i] = A::multiply_add(splat<V>(lhs[i * k_size + k]), values, sums[i]);
      }
    }
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) store(to + i * columns + column, sums[i]);
  }
}

template <class A>
void small(const void* lhs_data, const void* rhs_data, void* sums, i64 count, i64 rows,
           i64 columns, i64 k_size) {
  using T = Scalar<typename A::Vector>;
  const T *lhs = static_cast<const T*>(lhs_data), *rhs = static_cast<const T*>(rhs_data);
  T* to = static_cast<T*>(sums);
  for (; count > 0; --count, rhs += k_size * columns) {
    i64 rest = rows;
    if (columns == 1) {
      for (; rest > 0; --rest, lhs += k_size) *to++ = small_dot<A>(lhs, rhs, k_size);
    }
    for (; rest >= 8; rest -= 8, lhs += 8 * k_size, to += 8 * columns) {
      small_rows<A, 8>(lhs, rhs, to, columns, k_size);
    }
    for (; rest >= 4; rest -= 4, lhs += 4 * k_size, to += 4 * columns) {
      small_rows<A, 4>(lhs, rhs, to, columns, k_size);
    }
    for (; rest > 0; --rest, lhs += k_size, to += columns) {
      small_rows<A, 1>(lhs, rhs, to, columns, k_size);
    }
  }
}

// The kernels for the first `kScalings` kinds of scaling.
template <class R, int kScalings = 1>
constexpr void list(SweepKernels& table, int reader) {
  table.gemv_nn[reader][kUnscaled] = gemv_nn<R>;
  if constexpr (kScalings > kScaled) table.gemv_nn[reader][kScaled] = gemv_nn<R, kScaled>;
  if constexpr (kScalings > kScaledFromZero) {
    table.gemv_nn[reader][kScaledFromZero] = gemv_nn<R, kScaledFromZero>;
  }
  if constexpr (R::kVectors == 1) {
    table.small[reader] = small<typename R::Arithmetic>;
    table.vecdot[reader] = vecdot<typename R::Arithmetic>;
  }
}

constexpr SweepKernels listed_sweeps() {
  SweepKernels table = {};
  table.deinterleave = deinterleave;
  table.has_headroom = has_headroom;
  list<GroupReader<F32Arithmetic>>(table, kF32);
  list<GroupReader<F64Arithmetic>>(table, kF64);
  list<GroupReader<I32Arithmetic>>(table, kI32);
  list<GroupReader<I64Arithmetic>>(table, kI64);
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
