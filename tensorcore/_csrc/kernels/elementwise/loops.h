// The loops that apply a functor to a tile, and the row of them that an operation gets.
#pragma once

#include "kernels/elementwise/table.h"
#include "kernels/transform.h"
#include "shared/float_codec.h"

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
  // A cache line per turn. Its vectors are independent, which hides each one's latency.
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

// A vector of bools takes as many vectors of V as a lane has bytes.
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

// The even and the odd values of a vector become float32 where they lie, with no shuffle.
template <class Op>
void bfloat16_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto even = [&](int k) TC_LAMBDA { return as_float(load<u32v>(at(k)) << 16); };
    const auto odd = [&](int k) TC_LAMBDA { return as_float(load<u32v>(at(k)) & 0xffff0000); };
    const i32v low = encode_bfloat16(call<Op::kArity>(op, even));
    return low | encode_bfloat16(call<Op::kArity>(op, odd)) << 16;
  };
  for_each_vector<Op>(inputs, result, n * 2, format, body);
}

#if TC_HAS_HALF
template <class Op>
void float16_loop(const void* const* inputs, void* result, i64 n, i64, const void* format) {
  const auto body = [](const Op& op, auto at) TC_LAMBDA {
    const auto get = [&](int k)
                         TC_LAMBDA { return widen_halves(reinterpret_cast<const u16*>(at(k))); };
    struct {
      u16 lanes[kLanes];
    } halves;
    narrow_to_halves(halves.lanes, call<Op::kArity>(op, get));
    return halves;
  };
  for_each_vector<Op, kVectorBytes / 2>(inputs, result, n * 2, format, body);
}
#endif

template <class Op, Domain kDomain, class V>
constexpr TileKernel loop_for() {
  if constexpr (!(Op::kDomains >> kDomain & 1)) {
    return nullptr;
  } else if constexpr (kDomain == kBf16) {
    return bfloat16_loop<Op>;
  } else if constexpr (kDomain == kF16) {
#if TC_HAS_HALF
    return float16_loop<Op>;
#else
    return nullptr;
#endif
  } else if constexpr (Op::kPredicate) {
    return predicate_loop<Op, V>;
  } else if constexpr (kDomain == kF64 && Op::kScalarDoubles) {
    return scalar_doubles_loop<Op>;
  } else if constexpr (kDomain == kF32 && Op::kWide) {
    return wide_loop<Op>;
  } else {
    return values_loop<Op, V>;
  }
}

template <class Op>
constexpr OpKernels row(const char* name) {
  return {name,
          Op::kArity,
          Op::kCost,
          Op::kPredicate,
          {loop_for<Op, kU8, u8v>(), loop_for<Op, kI8, i8v>(), loop_for<Op, kU16, u16v>(),
           loop_for<Op, kI16, i16v>(), loop_for<Op, kU32, u32v>(), loop_for<Op, kI32, i32v>(),
           loop_for<Op, kU64, u64v>(), loop_for<Op, kI64, i64v>(), loop_for<Op, kF32, f32v>(),
           loop_for<Op, kF64, f64v>(), loop_for<Op, kBf16, f32v>(), loop_for<Op, kF16, f32v>()}};
}

}  // namespace tc::TC_ISA
