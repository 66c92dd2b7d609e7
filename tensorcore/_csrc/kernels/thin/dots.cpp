// Weights that are contiguous in depth, as in `x @ w.T`.
#include "kernels/thin/readers.h"

namespace tc::TC_ISA {
namespace {

// Runs and rows past the last repeat it, so that every sum is formed in the same order.
template <class R, Scaling kScaling, int kRows, int kRuns>
TC_INLINE void dot_group(const ThinProduct& product, const Weights<R, kScaling>& weights, i64 row,
                         i64 first_run) {
  using V = typename R::Vector;
  using T = Scalar<V>;
  Run runs[kRuns];
  const u8* rows[kRows];
  for (int j = 0; j < kRuns; ++j) runs[j] = Run(product, min(first_run + j, product.runs - 1));
  for (int i = 0; i < kRows; ++i) {
    rows[i] = product.rows + min(row + i, product.row_count - 1) * product.row_stride;
  }
  const i64 ahead = kRuns * product.run_stride / 8, steps = product.length / R::kStep;

  V sums[kRows][kRuns] = {};
  const auto add_step = [&](i64 step, auto read_weights, auto read_row) TC_LAMBDA {
    if constexpr (R::kVectors == 1) {
      V values[kRuns];
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) read_weights(runs[j], step, values + j);
      TC_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const V x = pinned(read_row(rows[i] + step * kVectorBytes));
        TC_UNROLL
        for (int j = 0; j < kRuns; ++j) {
          sums[i][j] = R::Arithmetic::multiply_add(x, values[j], sums[i][j]);
        }
      }
    } else {
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        V values[R::kVectors];
        read_weights(runs[j], step, values);
        TC_UNROLL
        for (int v = 0; v < R::kVectors; ++v) {
          TC_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const V x = load<V>(rows[i] + (step * R::kVectors + v) * kVectorBytes);
            sums[i][j] = R::Arithmetic::multiply_add(x, values[v], sums[i][j]);
          }
        }
        // Otherwise GCC keeps the rows' values for the next run, by spilling them.
        asm("" : : : "memory");
      }
    }
  };
  for (i64 step = 0; step < steps; ++step) {
    add_step(
        step,
        [&](const Run& run, i64 at, V* to) TC_LAMBDA {
          __builtin_prefetch(run.data + at * R::kBytes + ahead, 0, 2);
          weights.read(run, run.data + at * R::kBytes, at * R::kStep, to);
        },
        [](const u8* from) TC_LAMBDA { return load<V>(from); });
  }
  if (const int rest = product.length % R::kStep) {
    V last[kRuns][R::kVectors];
#pragma GCC unroll 1
    for (int j = 0; j < kRuns; ++j) {
      const Run run(product, min(first_run + j, product.runs - 1));
      weights.read_last(run, run.data + steps * R::kBytes, steps * R::kStep, rest, last[j]);
    }
    add_step(
        steps,
        [&](const Run& run, i64, V* to) TC_LAMBDA {
          for (int v = 0; v < R::kVectors; ++v) to[v] = last[&run - runs][v];
        },
        [&](const u8* from) TC_LAMBDA { return V(load_first(from, (rest * R::kBits + 31) / 32)); });
  }

  TC_UNROLL
  for (int i = 0; i < kRows; ++i) {
    T* to = reinterpret_cast<T*>(product.sums + (row + i) * product.sums_stride) + first_run;
    TC_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      if (row + i < product.row_count && first_run + j < product.runs) {
        to[j] += add_lanes<T>(sums[i][j]);
      }
    }
  }
}

template <class R, Scaling kScaling, int kRows, int kRuns>
__attribute__((noinline)) void dot_rows(const ThinProduct* given, i64 row) {
  const ThinProduct product = *given;
  const Weights<R, kScaling> weights(product);
  for (i64 run = 0; run < product.runs; run += kRuns) {
    dot_group<R, kScaling, kRows, kRuns>(product, weights, row, run);
  }
}

template <class R, Scaling kScaling = kUnscaled>
void dot(const ThinProduct* product) {
  constexpr int kRunsForFour = R::kVectors == 1 ? 3 : 2;
  for (i64 row = 0; row < product->row_count; row += 4) {
    const i64 rest = product->row_count - row;
    if (rest == 1) return dot_rows<R, kScaling, 1, 4>(product, row);
    if (rest == 2) return dot_rows<R, kScaling, 2, kRunsForFour>(product, row);
    dot_rows<R, kScaling, 4, kRunsForFour>(product, row);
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

// The other readers need half-precision conversion or byte shuffles to beat decoding a tile.
const DotKernels dot_kernels = {
    .shapes = {F32Reader::kShape, F64Reader::kShape, I32Reader::kShape, I64Reader::kShape,
               PairReader::kShape, Bfloat16Reader::kShape,
#if TC_HAS_HALF
               Float16Reader::kShape, Float8Reader::kShape, ByteReader::kShape,
               NibbleReader::kShape, BytePairReader::kShape, NibblePairReader::kShape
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
            {dot<NibblePairReader>}
#endif
    },
    .single_dot = {single_dot<F32Reader>, single_dot<F64Reader>, single_dot<I32Reader>,
                   single_dot<I64Reader>, single_dot<PairReader>},
};

}  // namespace tc::TC_ISA
