// GCC otherwise emits one vector's long chain of instructions after the other's, and the processor
// cannot look far enough ahead to overlap them.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/elementwise/ops/fused_loops.h"
#include "shared/op_table.h"

namespace tc::TC_ISA {
namespace {

using namespace ops;

template <class Op, Domain kDomain, class V>
constexpr TileKernel loop_for() {
  if constexpr (!(Op::kDomains >> kDomain & 1)) {
    return nullptr;
  } else if constexpr (kDomain == kBf16) {
    return bfloat16_loop<Op>;
  } else if constexpr (kDomain == kF16) {
    return float16_loop<Op>;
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
constexpr TileKernel small_float_loop_for() {
  if constexpr (__is_same(Op, Add) || __is_same(Op, Subtract) || __is_same(Op, Maximum) ||
                __is_same(Op, Minimum) || __is_same(Op, Multiply)) {
    return small_float_loop<Op, __is_same(Op, Multiply)>;
  }
  return nullptr;
}

struct KernelTable {
  using Row = OpKernels;

  template <class Op>
  static constexpr Row row(const char* name) {
    return {name,
            Op::kCost,
            {loop_for<Op, kU8, u8v>(), loop_for<Op, kI8, i8v>(), loop_for<Op, kU16, u16v>(),
             loop_for<Op, kI16, i16v>(), loop_for<Op, kU32, u32v>(), loop_for<Op, kI32, i32v>(),
             loop_for<Op, kU64, u64v>(), loop_for<Op, kI64, i64v>(), loop_for<Op, kF32, f32v>(),
             loop_for<Op, kF64, f64v>(), loop_for<Op, kBf16, f32v>(), loop_for<Op, kF16, f32v>()},
            small_float_loop_for<Op>(),
            __is_same(Op, Multiply) ? 3 : 7};
  }
};

// A plain loop, since the compiler's vectoriser widens the bools to match any size of code.
template <class Code>
void where(const void* const* inputs, void* result, i64 n, i64, const void*) {
  const u8* condition = static_cast<const u8*>(inputs[0]);
  const Code *x = static_cast<const Code*>(inputs[1]), *y = static_cast<const Code*>(inputs[2]);
  for (i64 first = 0; first < n; first += kBlock) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (i64 i = first; i < first + kBlock; ++i) {
      const Code a = load<Code>(x + i), b = load<Code>(y + i);
      store(static_cast<Code*>(result) + i, condition[i] ? a : b);
    }
  }
}

}  // namespace

const ElementwiseKernels elementwise_kernels = {Operations<KernelTable>::kRows,
                                                {where<u8>, where<u16>, where<u32>, where<u64>}};

}  // namespace tc::TC_ISA
