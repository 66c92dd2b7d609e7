// The NT GEMV: the weights are contiguous along K, as in `x @ w.T`.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

// The accumulators of kRows rows by kRuns columns. Each is split into independent chains, enough to
// hide the latency of an addition.
template <class R, Scaling kScaling, int kRows>
struct Accumulators {
  using A = typename R::Arithmetic;
  using V = typename R::Vector;
  using Step = typename Weights<R, kScaling>::Step;
  // Two runs come from memory faster than one, if their values fit in the registers.
  static constexpr bool kPairsRuns = kRegisters == 32 && R::kVectors == 4 && kRows == 1;
  static constexpr int kRuns = kRows == 8 || kPairsRuns ? 2
                               : R::kVectors > 2        ? 1
                               : kRows == 1             ? 4
                               : R::kVectors == 1       ? 3
                                                        : 2;
  static constexpr int kChains = kScaling == kOffsets && kRows == 1 ? 4
                                 : R::kVectors <= 2 || kRows == 8   ? 1
                                 : kRows == 4                       ? 2
                                                                    : R::kVectors / 2;

  V sums[kRows][kRuns][kChains] = {};

  // `row(i, v)` gives vector v of row i for this step.
  template <class Row>
  TC_INLINE void add(const Step (&steps)[kRuns], Row row) {
    if constexpr (kScalesLate<kScaling> && kRows == 1) {
      // Scaling a few products at once saves multiplications.
      constexpr int kGroups = R::kVectors < 8 ? 1 : 2;
      TC_UNROLL
      for (int group = 0; group < kGroups; ++group) {
        TC_UNROLL
        for (int j = 0; j < kRuns; ++j) {
          V few = row(0, group) * steps[j].codes[group];
          TC_UNROLL
          for (int v = group + kGroups; v < R::kVectors; v += kGroups) {
            few = fma(row(0, v), steps[j].codes[v], few);
          }
          sums[0][j][group] = fma(few, steps[j].scale, sums[0][j][group]);
        }
      }
    } else {
      TC_UNROLL
      for (int v = 0; v < R::kVectors; ++v) {
        TC_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const V x = kRuns > 1 ? pinned(row(i, v)) : row(i, v);
          TC_UNROLL
          for (int j = 0; j < kRuns; ++j) {
            V& sum = sums[i][j][v % kChains];
            sum = A::multiply_add(x, steps[j].scaled(v), sum);
          }
        }
      }
    }
  }

  TC_INLINE Scalar<V> total(int i, int j) const {
    V sum = sums[i][j][0];
    TC_UNROLL
    for (int chain = 1; chain < kChains; ++chain) sum += sums[i][j][chain];
    return add_lanes<Scalar<V>>(sum);
  }
};

// Runs and rows past the last repeat it, so that every sum is formed in the same order.
template <class R, Scaling kScaling, int kRows>
TC_INLINE void dot_group(const GemvCall& call, const Weights<R, kScaling>& weights,
                         const Lookahead& prefetch, i64 row, i64 first_run, i64 gap) {
  using Group = Accumulators<R, kScaling, kRows>;
  using V = typename R::Vector;
  constexpr int kRuns = Group::kRuns;
  Run runs[kRuns];
  const u8* rows[kRows];
  for (int j = 0; j < kRuns; ++j) runs[j] = Run(call, min(first_run + j * gap, call.runs - 1));
  for (int i = 0; i < kRows; ++i) {
    rows[i] = call.rows + min(row + i, call.row_count - 1) * call.row_stride;
  }

  Group sums;
  const i64 steps = call.length / R::kStep;
  for (i64 step = 0; step < steps; ++step) {
    typename Group::Step read[kRuns];
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      prefetch(first_run + j * gap, step);
      read[j] = weights.read(runs[j], step);
    }
    sums.add(read, [&](int i, int v) TC_LAMBDA {
      return load<V>(rows[i] + (step * R::kVectors + v) * kVectorBytes);
    });
  }
  if (const int rest = call.length % R::kStep) {
    typename Group::Step read[kRuns];
    for (int j = 0; j < kRuns; ++j) read[j] = weights.read_last(runs[j], steps, rest);
    sums.add(read, [&](int i, int v) TC_LAMBDA {
      const u8* from = rows[i] + (steps * R::kVectors + v) * kVectorBytes;
      return R::kVectors > 1 ? load<V>(from) : V(load_first(from, (rest * R::kBits + 31) / 32));
    });
  }

  // The unit is applied first, since its product with a large scale would overflow.
  Scalar<V> scales[kRuns];
  for (int j = 0; j < kRuns; ++j) {
    scales[j] = 1;
    if constexpr (R::kVectors > 1 && kScaling == kUnscaled) {
      if (call.column_scales)
        scales[j] *= call.column_scales[min(first_run + j * gap, call.runs - 1)];
    }
  }
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    auto* to = reinterpret_cast<Scalar<V>*>(call.sums + (row + i) * call.sums_stride);
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      if (row + i < call.row_count && first_run + j * gap < call.runs) {
        to[first_run + j * gap] += sums.total(i, j) * weights.unit() * scales[j];
      }
    }
  }
}

