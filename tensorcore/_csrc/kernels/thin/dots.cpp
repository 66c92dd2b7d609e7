// Weights that are contiguous in depth, as in `x @ w.T`.
#include "kernels/thin/weights.h"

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
      // Scaling a pair of products saves a multiplication.
      TC_UNROLL
      for (int v = 0; v < R::kVectors / 2; ++v) {
        const int next = v + R::kVectors / 2;
        const V first = row(0, v), second = row(0, next);
        TC_UNROLL
        for (int j = 0; j < kRuns; ++j) {
          const V pair = fma(second, steps[j].codes[next], first * steps[j].codes[v]);
          sums[0][j][v] = fma(pair, steps[j].scale, sums[0][j][v]);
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
TC_INLINE void dot_group(const ThinProduct& product, const Weights<R, kScaling>& weights, i64 row,
                         i64 first_run) {
  using Group = Dots<R, kScaling, kRows>;
  using V = typename R::Vector;
  constexpr int kRuns = Group::kRuns;
  Run runs[kRuns];
  const u8* rows[kRows];
  for (int j = 0; j < kRuns; ++j) runs[j] = Run(product, min(first_run + j, product.runs - 1));
  for (int i = 0; i < kRows; ++i) {
    rows[i] = product.rows + min(row + i, product.row_count - 1) * product.row_stride;
  }

  Group dots;
  const i64 steps = product.length / R::kStep;
  for (i64 step = 0; step < steps; ++step) {
    typename Group::Step read[kRuns];
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      __builtin_prefetch(weights.address(runs[j], step) + product.ahead, 0, 2);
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

  TC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    auto* to = reinterpret_cast<Scalar<V>*>(product.sums + (row + i) * product.sums_stride);
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      if (row + i < product.row_count && first_run + j < product.runs) {
        to[first_run + j] += dots.total(i, j) * weights.unit();
      }
    }
  }
}

template <class R, Scaling kScaling, int kRows>
__attribute__((noinline)) void dot_rows(const ThinProduct* given, i64 row) {
  const ThinProduct product = *given;
  const Weights<R, kScaling> weights(product);
  for (i64 run = 0; run < product.runs; run += Dots<R, kScaling, kRows>::kRuns) {
    dot_group<R, kScaling, kRows>(product, weights, row, run);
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

using F32Reader = WordReader<F32Arithmetic>;
using F64Reader = WordReader<F64Arithmetic>;
using I32Reader = WordReader<I32Arithmetic>;
using I64Reader = WordReader<I64Arithmetic>;
using PairReader = WordReader<PairArithmetic, 2>;

}  // namespace

static_assert(kIntegerCodes == kNibblePairReader + 6, "the tables skip five readers");

// The other readers need half-precision conversion or byte shuffles to beat decoding a tile.
const DotKernels dot_kernels = {
    .shapes = {F32Reader::kShape,
               F64Reader::kShape,
               I32Reader::kShape,
               I64Reader::kShape,
               PairReader::kShape,
               Bfloat16Reader::kShape,
#if TC_HAS_HALF
               Float16Reader::kShape,
               Float8Reader::kShape,
               ByteReader::kShape,
               NibbleReader::kShape,
               BytePairReader::kShape,
               NibblePairReader::kShape,
               {},
               {},
               {},
               {},
               {},
               IntegerCodes::kShape,
               PairCodes::kShape,
               FiniteCodes::kShape,
               SpecialCodes::kShape,
               HalvedCodes::kShape
#endif
    },
    .dot = {{dot<F32Reader>},
            {dot<F64Reader>},
            {dot<I32Reader>},
            {dot<I64Reader>},
            {dot<PairReader>},
            {dot<Bfloat16Reader>},
#if TC_HAS_HALF
            {dot<Float16Reader>},
            {dot<Float8Reader>, dot<Float8Reader, kScaled>},
            {dot<ByteReader>, dot<ByteReader, kScaled>},
            {dot<NibbleReader>, dot<NibbleReader, kScaled>, dot<NibbleReader, kScaledFromZero>},
            {dot<BytePairReader>},
            {dot<NibblePairReader>},
            {},
            {},
            {},
            {},
            {},
            {dot<IntegerCodes>, dot<IntegerCodes, kScaled>, dot<IntegerCodes, kScaledFromZero>},
            {dot<PairCodes>},
            {dot<FiniteCodes>, dot<FiniteCodes, kScaled>},
            {dot<SpecialCodes>, dot<SpecialCodes, kScaled>},
            {dot<HalvedCodes>, dot<HalvedCodes, kScaled>}
#endif
    },
    .single_dot = {single_dot<F32Reader>, single_dot<F64Reader>, single_dot<I32Reader>,
                   single_dot<I64Reader>, single_dot<PairReader>},
};

}  // namespace tc::TC_ISA
