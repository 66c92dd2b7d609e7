// The loops that apply a functor to a tile.
#pragma once

#include "kernels/elementwise/ops/table.h"
#include "kernels/transform.h"

namespace tc::TC_ISA {

// `get(k)` gives input k.
template <int kArity, class Op, class Get>
TC_INLINE auto call(const Op& op, Get get) {
  if constexpr (kArity == 1) return op(get(0));
  if constexpr (kArity == 2) return op(get(0), get(1));
  if constexpr (kArity == 3) return op(get(0), get(1), get(2));
}

// Stores `body(op, at)` for each kInputBytes of the inputs. `at(k)` is where input k has them.
template <class Op, int kInputBytes = kVectorBytes, class Body>
TC_INLINE void for_each_vector(const void* const* inputs, void* result, i64 input_bytes,
                               const void* format, Body body) {
  Op op;
  op.format = *static_cast<const Format*>(format);
  const u8* from[Op::kArity];
  for (int k = 0; k < Op::kArity; ++k) from[k] = static_cast<const u8*>(inputs[k]);
  // A cache line per iteration. Its vectors are independent, which hides their latency.
  constexpr int kPerTurn = kInputBytes < 64 && kVectorBytes > 16 ? 64 / kInputBytes : 1;
  u8* to = static_cast<u8*>(result);
  for (i64 done = 0; done < input_bytes; done += kPerTurn * kInputBytes) {
    for (int k = 0; k < Op::kArity; ++k) {
      for (int line = 0; line < kInputBytes; line += 64) {
        __builtin_prefetch(from[k] + done + line + 2048);
      }
    }
    const auto compute = [&](int turn) TC_LAMBDA {
      return body(op, [&](int k) TC_LAMBDA { return from[k] + done + turn * kInputBytes; });
    };
    decltype(compute(0)) results[kPerTurn];
#pragma GCC unroll 4
    for (int turn = 0; turn < kPerTurn; ++turn) results[turn] = compute(turn);
#pragma GCC unroll 4
    for (int turn = 0; turn < kPerTurn; ++turn, to += sizeof results[0]) store(to, results[turn]);
  }
}

template <class Op, class V>
void values_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    return V(call<Op::kArity>(op, [&](int k) TC_LAMBDA { return load<V>(at(k)); }));
  };
  for_each_vector<Op>(inputs, result, n * sizeof(Scalar<V>), format, body);
}

template <class Op>
void wide_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto half = [&](int first) TC_LAMBDA {
      return call<Op::kArity>(
          op, [&](int k) TC_LAMBDA { return load_lanes<f64v, float>(at(k), first); });
    };
    return narrow(half(0), half(kLanes / 2));
  };
  for_each_vector<Op>(inputs, result, n * sizeof(float), format, body);
}

template <class Op>
void scalar_doubles_loop(const void* const* inputs, void* result, i64 n, i64, const void*) {
  for (i64 i = 0; i < n; ++i) {
    const auto get = [&](int k) { return load<double>(static_cast<const double*>(inputs[k]) + i); };
    store(static_cast<double*>(result) + i, call<Op::kArity>(Op::exact, get));
  }
}

// One vector of bools comes from sizeof(lane) input vectors.
template <class Op, class V>
void predicate_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  constexpr int kSize = sizeof(Scalar<V>);
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto part = [&](int v) TC_LAMBDA {
      const auto get = [&](int k) TC_LAMBDA { return load<V>(at(k) + v * kVectorBytes); };
      return bit_cast<Int<V>>(call<Op::kArity>(op, get)) & 1;
    };
    const auto pair = [&](int v) TC_LAMBDA {
      if constexpr (kSize == 8) return narrow(part(2 * v), part(2 * v + 1));
    };
    if constexpr (kSize == 1) return part(0);
    if constexpr (kSize == 2) return narrow(as_uint(part(0)), as_uint(part(1)));
    if constexpr (kSize == 4) return narrow(part(0), part(1), part(2), part(3));
    if constexpr (kSize == 8) return narrow(pair(0), pair(1), pair(2), pair(3));
  };
  for_each_vector<Op, kSize * kVectorBytes>(inputs, result, n * kSize, format, body);
}

}  // namespace tc::TC_ISA