// The most rows of one pass. 4-bit and block-scaled codes take nearly as long to decode as 4 rows
// take to multiply, so they serve 8 where the registers allow.
template <class R, Scaling kScaling>
constexpr bool kServesEight = __is_same(R, NibbleReader) && kScaling != kZeroPoints;
#if TC_HAS_HALF
template <Scaling kScaling>
constexpr bool kServesEight<IntegerQuads, kScaling> = true;
template <>
constexpr bool kServesEight<ByteReader, kScaled> = true;
#endif

template <class R, Scaling kScaling>
constexpr int kPassRows = kVectorBytes == 64 && kServesEight<R, kScaling> ? 8 : 4;

template <class R, Scaling kScaling, int kRows>
__attribute__((noinline)) void dot_rows(const GemvCall* given, i64 row) {
  const GemvCall call = *given;
  const Weights<R, kScaling> weights(call);
  constexpr int kPass = kPassRows<R, kScaling>;
  const Lookahead prefetch(call, R::kStep, row / kPass, (call.row_count + kPass - 1) / kPass);
  constexpr int kRuns = Accumulators<R, kScaling, kRows>::kRuns;
  const i64 groups = (call.runs + kRuns - 1) / kRuns;
  const i64 gap = call.far_apart ? groups : 1, advance = call.far_apart ? 1 : kRuns;
  for (i64 group = 0; group < groups; ++group) {
    dot_group<R, kScaling, kRows>(call, weights, prefetch, row, group * advance, gap);
  }
}

template <class R, Scaling kScaling = kUnscaled>
void gemv_nt(const GemvCall* call) {
  i64 row = 0;
  if constexpr (kPassRows<R, kScaling> == 8) {
    for (; call->row_count - row > 5; row += 8) dot_rows<R, kScaling, 8>(call, row);
  }
  for (; row < call->row_count; row += 4) {
    const i64 rest = call->row_count - row;
    if (rest == 1) return dot_rows<R, kScaling, 1>(call, row);
    if (rest == 2) return dot_rows<R, kScaling, 2>(call, row);
    dot_rows<R, kScaling, 4>(call, row);
  }
}

// A reader's rows. The numbers are `max_m` for each `Scaling`, or 0 where it has no kernel.
template <class R, int kPlainM = kAnyM, int kScaledM = 0, int kZeroPointM = 0, int kOffsetM = 0>
constexpr void list(GemvKernels& table, int reader) {
  GemvKernel* rows = table.by_reader[reader];
  if constexpr (kPlainM > 0) rows[kUnscaled] = table_row<R>(gemv_nt<R>, kPlainM);
  if constexpr (kScaledM > 0) rows[kScaled] = table_row<R>(gemv_nt<R, kScaled>, kScaledM);
  if constexpr (kZeroPointM > 0)
    rows[kZeroPoints] = table_row<R>(gemv_nt<R, kZeroPoints>, kZeroPointM);
  if constexpr (kOffsetM > 0) rows[kOffsets] = table_row<R>(gemv_nt<R, kOffsets>, kOffsetM);
}

constexpr GemvKernels listed() {
  // clang-format off
  GemvKernels table = {{
      .max_m = 24, .max_n = 12, .task_n = 1024, .task_sums = 48 << 10, .n_multiple = 12,
      .pass_m = 4, .runs = 24, .length = 1024, .buffer_runs = 12, .buffer_length = 1024},
      kNarrowerIsa};
  // clang-format on
  list<GroupReader<F32Arithmetic>>(table, kF32);
  list<GroupReader<F64Arithmetic>>(table, kF64);
  list<GroupReader<I32Arithmetic>>(table, kI32);
  list<GroupReader<I64Arithmetic>>(table, kI64);
  list<GroupReader<Int16x2Arithmetic, 2>>(table, kInt16x2);
  list<Bfloat16Reader>(table, kBfloat16Reader);
  // The other readers need half-precision conversion or byte shuffles to beat decoding a tile.
#if TC_HAS_HALF
  list<Float16Reader>(table, kFloat16Reader);
  list<Float8Reader, 4, 4>(table, kFloat8Reader);
  constexpr int kBlockM = kVectorBytes == 64 ? kAnyM : 12;
  list<ByteReader, kAnyM, kVectorBytes == 64 ? kAnyM : 4, 4>(table, kByteReader);
  list<NibbleReader, 12, kBlockM, 4, kBlockM>(table, kNibbleReader);
  list<ByteToInt16x2>(table, kByteToInt16x2);
  list<NibbleToInt16x2>(table, kNibbleToInt16x2);
  list<ShortReader>(table, kShortReader);
  list<IntegerCodes, 4, 4, 4>(table, kIntegerCodes);
  list<CodesToInt16x2, 4>(table, kCodesToInt16x2);
  list<FiniteCodes, 4, 4>(table, kFiniteCodes);
  list<SpecialCodes, 4, 4>(table, kSpecialCodes);
  list<HalvedCodes, 4, 4>(table, kHalvedCodes);
  list<WideCodes, 4>(table, kWideCodes);
  list<CodebookReader, 0, kBlockM>(table, kCodebookReader);
  list<CodebookQuads, 0, 12>(table, kCodebookQuads);
  list<IntegerQuads, 0, kBlockM, 0, kBlockM>(table, kIntegerQuads);
#endif
  return table;
}

}  // namespace

constexpr GemvKernels gemv_nt_kernels = listed();

}  // namespace tc::TC_ISA
