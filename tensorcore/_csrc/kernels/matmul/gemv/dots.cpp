// Weights that are contiguous in depth, as in `x @ w.T`.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

// The sums of some rows with some runs. Each is split into chains, until there are enough to hide
// the latency of an addition.
template <class R, Scaling kScaling, int kRows>
struct Dots {
  using A = typename R::Arithmetic;
  using V = typename R::Vector;
  using Step = typename Weights<R, kScaling>::Step;
  static constexpr int kRuns = R::kVectors > 2 ? 1 : kRows == 1 ? 4 : R::kVectors == 1 ? 3 : 2;
  static constexpr int kChains = R::kVectors <= 2 ? 1 : kRows == 4 ? 2 : R::kVectors / 2;

  V sums[kRows][kRuns][kChains] = {};

  // `row(i, v)` gives vector v of row i for this step.
  template <class Row>
  TC_INLINE void add(const Step (&steps)[kRuns], Row row) {
    if constexpr (kScaling != kUnscaled && kRows == 1) {
      // Scaling a few products at once saves multiplications.
      constexpr int kGroups = R::kVectors < 4 ? 1 : 2;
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
TC_INLINE void dot_group(const ThinProduct& product, const Weights<R, kScaling>& weights,
                         const Lookahead& prefetch, i64 row, i64 first_run, i64 gap) {
  using Group = Dots<R, kScaling, kRows>;
  using V = typename R::Vector;
  constexpr int kRuns = Group::kRuns;
  Run runs[kRuns];
  const u8* rows[kRows];
  for (int j = 0; j < kRuns; ++j)
    runs[j] = Run(product, min(first_run + j * gap, product.runs - 1));
  for (int i = 0; i < kRows; ++i) {
    rows[i] = product.rows + min(row + i, product.row_count - 1) * product.row_stride;
  }

  Group dots;
  const i64 steps = product.length / R::kStep;
  for (i64 step = 0; step < steps; ++step) {
    typename Group::Step read[kRuns];
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      prefetch(first_run + j * gap, step);
      read[j] = weights.read(runs[j], step);
    }
    dots.add(read, [&](int i, int v) TC_LAMBDA {
      return load<V>(rows[i] + (step * R::kVectors + v) * kVectorBytes);
    });
  }
  if (const int rest = product.length % R::kStep) {
    typename Group::Step read[kRuns];
    for (int j = 0; j < kRuns; ++j) read[j] = weights.read_last(runs[j], steps, rest);
    dots.add(read, [&](int i, int v) TC_LAMBDA {
      const u8* from = rows[i] + (steps * R::kVectors + v) * kVectorBytes;
      return R::kVectors > 1 ? load<V>(from) : V(load_first(from, (rest * R::kBits + 31) / 32));
    });
  }

  Scalar<V> factors[kRuns];
  for (int j = 0; j < kRuns; ++j) {
    factors[j] = weights.unit();
    if constexpr (R::kVectors > 1 && kScaling == kUnscaled) {
      if (product.column_scales)
        factors[j] *= product.column_scales[min(first_run + j * gap, product.runs - 1)];
    }
  }
  TC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    auto* to = reinterpret_cast<Scalar<V>*>(product.sums + (row + i) * product.sums_stride);
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      if (row + i < product.row_count && first_run + j * gap < product.runs) {
        to[first_run + j * gap] += dots.total(i, j) * factors[j];
      }
    }
  }
}

template <class R, Scaling kScaling, int kRows>
__attribute__((noinline)) void dot_rows(const ThinProduct* given, i64 row) {
  const ThinProduct product = *given;
  const Weights<R, kScaling> weights(product);
  const Lookahead prefetch(product, R::kStep, row / 4, (product.row_count + 3) / 4);
  constexpr int kRuns = Dots<R, kScaling, kRows>::kRuns;
  const i64 groups = (product.runs + kRuns - 1) / kRuns;
  const i64 gap = product.far_apart ? groups : 1, advance = product.far_apart ? 1 : kRuns;
  for (i64 group = 0; group < groups; ++group) {
    dot_group<R, kScaling, kRows>(product, weights, prefetch, row, group * advance, gap);
  }
}

