// The loop under most kernels: compute four vectors, narrow them, store them.
#pragma once

#include "kernels/dispatch.h"
#include "simd/vector.h"

namespace tc::TC_ISA {

// Loads an array of `In` from index i into the lanes of V, which are as wide or wider.
template <class V, class In>
TC_INLINE V load_lanes(const void* from, i64 i) {
  const In* at = static_cast<const In*>(from) + i;
  if constexpr (sizeof(In) == sizeof(Scalar<V>)) {
    return load<V>(at);
  } else {
    return bit_cast<V>(widen(at));
  }
}

template <class Out, class V>
TC_INLINE void store_four(Out* to, V a, V b, V c, V d) {
  constexpr int kStep = kLanesOf<V>, kRatio = sizeof(Scalar<V>) / sizeof(Out);
  if constexpr (kRatio == 1) {
    store(to, a);
    store(to + kStep, b);
    store(to + 2 * kStep, c);
    store(to + 3 * kStep, d);
  } else if constexpr (kRatio == 2) {
    store(to, narrow(a, b));
    store(to + 2 * kStep, narrow(c, d));
  } else {
    store(to, narrow(a, b, c, d));
  }
}

// Fills n values of `Out`. `at(i)` gives the vector that starts at value i.
template <class Out, class At>
TC_INLINE void generate(void* to, i64 n, At at) {
  constexpr int kStep = kLanesOf<decltype(at(0))>;
  for (i64 i = 0; i < n; i += 4 * kStep) {
    const auto a = at(i), b = at(i + kStep), c = at(i + 2 * kStep), d = at(i + 3 * kStep);
    store_four(static_cast<Out*>(to) + i, a, b, c, d);
  }
}

// Prefetches what a loop of `generate` will read a page later. The hardware prefetcher stops at
// each page boundary, and idles during a tile's other steps.
template <class V, class In>
TC_INLINE void prefetch(const void* from, i64 i) {
  const char* ahead = static_cast<const char*>(from) + i * sizeof(In) + 4096;
  for (unsigned line = 0; line < 4 * kLanesOf<V> * sizeof(In); line += 64) {
    __builtin_prefetch(ahead + line);
  }
}

// As `generate`, where `at` reads `from`, an array of `In`.
template <class In, class Out, class At>
TC_INLINE void generate_from(const void* from, void* to, i64 n, At at) {
  using V = decltype(at(0));
  constexpr int kStep = 4 * kLanesOf<V>;
  for (i64 first = 0; first < n; first += kStep) {
    prefetch<V, In>(from, first);
    generate<Out>(static_cast<Out*>(to) + first, kStep,
                  [&](i64 i) TC_LAMBDA { return at(first + i); });
  }
}

// Maps n values of `In` to `Out` through `function`, which takes a V.
template <class In, class V, class Out, class Function>
TC_INLINE void transform(const void* from, void* to, i64 n, Function function) {
  generate_from<In, Out>(from, to, n,
                         [&](i64 i) TC_LAMBDA { return function(load_lanes<V, In>(from, i)); });
}

}  // namespace tc::TC_ISA
