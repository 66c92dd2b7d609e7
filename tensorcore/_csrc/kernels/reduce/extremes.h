// min and max on the stored codes. A state is a sort key as wide as a code, and the result is a
// code again, so nothing is decoded or encoded.
#pragma once

#include "kernels/reduce/row_blocks.h"

namespace tc::TC_ISA {

// A vector of keys, no longer than a column tile.
template <class T>
struct KeyLanes {
  static constexpr int kCount =
      kVectorBytes / sizeof(T) < kColumnTile ? kVectorBytes / sizeof(T) : kColumnTile;
  typedef T V __attribute__((vector_size(kCount * sizeof(T))));
  // GCC sizes a vector late only if its lanes' type, here u64, depends on T too.
  typedef decltype(T() + u64()) Words __attribute__((vector_size(kCount * sizeof(T))));

  // A horizontal reduction into lane 0: across the 64-bit words first, and then within one.
  template <class Join>
  static TC_INLINE T joined(V x, Join join) {
#pragma GCC unroll 8
    for (unsigned gap = sizeof(V) / 2; gap >= sizeof(T); gap /= 2) {
      x = join(x, V(gap >= 8 ? exchanged(Words(x), gap / 8) : Words(x) >> 8 * gap));
    }
    return x[0];
  }
};

// An order gives each code a key, and the least key wins. This one serves 32 and 64-bit integers.
template <class Integer>
struct IntegerOrder {
  using Key = Integer;
  using V = typename KeyLanes<Key>::V;
  static constexpr int kCount = KeyLanes<Key>::kCount;
  static constexpr Key kWorst = Key(~u64(0) >> (65 - 8 * sizeof(Key)));
  static constexpr bool kFloats = false;
  Order order;

  TC_INLINE V key(V code) const { return (code & Key(order.keep)) ^ Key(order.flip); }
  TC_INLINE V code(V key) const { return key ^ Key(order.flip); }
  TC_INLINE V least(V a, V b) const { return a < b ? a : b; }
  // The worst key that ties with this one.
  TC_INLINE Key last_tie(Key key) const { return key; }
  // Which codes tie with the least key.
  TC_INLINE V ties(V codes, Key last_tie) const { return V(codes == Key(last_tie ^ order.flip)); }
  // Compares the winners of different blocks: equal for a tie, and lower for the better one.
  TC_INLINE i64 rank(Key last_tie) const { return last_tie; }
};

// Any format of up to 16 bits.
template <class Key>
struct NarrowOrder : IntegerOrder<Key> {
  using V = typename KeyLanes<Key>::V;
  using IntegerOrder<Key>::order;

  TC_INLINE V mirrored(V x) const { return x > Key(order.turn) ? Key(order.mirror) - x : x; }
  TC_INLINE V key(V code) const {
    return mirrored((code & Key(order.keep)) + Key(order.before)) + Key(order.after);
  }
  TC_INLINE V code(V key) const {
    const auto alike = (key >= Key(order.alike.first)) & (key <= Key(order.alike.last));
    return alike ? V{} + Key(order.alike_code)
                 : mirrored(key - Key(order.after)) - Key(order.before);
  }
  TC_INLINE Key last_tie(Key key) const {
    if (order.alike.first <= key && key <= order.alike.last) return Key(order.alike.last);
    return key == order.zeros.first ? Key(order.zeros.last) : key;
  }
  TC_INLINE V ties(V codes, Key last_tie) const { return V(key(codes) <= last_tie); }
};

// Keys are the bits of floats.
template <class Key>
struct FloatOrder : IntegerOrder<Key> {
  using V = typename KeyLanes<Key>::V;
  static constexpr Key kWorst = Ieee<Key>::kInfinity;
  static constexpr bool kFloats = true;

  TC_INLINE V code(V key) const {
    return as_float(key) != as_float(key) ? splat<V>(Ieee<Key>::kNan) : key ^ Key(this->order.flip);
  }
  TC_INLINE V least(V a, V b) const { return as_int(least_float(as_float(a), as_float(b))); }
  // For a key that is not a NaN.
  TC_INLINE V ties(V codes, Key key) const {
    return V(as_float(codes) == as_float(Key(key ^ this->order.flip)));
  }
  TC_INLINE i64 rank(Key key) const {
    const i64 magnitude = key & Ieee<Key>::kMagnitude;
    return magnitude > kWorst ? INT64_MIN : key < 0 ? -magnitude : magnitude;
  }
};

template <class O>
struct Extremes {
  using Key = typename O::Key;
  using V = typename O::V;
  static constexpr i64 kCount = O::kCount, kSize = sizeof(Key);
  static constexpr int kVectors = kColumnTile / kCount < 4 ? kColumnTile / kCount : 4;

  static TC_INLINE O order_of(const Order& order) {
    O configured;
    configured.order = order;
    return configured;
  }

