// A row block of up to eight values is reduced in 32 bits where that is safe, and only its result
// is widened: a GPU converts to float64 at an eighth of the rate at which it adds float32.
#pragma once

#include "runtime/access.h"
#include "ptx.h"
#include "shared/math.h"
#include "shared/reducers.h"

namespace tc::cuda {

// T is float, i32, or double, which also holds the bits of 64-bit integers.
template <class T>
struct RowBlock {
  T values[kRun];
  int count;
  Place<double> place;  // of the first value
  i64 index_step;
  bool can_overflow;  // whether a float32 total of finite values can
};

TC_INLINE double widened(double x) { return x; }
TC_INLINE double widened(float x) { return x; }
TC_INLINE double widened(i32 x) { return as_float(i64(x)); }

template <class T, class V, class Term, class Join>
TC_INLINE V tree(const RowBlock<T>& block, V nothing, Term term, Join join) {
  const auto at = [&](int i)
                      TC_LAMBDA { return i < block.count ? term(block.values[i]) : nothing; };
  return join(join(join(at(0), at(1)), join(at(2), at(3))),
              join(join(at(4), at(5)), join(at(6), at(7))));
}

template <class T, class V, class Term>
TC_INLINE V tree_sum(const RowBlock<T>& block, V zero, Term term) {
  return tree(block, zero, term, [](V a, V b) TC_LAMBDA { return a + b; });
}

// Each overload gives the state of a row block. This one serves any reducer.
template <class R, class T>
TC_INLINE typename R::S reduce_block(const R& reducer, const RowBlock<T>& block) {
  typename R::S state = reducer.lift(widened(block.values[0]), block.place);
#pragma unroll
  for (int i = 1; i < kRun; ++i) {
    const Place<double> place{block.place.centre, block.place.index + i * block.index_step};
    if (i < block.count)
      state = reducer.merge(state, reducer.lift(widened(block.values[i]), place));
  }
  return state;
}

template <class Term>
TC_INLINE State<double, 1> sum_block(const RowBlock<float>& block, Term term) {
  const float total = tree_sum(block, -0.0f, term);
  if (!block.can_overflow || __builtin_expect(finite_lanes(total), 1)) return {total};
  return {tree_sum(block, -0.0, [&](float x) TC_LAMBDA { return double(term(x)); })};
}

TC_INLINE State<double, 1> reduce_block(const Sum<double>&, const RowBlock<float>& block) {
  return sum_block(block, [](float x) TC_LAMBDA { return x; });
}

TC_INLINE State<double, 1> reduce_block(const MagnitudeSum<double>&, const RowBlock<float>& block) {
  return sum_block(block, [](float x) TC_LAMBDA { return fabs(x); });
}

TC_INLINE float softmax_term(float x, double centre) { return exp(x - float(centre)); }

TC_INLINE double softmax_term(double x, double centre) {
  return Exponentials<double>{}.lift(x, Place<double>{centre, 0})[0];
}

TC_INLINE State<double, 1> reduce_block(const Exponentials<double>&, const RowBlock<float>& block) {
  const auto term = [&](float x) TC_LAMBDA { return softmax_term(x, block.place.centre); };
  return {tree_sum(block, 0.0f, term)};
}

// The values have at most 16 bits.
TC_INLINE State<double, 1> reduce_block(const IntegerSum<double>&, const RowBlock<i32>& block) {
  return {widened(tree_sum(block, 0, [](i32 x) TC_LAMBDA { return x; }))};
}

// The values may be the bits of floats.
TC_INLINE State<double, 1> reduce_block(const Count<double>& reducer, const RowBlock<i32>& block) {
  const auto term = [&](i32 x) TC_LAMBDA { return i32(masked(x, reducer.settings) != 0); };
  return {widened(tree_sum(block, 0, term))};
}

// What `masked` gives, as abs and negate, which are free operand modifiers.
TC_INLINE float ranked(float x, const ReductionSettings& settings) {
  x = ~settings.keep ? fabs(x) : x;
  return settings.flip ? -x : x;
}

TC_INLINE i32 ranked(i32 x, const ReductionSettings& settings) { return masked(x, settings); }

TC_INLINE float least_in(const RowBlock<float>& block, const ReductionSettings& settings) {
  return tree(
      block, kInf, [&](float x) TC_LAMBDA { return ranked(x, settings); },
      [](float a, float b) TC_LAMBDA { return least_or_nan(a, b); });
}

TC_INLINE i32 least_in(const RowBlock<i32>& block, const ReductionSettings& settings) {
  return tree(
      block, 0x7fffffff, [&](i32 x) TC_LAMBDA { return ranked(x, settings); },
      [](i32 a, i32 b) TC_LAMBDA { return min(a, b); });
}

TC_INLINE State<double, 1> reduce_block(const Least<double>& reducer,
                                        const RowBlock<float>& block) {
  return {least_in(block, reducer.settings)};
}

TC_INLINE State<double, 1> reduce_block(const IntegerLeast<double>& reducer,
                                        const RowBlock<i32>& block) {
  return {widened(least_in(block, reducer.settings))};
}

// The first hit is always among the block's `count` values, so the rest need no test.
template <class R, class T>
TC_INLINE State<double, 2> find_in_block(const R& reducer, const RowBlock<T>& block) {
  const T best = ranked(least_in(block, reducer.settings), reducer.settings);
  int first = kRun - 1;
#pragma unroll
  for (int i = kRun - 2; i >= 0; --i) {
    const T x = block.values[i];
    first = x == best || x != x ? i : first;
  }
  return reducer.lift(widened(best), {0, block.place.index + first * block.index_step});
}

TC_INLINE State<double, 2> reduce_block(const ArgLeast<double>& reducer,
                                        const RowBlock<float>& block) {
  return find_in_block(reducer, block);
}

TC_INLINE State<double, 2> reduce_block(const IntegerArgLeast<double>& reducer,
                                        const RowBlock<i32>& block) {
  return find_in_block(reducer, block);
}

}  // namespace tc::cuda
