// Reduces a row block in 32-bit lanes where that is safe, and widens only its result to 64 bits.
#pragma once

#include "kernels/reduce/table.h"
#include "simd/vector.h"
// After the vector layer, whose functions the templates call.
#include "shared/math.h"
#include "shared/reducers.h"

namespace tc::TC_ISA {

constexpr int kHalf = kLanes / 2;

// A row block is not read in memory order, so the hardware's prefetcher needs help.
TC_INLINE i64 prefetch_distance(const Rows& rows) {
  return rows.stride > 0 && rows.stride <= 512 ? 1024 : 256;
}

// One half of a vector's lanes, in 64 bits.
template <class V>
TC_INLINE f64v widened(V x, int half) {
#if TC_VECTOR_BYTES == 64 && __has_builtin(__builtin_shufflevector)
  // Asked for half of a 512-bit vector's bytes, GCC keeps the whole row block on the stack.
  const auto lanes = half ? __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15)
                          : __builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7);
  return as_float(widen(reinterpret_cast<const Scalar<V>*>(&lanes)));
#else
  Scalar<V> lanes[kLanes];
  store(lanes, x);
  return as_float(widen(lanes + half * kHalf));
#endif
}

// Each 64-bit lane changes places with the one `gap` away, a power of two.
template <class V>
TC_INLINE V exchanged(V x, int gap) {
  V moved;
#pragma GCC unroll 8
  for (unsigned lane = 0; lane < sizeof(V) / 8; ++lane) moved[lane] = x[lane ^ gap];
  return moved;
}

template <class At, class Join>
TC_INLINE auto tree(At at, Join join) {
  static_assert(kRowBlock == 8);
  return join(join(join(at(0), at(1)), join(at(2), at(3))),
              join(join(at(4), at(5)), join(at(6), at(7))));
}

template <class At>
TC_INLINE auto tree_sum(At at) {
  return tree(at, [](auto a, auto b) TC_LAMBDA { return a + b; });
}

// One vector from each row, and the centres and indices of the first row's two halves.
template <class V>
struct RowBlock {
  V rows[kRowBlock];
  Place<f64v> places[2];
  i32 index_stride;
};

template <class R, class V>
TC_INLINE typename R::S lift_half(const R& reducer, V x, const Place<f64v>* places, int half) {
  return reducer.lift(widened(x, half), places[half]);
}

// The lanes may hold floats, whose sign bit would spread if it were widened.
TC_INLINE State<f64v, 1> lift_half(const Count<f64v>& reducer, i32v x, const Place<f64v>*,
                                   int half) {
  return {widened(one_if<i32v>(masked(x, reducer.settings) != 0), half)};
}

TC_INLINE f32v softmax_term(f32v x, f64v low_centres, f64v high_centres) {
  return exp(x - narrow(low_centres, high_centres));
}

TC_INLINE State<f64v, 1> lift_half(const Exponentials<f64v>&, f32v x, const Place<f64v>* places,
                                   int half) {
  return {widened(softmax_term(x, places[0].centre, places[1].centre), half)};
}

// Each overload gives the states of the block's two halves. This one serves any reducer.
template <class R, class V>
TC_INLINE void reduce_block(const R& reducer, const RowBlock<V>& block, typename R::S* states) {
  for (int half = 0; half < 2; ++half) {
    states[half] = tree(
        [&](int row) TC_LAMBDA { return lift_half(reducer, block.rows[row], block.places, half); },
        [&](auto a, auto b) TC_LAMBDA { return reducer.merge(a, b); });
  }
}

template <class V>
TC_INLINE void widen_states(V x, State<f64v, 1>* states) {
  states[0] = {widened(x, 0)};
  states[1] = {widened(x, 1)};
}

template <class At>
TC_INLINE void sum_block(At at, State<f64v, 1>* states) {
  const f32v total = tree_sum(at);
  widen_states(total, states);
  if (__builtin_expect(any(~finite_lanes(total)), 0)) {
    for (int half = 0; half < 2; ++half) {
      const f64v wide = tree_sum([&](int row) TC_LAMBDA { return widened(at(row), half); });
      states[half] = {finite_lanes(states[half][0]) ? states[half][0] : wide};
    }
  }
}