  // Merges the first n of `keys`, or all, into the states at `to`.
  static TC_INLINE void merge_first(const O& order, u8* to, V keys, i64 n) {
    const V lanes = lane_numbers<V>(), held = load<V>(to);
    store(to, lanes < Key(min(n, kCount)) ? order.least(held, keys) : held);
  }

  static void start(const KernelSettings*, States states, i64 columns) {
    for (i64 tile = 0; tile < columns; tile += kColumnTile) {
      for (int i = 0; i < kColumnTile; i += kCount) {
        store(states.data + (tile + i) * kSize, V{} + O::kWorst);
      }
    }
  }

  // Merges a row block, from byte `at` of each row, into `best`.
  static TC_INLINE void merge_rows(const O& order, const Rows& rows, i64 first, i64 at, V* best) {
    const u8* codes = rows.values + first * rows.stride + at;
    const i64 ahead = prefetch_distance(rows), height = min<i64>(rows.count - first, kRowBlock);
#pragma GCC unroll 1
    for (i64 row = 0; row < height; ++row, codes += rows.stride) {
      for (int v = 0; v < kVectors; ++v) {
        if (v * sizeof(V) % 64 == 0) __builtin_prefetch(codes + v * sizeof(V) + ahead);
        best[v] = order.least(best[v], order.key(load<V>(codes + v * sizeof(V))));
      }
    }
  }

  static bool finish_row_block(const KernelSettings* settings, const Rows* given, u8* results) {
    const O order = order_of(settings->order);
    const Rows rows = *given;
    for (i64 at = 0; at < rows.columns * kSize; at += kVectors * sizeof(V)) {
      V best[kVectors];
      for (V& key : best) key = V{} + O::kWorst;
      merge_rows(order, rows, 0, at, best);
      for (int v = 0; v < kVectors; ++v) store(results + at + v * sizeof(V), order.code(best[v]));
    }
    return true;
  }

  static void accumulate(const KernelSettings* settings, const Rows* given, States states) {
    const O order = order_of(settings->order);
    const Rows rows = *given;
    for (i64 first = 0; first < rows.count; first += kRowBlock) {
      for (i64 at = 0; at < rows.columns * kSize; at += kVectors * sizeof(V)) {
        V best[kVectors];
        for (int v = 0; v < kVectors; ++v) best[v] = load<V>(states.data + at + v * sizeof(V));
        merge_rows(order, rows, first, at, best);
        for (int v = 0; v < kVectors; ++v) store(states.data + at + v * sizeof(V), best[v]);
      }
    }
    const u8* last = rows.values + rows.count * rows.stride;
    for (i64 i = 0; i < rows.tail; i += kCount) {
      merge_first(order, states.data + i * kSize, order.key(load<V>(last + i * kSize)),
                  rows.tail - i);
    }
  }

  static void fold(const KernelSettings*, States states, i64 copies, i64 columns, States to) {
    for (; copies > 1; copies -= copies / 2) {
      const i64 n = copies / 2 * columns, gap = copies * columns - n;
      for (i64 i = 0; i < n; i += kCount) {
        merge_first(O{}, states.data + i * kSize, load<V>(states.data + (gap + i) * kSize), n - i);
      }
    }
    __builtin_memmove(to.data, states.data, columns * kSize);
  }

  static void finish(const KernelSettings* settings, States states, const double*, i64 n,
                     u8* results) {
    const O order = order_of(settings->order);
    for (i64 at = 0; at < n * kSize; at += sizeof(V)) {
      store(results + at, order.code(load<V>(states.data + at)));
    }
  }

  // The least key of n >= kColumnTile codes. The tail is read as an overlapping whole vector.
  static TC_INLINE Key least_of(const O& order, const u8* codes, i64 n) {
    const auto at = [&](i64 i) TC_LAMBDA { return order.key(load<V>(codes + i * kSize)); };
    V best[4];
    best[0] = best[1] = best[2] = best[3] = at(n - kCount);
    i64 i = 0;
    for (; i + 4 * kCount <= n; i += 4 * kCount) {
      for (int v = 0; v < 4; ++v) {
        if (v * sizeof(V) % 64 == 0) __builtin_prefetch(codes + (i + v * kCount) * kSize + 1024);
        best[v] = order.least(best[v], at(i + v * kCount));
      }
    }
    for (int v = 0; v < 3; ++v) {
      if (i + (v + 1) * kCount < n) best[v] = order.least(best[v], at(i + v * kCount));
    }
    const V least = order.least(order.least(best[0], best[1]), order.least(best[2], best[3]));
    return KeyLanes<Key>::joined(least, [&](V a, V b) TC_LAMBDA { return order.least(a, b); });
  }

  static void lines(const KernelSettings* settings, const Rows* given, States to) {
    const O order = order_of(settings->order);
    const Rows rows = *given;
    for (i64 row = 0; row < rows.count; ++row) {
      store(to.data + row * kSize, least_of(order, rows.values + row * rows.stride, rows.columns));
    }
  }
};

}  // namespace tc::TC_ISA
