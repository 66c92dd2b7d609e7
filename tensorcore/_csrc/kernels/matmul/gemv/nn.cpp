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
    // The unit is applied first, since its product with a large scale would overflow.
    V scale = splat<V>(1);
    if (R::kVectors > 1 && call.column_scales) scale *= load<V>(call.column_scales + at * kLanes);
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      u8* to = call.sums + (row + i) * call.sums_stride + at * kVectorBytes;
      store(to, load<V>(to) + sums[i][v] * weights.unit() * scale);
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

// A reader's rows. The numbers are `max_m` for each `Scaling`, or 0 where it has no kernel.
template <class R, int kPlainM = kAnyM, int kScaledM = 0, int kZeroPointM = 0, int kOffsetM = 0>
constexpr void list(GemvKernels& table, int reader) {
  GemvKernel* rows = table.by_reader[reader];
  if constexpr (kPlainM > 0) rows[kUnscaled] = table_row<R>(gemv_nn<R>, kPlainM);
  if constexpr (kScaledM > 0) rows[kScaled] = table_row<R>(gemv_nn<R, kScaled>, kScaledM);
  if constexpr (kZeroPointM > 0)
    rows[kZeroPoints] = table_row<R>(gemv_nn<R, kZeroPoints>, kZeroPointM);
  if constexpr (kOffsetM > 0) rows[kOffsets] = table_row<R>(gemv_nn<R, kOffsets>, kOffsetM);
}

constexpr GemvKernels listed() {
  // clang-format off
  GemvKernels table = {{
      .max_m = 8, .max_n = 12, .task_n = 8192, .task_sums = 48 << 10, .n_multiple = 128,
      .pass_m = 4, .runs = kRunsAtOnce, .buffer_runs = kRunsAtOnce,
      .buffer_length = 1024, .short_length = 64, .short_runs = 512, .short_buffer_runs = 64},
      kNarrowerIsa};
  // clang-format on
  list<GroupReader<F32Arithmetic>>(table, kF32);
  list<GroupReader<F64Arithmetic>>(table, kF64);
  list<GroupReader<I32Arithmetic>>(table, kI32);
  list<GroupReader<I64Arithmetic>>(table, kI64);
  list<Bfloat16Reader>(table, kBfloat16Reader);
#if TC_HAS_HALF
  list<Float16Reader>(table, kFloat16Reader);
  list<Float8Reader, 4, 4>(table, kFloat8Reader);
  list<ByteReader, kAnyM, 4, 4>(table, kByteReader);
  list<NibbleReader, 3, 3, 3, 3>(table, kNibbleReader);
  list<CodebookReader, 3, 3>(table, kCodebookReader);
  list<ShortReader>(table, kShortReader);
  list<IntegerCodes, 2, 2>(table, kIntegerCodes);
  list<IntegerQuads, 0, 3, 0, 3>(table, kIntegerQuads);
  list<CodebookQuads, 0, 3>(table, kCodebookQuads);
  list<FiniteCodes, 2, 2>(table, kFiniteCodes);
  list<SpecialCodes, 2>(table, kSpecialCodes);
  list<HalvedCodes, 2>(table, kHalvedCodes);
#endif
  return table;
}

}  // namespace

constexpr GemvKernels gemv_nn_kernels = listed();

}  // namespace tc::TC_ISA
