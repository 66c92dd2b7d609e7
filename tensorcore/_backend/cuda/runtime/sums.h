// Sums within a thread, and across a warp.
#pragma once

#include "runtime/access.h"
#include "cast/convert.h"

namespace tc::cuda {

template <class T>
constexpr bool kIsFloat = T(0.5) != 0;

// Integers wrap.
template <class T>
TC_INLINE T multiply_add(T a, T b, T c) {
  if constexpr (kIsFloat<T>) {
    return fma(a, b, c);
  } else {
    return T(Uint<T>(a) * Uint<T>(b) + Uint<T>(c));
  }
}

template <class T>
TC_INLINE T added(T a, T b) {
  return multiply_add(a, T(1), b);
}

// Over each aligned group of this many threads, a power of two. All of them get the sum.
template <class T>
TC_INLINE T group_sum(T x, int threads) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < threads) x = added(x, __shfl_xor_sync(kWholeWarp, x, step));
  }
  return x;
}

}  // namespace tc::cuda
