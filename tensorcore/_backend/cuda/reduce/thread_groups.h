// A thread group is the threads of a block that share one result. They merge in a fixed order.
#pragma once

#include "runtime/access.h"
#include "shared/reducers.h"

namespace tc::cuda {

constexpr int kBlockThreads = 256;

// Both sizes are powers of two. The threads between two members belong to neighbouring groups.
struct ThreadGroup {
  int spacing;
  int size;
  int member;
  i64 number;
};

TC_INLINE ThreadGroup group_of(int spacing_shift, int size_shift) {
  const i64 thread = thread_number();
  const int spacing = 1 << spacing_shift, size = 1 << size_shift;
  return {spacing, size, int(thread >> spacing_shift) & (size - 1),
          (thread >> (spacing_shift + size_shift) << spacing_shift) + (thread & (spacing - 1))};
}

// The states of two threads that are `gap` apart, as both see them. The whole block must call this.
template <int kSlots>
TC_INLINE void pair_up(State<double, kSlots> own, int gap, State<double, kSlots>& lower,
                       State<double, kSlots>& upper) {
  __shared__ double board[kSlots][kBlockThreads];
  State<double, kSlots> other;
  if (gap < kWarp) {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) other.slot[i] = __shfl_xor_sync(kWholeWarp, own[i], gap);
  } else {
#pragma unroll
    for (int i = 0; i < kSlots; ++i) board[i][threadIdx.x] = own[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSlots; ++i) other.slot[i] = board[i][threadIdx.x ^ gap];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    lower.slot[i] = threadIdx.x & gap ? other[i] : own[i];
    upper.slot[i] = threadIdx.x & gap ? own[i] : other[i];
  }
}

// Gives every member the same total, and merges the states of earlier members into `before`.
template <class R, class S>
TC_INLINE S scan_group(const R& reducer, const ThreadGroup& group, S state, S& before) {
#pragma unroll 1
  for (int gap = group.spacing; gap < group.spacing * group.size; gap *= 2) {
    S lower, upper;
    pair_up(state, gap, lower, upper);
    if (threadIdx.x & gap) before = reducer.merge(before, lower);
    state = reducer.merge(lower, upper);
  }
  return state;
}

template <class R, class S>
TC_INLINE S merge_group(const R& reducer, const ThreadGroup& group, S state) {
  S unused = state;
  return scan_group(reducer, group, state, unused);
}

// Where too few results would leave the GPU idle, each is split into parts with a thread group
// each. One launch stores their states, and the next merges them.
template <int kSlots>
TC_INLINE void store_part(double* states, i64 results, i64 result, State<double, kSlots> state) {
#pragma unroll
  for (int i = 0; i < kSlots; ++i) states[(blockIdx.y * kSlots + i) * results + result] = state[i];
}

// This member's share of the first `parts`.
template <class R>
TC_INLINE typename R::S load_parts(const R& reducer, const ThreadGroup& group, const double* states,
                                   i64 results, i64 result, int parts) {
  typename R::S total = reducer.identity();
#pragma unroll 4
  for (int part = group.member; part < parts; part += group.size) {
    typename R::S state;
#pragma unroll
    for (int i = 0; i < R::kSlots; ++i) {
      state.slot[i] = states[(part * R::kSlots + i) * results + result];
    }
    total = reducer.merge(total, state);
  }
  return total;
}

}  // namespace tc::cuda
