// A reducer's states, in memory and in vectors.
#pragma once

#include "kernels/reduce/row_blocks.h"

namespace tc::TC_ISA {

template <class R>
TC_INLINE R configured(const KernelSettings* settings) {
  R reducer;
  reducer.settings = *settings;
  return reducer;
}

template <class R>
TC_INLINE typename R::S load_state(States states, i64 column) {
  typename R::S state;
  for (int i = 0; i < R::kSlots; ++i) {
    state.slot[i] = load<decltype(state[0])>(states.data + i * states.pitch + 8 * column);
  }
  return state;
}

template <class D, int kSlots>
TC_INLINE void store_state(States states, i64 column, State<D, kSlots> state) {
  for (int i = 0; i < kSlots; ++i) store(states.data + i * states.pitch + 8 * column, state[i]);
}

template <class R>
TC_INLINE void merge_into(const R& reducer, States states, i64 column, typename R::S more) {
  store_state(states, column, reducer.merge(load_state<R>(states, column), more));
}

TC_INLINE i64v counting_from(i64 first) { return lane_numbers<i64v>() + first; }

TC_INLINE Place<f64v> place_of(const Rows& rows, i64 row, i64 column) {
  return {load<f64v>(rows.centres + column),
          counting_from(rows.first_index + row * rows.index_stride + column)};
}

// The state in the chosen lanes, and the identity in the rest.
template <class R, class Mask>
TC_INLINE typename R::S only(const R& reducer, typename R::S state, Mask chosen) {
  for (int i = 0; i < R::kSlots; ++i) state.slot[i] = chosen ? state[i] : reducer.identity()[i];
  return state;
}

template <class R>
TC_INLINE typename R::S cut_off(const R& reducer, typename R::S state, i64 column, i64 end) {
  return only(reducer, state, counting_from(column) < end);
}

// Merges n states, a power of two, into the first.
template <class R>
TC_INLINE void halve(const R& reducer, typename R::S* states, int n) {
#pragma GCC unroll 4
  for (int gap = n / 2; gap > 0; gap /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < gap; ++i) states[i] = reducer.merge(states[i], states[i + gap]);
  }
}

template <class R>
TC_INLINE typename R::S with_value(const R& reducer, typename R::S state, typename R::S lifted) {
  return reducer.merge(state, lifted);
}

// The same steps as `merge`, half of them as FMAs by 1: the add ports alone are the bottleneck.
TC_INLINE State<f64v, 3> with_value(const CompensatedSum<f64v>&, State<f64v, 3> state,
                                    State<f64v, 3> lifted) {
  const f64v one = splat<f64v>(1), x = lifted[0], total = state[0] + x;
  const f64v from_x = total - state[0], from_state = fma(from_x, -one, total);
  const f64v lost = fma(state[0] - from_state, one, fma(from_x, -one, x));
  return {total, state[1] + lost, fma(x, splat<f64v>(0x1p-64), state[2])};
}

}  // namespace tc::TC_ISA
