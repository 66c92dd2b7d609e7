// GCC otherwise emits one vector's long chain of instructions after the other's, and the processor
// cannot look far enough ahead to overlap them.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/elementwise/ops/fused_loops.h"
#include "shared/functions.h"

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
constexpr OpKernels row(const char* name, TileKernel on_small_floats = nullptr,
                        int most_mantissa_bits = 7) {
  return {name,
          Op::kArity,
          Op::kCost,
          Op::kPredicate,
          {loop_for<Op, kU8, u8v>(), loop_for<Op, kI8, i8v>(), loop_for<Op, kU16, u16v>(),
           loop_for<Op, kI16, i16v>(), loop_for<Op, kU32, u32v>(), loop_for<Op, kI32, i32v>(),
           loop_for<Op, kU64, u64v>(), loop_for<Op, kI64, i64v>(), loop_for<Op, kF32, f32v>(),
           loop_for<Op, kF64, f64v>(), loop_for<Op, kBf16, f32v>(), loop_for<Op, kF16, f32v>()},
          on_small_floats,
          most_mantissa_bits};
}

constexpr OpKernels kOps[] = {
    row<Abs>("abs"),
    row<Acos>("acos"),
    row<Acosh>("acosh"),
    row<Add>("add", small_float_loop<Add>),
    row<Asin>("asin"),
    row<Asinh>("asinh"),
    row<Atan>("atan"),
    row<Atan2>("atan2"),
    row<Atanh>("atanh"),
    row<BitwiseAnd>("bitwise_and"),
    row<BitwiseInvert>("bitwise_invert"),
    row<BitwiseLeftShift>("bitwise_left_shift"),
    row<BitwiseOr>("bitwise_or"),
    row<BitwiseRightShift>("bitwise_right_shift"),
    row<BitwiseXor>("bitwise_xor"),
    row<Ceil>("ceil"),
    row<Clip>("clip"),
    row<Copysign>("copysign"),
    row<Cos>("cos"),
    row<Cosh>("cosh"),
    row<Divide>("divide"),
    row<Equal>("equal"),
    row<Erf>("erf"),
    row<Exp>("exp"),
    row<Expm1>("expm1"),
    row<Floor>("floor"),
    row<FloorDivide>("floor_divide"),
    row<Gelu>("gelu"),
    row<Greater>("greater"),
    row<GreaterEqual>("greater_equal"),
    row<HalfPower>("half_power"),
    row<Hypot>("hypot"),
    row<IntegerDivision<false>>("integer_floor_divide"),
    row<IntegerPow>("integer_pow"),
    row<IntegerDivision<true>>("integer_remainder"),
    row<IsFinite>("isfinite"),
    row<IsInf>("isinf"),
    row<IsNan>("isnan"),
    row<Less>("less"),
    row<LessEqual>("less_equal"),
    row<Log>("log"),
    row<Log10>("log10"),
    row<Log1p>("log1p"),
    row<Log2>("log2"),
    row<Logaddexp>("logaddexp"),
    row<LogicalAnd>("logical_and"),
    row<LogicalNot>("logical_not"),
    row<LogicalOr>("logical_or"),
    row<LogicalXor>("logical_xor"),
    row<Maximum>("maximum", small_float_loop<Maximum>),
    row<Minimum>("minimum", small_float_loop<Minimum>),
    row<Multiply>("multiply", small_float_loop<Multiply, true>, 3),
    row<Negative>("negative"),
    row<Nextafter>("nextafter"),
    row<NotEqual>("not_equal"),
    row<Positive>("positive"),
    row<Pow>("pow"),
    row<Reciprocal>("reciprocal"),
    row<Remainder>("remainder"),
    row<ReplaceInfinities>("replace_infinities"),
    row<ReplaceNan>("replace_nan"),
    row<Round>("round"),
    row<Sigmoid>("sigmoid"),
    row<Sign>("sign"),
    row<Signbit>("signbit"),
    row<Sin>("sin"),
    row<Sinh>("sinh"),
    row<Sqrt>("sqrt"),
    row<Square>("square"),
    row<Subtract>("subtract", small_float_loop<Subtract>),
    row<Tan>("tan"),
    row<Tanh>("tanh"),
    row<Trunc>("trunc"),
    {},
};

// Written for the compiler's own vectoriser, which sizes the bools to the codes.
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

const ElementwiseKernels elementwise_kernels = {kOps,
                                                {where<u8>, where<u16>, where<u32>, where<u64>}};

}  // namespace tc::TC_ISA
