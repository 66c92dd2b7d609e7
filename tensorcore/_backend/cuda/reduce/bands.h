// A band of up to eight values is reduced in 32 bits where that is safe, and only its result is
// widened: a GPU converts to float64 at an eighth of the rate at which it adds float32.
#pragma once

#include "runtime/access.h"
#include "ptx.h"
#include "shared/math.h"
#include "shared/reducers.h"

namespace tc::cuda {

// T is float, i32, or double, which also holds the bits of 64-bit integers.
template <class T>
struct Band {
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
TC_INLINE V tree(const Band<T>& band, V nothing, Term term, Join join) {
  const auto at = [&](int i) TC_LAMBDA { return i < band.count ? term(band.values[i]) : nothing; };
  return join(join(join(at(0), at(1)), join(at(2), at(3))),
              join(join(at(4), at(5)), join(at(6), at(7))));
}

template <class T, class V, class Term>
TC_INLINE V tree_sum(const Band<T>& band, V zero, Term term) {
  return tree(band, zero, term, [](V a, V b) TC_LAMBDA { return a + b; });
}

// Each overload gives the state of a band. This one serves any reducer.
template <class R, class T>
TC_INLINE typename R::S reduce_band(const R& reducer, const Band<T>& band) {
  typename R::S state = reducer.lift(widened(band.values[0]), band.place);
#pragma unroll
  for (int i = 1; i < kRun; ++i) {
    const Place<double> place{band.place.centre, band.place.index + i * band.index_step};
    if (i < band.count) state = reducer.merge(state, reducer.lift(widened(band.values[i]), place));
  }
  return state;
}

template <class Term>
TC_INLINE State<double, 1> sum_band(const Band<float>& band, Term term) {
  const float total = tree_sum(band, -0.0f, term);
  if (!band.can_overflow || __builtin_expect(finite_lanes(total), 1)) return {total};
  return {tree_sum(band, -0.0, [&](float x) TC_LAMBDA { return double(term(x)); })};
}

TC_INLINE State<double, 1> reduce_band(const Sum<double>&, const Band<float>& band) {
  return sum_band(band, [](float x) TC_LAMBDA { return x; });
}

TC_INLINE State<double, 1> reduce_band(const MagnitudeSum<double>&, const Band<float>& band) {
  return sum_band(band, [](float x) TC_LAMBDA { return fabs(x); });
}

TC_INLINE float softmax_term(float x, double centre) { return exp(x - float(centre)); }

TC_INLINE double softmax_term(double x, double centre) {
  return Exponentials<double>{}.lift(x, Place<double>{centre, 0})[0];
}

TC_INLINE State<double, 1> reduce_band(const Exponentials<double>&, const Band<float>& band) {
  const auto term = [&](float x) TC_LAMBDA { return softmax_term(x, band.place.centre); };
  return {tree_sum(band, 0.0f, term)};
}

// The values have at most 16 bits.
TC_INLINE State<double, 1> reduce_band(const IntegerSum<double>&, const Band<i32>& band) {
  return {widened(tree_sum(band, 0, [](i32 x) TC_LAMBDA { return x; }))};
}

// The values may be the bits of floats.
TC_INLINE State<double, 1> reduce_band(const Count<double>& reducer, const Band<i32>& band) {
  const auto term = [&](i32 x) TC_LAMBDA { return i32(masked(x, reducer.settings) != 0); };
  return {widened(tree_sum(band, 0, term))};
}

// What `masked` gives, in words that fold into the next instruction.
TC_INLINE float ranked(float x, const ReductionSettings& settings) {
  x = ~settings.keep ? fabs(x) : x;
  return settings.flip ? -x : x;
}

TC_INLINE i32 ranked(i32 x, const ReductionSettings& settings) { return masked(x, settings); }

TC_INLINE float least_in(const Band<float>& band, const ReductionSettings& settings) {
  return tree(
      band, kInf, [&](float x) TC_LAMBDA { return ranked(x, settings); },
      [](float a, float b) TC_LAMBDA { return least_or_nan(a, b); });
}

TC_INLINE i32 least_in(const Band<i32>& band, const ReductionSettings& settings) {
  return tree(
      band, 0x7fffffff, [&](i32 x) TC_LAMBDA { return ranked(x, settings); },
      [](i32 a, i32 b) TC_LAMBDA { return min(a, b); });
}

TC_INLINE State<double, 1> reduce_band(const Least<double>& reducer, const Band<float>& band) {
  return {least_in(band, reducer.settings)};
}

TC_INLINE State<double, 1> reduce_band(const IntegerLeast<double>& reducer, const Band<i32>& band) {
  return {widened(least_in(band, reducer.settings))};
}

// The first hit is always among the band's `count` values, so the rest need no test.
template <class R, class T>
TC_INLINE State<double, 2> find_in_band(const R& reducer, const Band<T>& band) {
  const T best = ranked(least_in(band, reducer.settings), reducer.settings);
  int first = kRun - 1;
#pragma unroll
  for (int i = kRun - 2; i >= 0; --i) {
    const T x = band.values[i];
    first = x == best || x != x ? i : first;
  }
  return reducer.lift(widened(best), {0, band.place.index + first * band.index_step});
}

TC_INLINE State<double, 2> reduce_band(const ArgLeast<double>& reducer, const Band<float>& band) {
  return find_in_band(reducer, band);
}

TC_INLINE State<double, 2> reduce_band(const IntegerArgLeast<double>& reducer,
                                       const Band<i32>& band) {
  return find_in_band(reducer, band);
}

}  // namespace tc::cuda
