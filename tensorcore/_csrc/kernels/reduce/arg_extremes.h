// argmin and argmax along a line: one pass finds the least key, and another its first index.
#pragma once

#include "kernels/reduce/extremes.h"

namespace tc::TC_ISA {

template <class O>
struct ArgExtremes {
  using Key = typename O::Key;
  using V = typename O::V;
  static constexpr i64 kCount = O::kCount, kSize = sizeof(Key);
  static constexpr i64 kBlock = 2048 / kSize;  // only the block that wins is read twice
  static constexpr i64 kWindow = 128;          // indices that fit even an 8-bit key

  // Zeros tie here, so plain minima serve. A sum is the cheapest test for a NaN.
  static TC_INLINE Key least_float_of(const O& order, const u8* codes, i64 n) {
    const auto at = [&](i64 i) TC_LAMBDA {
      return as_float(load<V>(codes + i * kSize) ^ Key(order.order.flip));
    };
    auto best = at(n - kCount), total = best;
    i64 i = 0;
    for (; i + 4 * kCount <= n; i += 4 * kCount) {
      for (unsigned line = 0; line < 4 * sizeof(V); line += 64) {
        __builtin_prefetch(codes + i * kSize + line + 1024);
      }
      const auto a = at(i), b = at(i + kCount), c = at(i + 2 * kCount), d = at(i + 3 * kCount);
      best = min(best, min(min(a, b), min(c, d)));
      total += (a + b) + (c + d);
    }
    for (; i + kCount < n; i += kCount) best = min(best, at(i)), total += at(i);
    if (__builtin_expect(any(total != total), 0)) return Extremes<O>::least_of(order, codes, n);
    return KeyLanes<Key>::joined(
        as_int(best), [](V a, V b) TC_LAMBDA { return as_int(min(as_float(a), as_float(b))); });
  }

  static TC_INLINE Key last_tie_of(const O& order, const u8* codes, i64 n) {
    if constexpr (O::kFloats) {
      return least_float_of(order, codes, n);
    } else {
      return order.last_tie(Extremes<O>::least_of(order, codes, n));
    }
  }

  static TC_INLINE bool any_lane(V mask) {
    if constexpr (sizeof(V) == kVectorBytes) {
      return any(mask);
    } else {
      return KeyLanes<Key>::joined(mask, [](V a, V b) TC_LAMBDA { return a | b; });
    }
  }

  // A match must exist. Its index is unpredictable, so the last window's search has no branches.
  template <class Test>
  static TC_INLINE i64 first_match(const u8* codes, i64 n, Test test) {
    const auto at = [&](i64 i) TC_LAMBDA { return test(load<V>(codes + i * kSize)); };
    i64 first = 0;
    if (n > kWindow) {
      while (first + 4 * kCount < n && !any_lane(at(first) | at(first + kCount) |
                                                 at(first + 2 * kCount) | at(first + 3 * kCount))) {
        first += 4 * kCount;
      }
      first = min(first, n - 4 * kCount);
      n = 4 * kCount;
    }
    // From the end, so that earlier matches replace later ones.
    const V lanes = lane_numbers<V>();
    V found = V{} + Key(kWindow - 1), places = lanes + Key(n - kCount);
#pragma GCC unroll 2
    for (i64 i = n - kCount; i > 0; i -= kCount, places -= Key(kCount)) {
      found = at(first + i) ? places : found;
    }
    found = at(first) ? lanes : found;
    return first + KeyLanes<Key>::joined(found, [](V a, V b) TC_LAMBDA { return a < b ? a : b; });
  }

  static TC_INLINE i64 first_tie(const O& order, const u8* codes, i64 n, Key last_tie) {
    if constexpr (O::kFloats) {
      if (__builtin_expect(as_float(last_tie) != as_float(last_tie), 0)) {
        return first_match(codes, n, [](V x) TC_LAMBDA { return V(as_float(x) != as_float(x)); });
      }
    }
    return first_match(codes, n, [&](V x) TC_LAMBDA { return order.ties(x, last_tie); });
  }

  static void lines(const KernelSettings* settings, const Rows* given, States to) {
    const O order = Extremes<O>::order_of(settings->order);
    const Rows rows = *given;
    const i64 n = rows.columns;
    for (i64 row = 0; row < rows.count; ++row) {
      const u8* codes = rows.values + row * rows.stride;
      i64 best_block = 0;
      Key best = 0;
      for (i64 block = 0, length; block < n; block += length) {
        length = n - block < kBlock + kColumnTile ? n - block : kBlock;
        const Key least = last_tie_of(order, codes + block * kSize, length);
        if (block == 0 || order.rank(least) < order.rank(best)) best = least, best_block = block;
      }
      const i64 within = first_tie(order, codes + best_block * kSize, n - best_block, best);
      store(to.data + 8 * row, order.rank(best));
      store(to.data + 8 * row + to.pitch, rows.first_index + best_block + within);
    }
  }
};

}  // namespace tc::TC_ISA