TC_INLINE void reduce_block(const Sum<f64v>&, const RowBlock<f32v>& block, State<f64v, 1>* states) {
  sum_block([&](int row) TC_LAMBDA { return block.rows[row]; }, states);
}

TC_INLINE void reduce_block(const MagnitudeSum<f64v>&, const RowBlock<f32v>& block,
                            State<f64v, 1>* states) {
  sum_block([&](int row) TC_LAMBDA { return fabs(block.rows[row]); }, states);
}

TC_INLINE void reduce_block(const Exponentials<f64v>&, const RowBlock<f32v>& block,
                            State<f64v, 1>* states) {
  const auto term = [&](int row) TC_LAMBDA {
    return softmax_term(block.rows[row], block.places[0].centre, block.places[1].centre);
  };
  widen_states(tree_sum(term), states);
}

// The values have at most 16 bits.
TC_INLINE void reduce_block(const IntegerSum<f64v>&, const RowBlock<i32v>& block,
                            State<f64v, 1>* states) {
  widen_states(tree_sum([&](int row) TC_LAMBDA { return block.rows[row]; }), states);
}

// For values of 32 bits. The total of their high halves tells how often the plain total wrapped.
template <class D>
struct WordSum : IntegerSum<D> {};

TC_INLINE void reduce_block(const WordSum<f64v>&, const RowBlock<i32v>& block,
                            State<f64v, 1>* states) {
  const i32v high = tree_sum([&](int row) TC_LAMBDA { return block.rows[row] >> 16; });
  const i32v low = tree_sum([&](int row) TC_LAMBDA { return block.rows[row]; }) - (high << 16);
  for (int half = 0; half < 2; ++half) {
    states[half] = {as_float((as_int(widened(high, half)) << 16) + as_int(widened(low, half)))};
  }
}

TC_INLINE void reduce_block(const Count<f64v>& reducer, const RowBlock<i32v>& block,
                            State<f64v, 1>* states) {
  const i32 keep = mask_for<i32v>(reducer.settings.keep);
  const auto minus_zeros = [&](int row) TC_LAMBDA { return (block.rows[row] & keep) == 0; };
  widen_states(tree_sum(minus_zeros) + kRowBlock, states);
}

TC_INLINE void reduce_block(const Least<f64v>& reducer, const RowBlock<f32v>& block,
                            State<f64v, 1>* states) {
  widen_states(tree([&](int row) TC_LAMBDA { return masked(block.rows[row], reducer.settings); },
                    [](f32v a, f32v b) TC_LAMBDA { return least_float(a, b); }),
               states);
}

template <class R, class V>
TC_INLINE void find_in_block(const R& reducer, const RowBlock<V>& block, State<f64v, 2>* states) {
  const i32 flip = mask_for<V>(reducer.settings.flip);
  const auto flipped = [&](V x) TC_LAMBDA { return bit_cast<V>(as_int(x) ^ flip); };
  const auto at = [&](int row) TC_LAMBDA { return flipped(block.rows[row]); };
  V best = tree(at, [](V a, V b) TC_LAMBDA { return min(a, b); });
  // Each row before the first hit counts -1.
  i32v searching = splat<i32v>(-1), skipped = {};
  for (int row = 0; row < kRowBlock - 1; ++row) skipped += searching &= at(row) != best;
  // A sum is the cheapest test for a NaN.
  const V total = tree_sum(at);
  if (__builtin_expect(any(total != total), 0)) {
    for (int row = kRowBlock - 1; row >= 0; --row) {
      skipped = at(row) != at(row) ? splat<i32v>(-row) : skipped;
      best = at(row) != at(row) ? at(row) : best;
    }
  }
  const i32v offset = skipped * -block.index_stride;
  best = flipped(best);
  for (int half = 0; half < 2; ++half) {
    const i64v index = block.places[half].index + as_int(widened(offset, half));
    states[half] = reducer.lift(widened(best, half), {f64v{}, index});
  }
}

TC_INLINE void reduce_block(const ArgLeast<f64v>& reducer, const RowBlock<f32v>& block,
                            State<f64v, 2>* states) {
  find_in_block(reducer, block, states);
}

TC_INLINE void reduce_block(const IntegerArgLeast<f64v>& reducer, const RowBlock<i32v>& block,
                            State<f64v, 2>* states) {
  find_in_block(reducer, block, states);
}

}  // namespace tc::TC_ISA
