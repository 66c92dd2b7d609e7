// Reductions whose values are widened to 64 bits as they are read.
#pragma once

#include "kernels/reduce/wide_loaders.h"
#include "kernels/reduce/states.h"

namespace tc::TC_ISA {

// The first two slots of ScaledSquares. Integers never need the others.
template <class D>
struct IntegerSquares : Squares<D> {
  TC_INLINE State<D, 2> lift(D x, Place<D> place) const {
    const D deviation = x - place.centre;
    return {deviation * deviation, deviation};
  }
};

template <template <class> class Kind>
constexpr bool kMultiplies = false;
template <>
constexpr bool kMultiplies<Product> = true;

template <template <class> class Kind, class From>
struct Wide {
  using R = Kind<f64v>;
  using S = typename R::S;
  // Chains of merges overlap, as far as there are registers for them.
  static constexpr int kVectors = R::kSlots <= 2 || From::kRun > 1 ? 4 : R::kSlots == 3 ? 2 : 1;

  const R reducer;
  const Rows rows;
  const From loader;

  TC_INLINE Wide(const KernelSettings* settings, const Rows* given)
      : reducer(configured<R>(settings)), rows(*given), loader(rows, *settings) {}

  TC_INLINE const typename From::Code* at(i64 row, i64 column) const {
    return reinterpret_cast<const typename From::Code*>(rows.values + row * rows.stride) + column;
  }

  // Gives `take` each vector's state of the next run of rows, and returns the row after that.
  template <class Take>
  TC_INLINE i64 lift_run(i64 row, i64 stop, i64 column, Take take) const {
    const auto read = [&](i64 next, int v) TC_LAMBDA {
      const auto* codes = at(next, column);
      if (v * kHalf * sizeof(*codes) % 64 == 0) {
        __builtin_prefetch(reinterpret_cast<const u8*>(codes + v * kHalf) +
                           prefetch_distance(rows));
      }
      return loader.read(codes, v);
    };
    const i64 end = From::kRun > 1 ? min(row + From::kRun, stop) : row + 1;
    f64v x[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) x[v] = read(row, v);
    if constexpr (From::kRun > 1) {
#pragma GCC unroll 1
      for (i64 next = row + 1; next < end; ++next) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) x[v] = From::join(x[v], read(next, v));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      take(v, reducer.lift(x[v], place_of(rows, row, column + v * kHalf)));
    }
    return end;
  }

  // Range checks cost more than the multiplies, so a row block is first tried without them. An
  // overflow shows in the last product, and an underflow in the least.
  TC_INLINE bool multiply_unguarded(i64 row, i64 stop, i64 column, S* held) const {
    f64v products[kVectors], least[kVectors];
    for (int v = 0; v < kVectors; ++v) products[v] = held[v][0], least[v] = splat<f64v>(1);
    const auto multiply = [&](int v, S factor) TC_LAMBDA {
      products[v] *= factor[0];
      least[v] = min(least[v], fabs(products[v]));
    };
#pragma GCC unroll 1
    while (row < stop) row = lift_run(row, stop, column, multiply);
    i64v lost = {};
    for (int v = 0; v < kVectors; ++v) {
      lost |= ((least[v] < 0x1p-1000) & (held[v][0] != 0)) | ~finite_lanes(products[v]);
    }
    if (any(lost)) return false;
    for (int v = 0; v < kVectors; ++v) held[v].slot[0] = products[v];
    return true;
  }

  TC_INLINE void merge_rows(i64 row, i64 stop, i64 column, S* held) const {
    if constexpr (kMultiplies<Kind>) {
      if (row == stop || multiply_unguarded(row, stop, column, held)) return;
    }
    const auto merge = [&](int v, S more)
                           TC_LAMBDA { held[v] = with_value(reducer, held[v], more); };
#pragma GCC unroll 1
    while (row < stop) row = lift_run(row, stop, column, merge);
  }

  TC_INLINE void accumulate(States states) const {
    for (i64 first = 0; first < rows.count; first += kRowBlock) {
      for (i64 column = 0; column < rows.columns; column += kVectors * kHalf) {
        S held[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) held[v] = load_state<R>(states, column + v * kHalf);
        merge_rows(first, min(first + kRowBlock, rows.count), column, held);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) store_state(states, column + v * kHalf, held[v]);
      }
    }
    for (i64 column = 0; column < rows.tail; column += kHalf) {
      const f64v x = loader.read(at(rows.count, column), 0);
      const S last = reducer.lift(x, place_of(rows, rows.count, column));
      merge_into(reducer, states, column, cut_off(reducer, last, column, rows.tail));
    }
  }

  TC_INLINE void finish_row_block(u8* results) const {
    for (i64 column = 0; column < rows.columns; column += kVectors * kHalf) {
      S held[kVectors];
      const auto hold = [&](int v, S first) TC_LAMBDA { held[v] = first; };
      const i64 row = lift_run(0, rows.count, column, hold);
      merge_rows(row, rows.count, column, held);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(results + 8 * (column + v * kHalf), reducer.finish(held[v], f64v{}));
      }
    }
  }

  // A line has eight states, whatever the width of a vector, so every instruction set rounds alike.
  TC_INLINE void lines(States to) const {
    constexpr int kStates = 8, kChains = kStates / kHalf;
    // The last kStates values are read whole, and those that the loop also takes are masked out.
    const i64 last = rows.columns - kStates, repeated = -rows.columns & (kStates - 1);
    for (i64 row = 0; row < rows.count; ++row) {
      const Place<f64v> place = {splat<f64v>(rows.centres[row])};
      const auto lift = [&](i64 column) TC_LAMBDA {
        return reducer.lift(loader.read(at(row, column), 0), place);
      };
      S held[kChains];
#pragma GCC unroll 4
      for (int v = 0; v < kChains; ++v) {
        held[v] = only(reducer, lift(last + v * kHalf), counting_from(v * kHalf) >= repeated);
      }
#pragma GCC unroll 1
      for (i64 column = 0; column < last; column += kStates) {
        __builtin_prefetch(reinterpret_cast<const u8*>(at(row, column)) + 1024);
#pragma GCC unroll 4
        for (int v = 0; v < kChains; ++v) {
          held[v] = with_value(reducer, held[v], lift(column + v * kHalf));
        }
      }
      halve(reducer, held, kChains);
#pragma GCC unroll 4
      for (int gap = kHalf / 2; gap > 0; gap /= 2) {
        S other;
        for (int i = 0; i < R::kSlots; ++i) other.slot[i] = exchanged(held[0][i], gap);
        held[0] = reducer.merge(held[0], other);
      }
      for (int i = 0; i < R::kSlots; ++i) store(to.data + i * to.pitch + 8 * row, held[0][i][0]);
    }
  }
};

template <template <class> class Kind, class From>
void accumulate_wide(const KernelSettings* settings, const Rows* rows, States states) {
  Wide<Kind, From>(settings, rows).accumulate(states);
}

template <template <class> class Kind, class From>
bool finish_wide_row_block(const KernelSettings* settings, const Rows* rows, u8* results) {
  Wide<Kind, From>(settings, rows).finish_row_block(results);
  return true;
}

template <template <class> class Kind, class From>
void wide_lines(const KernelSettings* settings, const Rows* rows, States to) {
  Wide<Kind, From>(settings, rows).lines(to);
}

}  // namespace tc::TC_ISA