template <class R, Scaling kScaling = kUnscaled>
void dot(const ThinProduct* product) {
  for (i64 row = 0; row < product->row_count; row += 4) {
    const i64 rest = product->row_count - row;
    if (rest == 1) return dot_rows<R, kScaling, 1>(product, row);
    if (rest == 2) return dot_rows<R, kScaling, 2>(product, row);
    dot_rows<R, kScaling, 4>(product, row);
  }
}

template <class R>
void single_dot(const ThinProduct* product) {
  using V = typename R::Vector;
  constexpr int kSums = 4;
  const Run run(*product, 0);
  const i64 steps = product->length / R::kStep / kSums * kSums;
  V sums[kSums] = {};
  for (i64 step = 0; step < steps; step += kSums) {
    for (int i = 0; i < kSums; ++i) {
      const i64 at = (step + i) * kVectorBytes;
      sums[i] =
          R::Arithmetic::multiply_add(load<V>(product->rows + at), load<V>(run.data + at), sums[i]);
    }
  }
  const i64 words = (product->length * R::kBits + 31) / 32;
  for (i64 word = steps * kLanes; word < words; word += kLanes) {
    const int count = int(min<i64>(kLanes, words - word));
    sums[0] = R::Arithmetic::multiply_add(V(load_first(product->rows + 4 * word, count)),
                                          V(load_first(run.data + 4 * word, count)), sums[0]);
  }
  *reinterpret_cast<Scalar<V>*>(product->sums) +=
      add_lanes<Scalar<V>>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// The kernels for the first `kScalings` kinds of scaling.
template <class R, int kScalings = 1>
constexpr void list(DotKernels& table, int reader) {
  table.shapes[reader] = R::kShape;
  table.dot[reader][kUnscaled] = dot<R>;
  if constexpr (kScalings > kScaled) table.dot[reader][kScaled] = dot<R, kScaled>;
  if constexpr (kScalings > kScaledFromZero) {
    table.dot[reader][kScaledFromZero] = dot<R, kScaledFromZero>;
  }
  if constexpr (R::kVectors == 1) table.single_dot[reader] = single_dot<R>;
}

constexpr DotKernels listed_dots() {
  DotKernels table = {};
  list<WordReader<F32Arithmetic>>(table, kF32);
  list<WordReader<F64Arithmetic>>(table, kF64);
  list<WordReader<I32Arithmetic>>(table, kI32);
  list<WordReader<I64Arithmetic>>(table, kI64);
  list<WordReader<PairArithmetic, 2>>(table, kPairs);
  list<Bfloat16Reader>(table, kBfloat16Reader);
  // The other readers need half-precision conversion or byte shuffles to beat decoding a tile.
#if TC_HAS_HALF
  list<Float16Reader>(table, kFloat16Reader);
  list<Float8Reader, 2>(table, kFloat8Reader);
  list<ByteReader, 3>(table, kByteReader);
  list<NibbleReader, 3>(table, kNibbleReader);
  list<BytePairReader>(table, kBytePairReader);
  list<NibblePairReader>(table, kNibblePairReader);
  list<ShortReader>(table, kShortReader);
  list<IntegerCodes, 3>(table, kIntegerCodes);
  list<PairCodes>(table, kPairCodes);
  list<FiniteCodes, 2>(table, kFiniteCodes);
  list<SpecialCodes, 2>(table, kSpecialCodes);
  list<HalvedCodes, 2>(table, kHalvedCodes);
  list<WideCodes>(table, kWideCodes);
#endif
  return table;
}

}  // namespace

constexpr DotKernels dot_kernels = listed_dots();

}  // namespace tc::TC_ISA
