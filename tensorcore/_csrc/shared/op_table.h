// The list of elementwise operations. Type resolution and the CPU's kernels both read it, so an
// operation has the same index in each.
#pragma once

#include "shared/functions.h"

namespace tc::TC_ISA::ops {

// A row for each operation, which `Table` makes from its functor. An empty row ends the list.
template <class Table>
struct Operations {
  static constexpr typename Table::Row kRows[] = {
      Table::template row<Abs>("abs"),
      Table::template row<Acos>("acos"),
      Table::template row<Acosh>("acosh"),
      Table::template row<Add>("add"),
      Table::template row<Asin>("asin"),
      Table::template row<Asinh>("asinh"),
      Table::template row<Atan>("atan"),
      Table::template row<Atan2>("atan2"),
      Table::template row<Atanh>("atanh"),
      Table::template row<BitwiseAnd>("bitwise_and"),
      Table::template row<BitwiseInvert>("bitwise_invert"),
      Table::template row<BitwiseLeftShift>("bitwise_left_shift"),
      Table::template row<BitwiseOr>("bitwise_or"),
      Table::template row<BitwiseRightShift>("bitwise_right_shift"),
      Table::template row<BitwiseXor>("bitwise_xor"),
      Table::template row<Ceil>("ceil"),
      Table::template row<Clip>("clip"),
      Table::template row<Copysign>("copysign"),
      Table::template row<Cos>("cos"),
      Table::template row<Cosh>("cosh"),
      Table::template row<Divide>("divide"),
      Table::template row<Equal>("equal"),
      Table::template row<Erf>("erf"),
      Table::template row<Exp>("exp"),
      Table::template row<Expm1>("expm1"),
      Table::template row<Floor>("floor"),
      Table::template row<FloorDivide>("floor_divide"),
      Table::template row<Gelu>("gelu"),
      Table::template row<Greater>("greater"),
      Table::template row<GreaterEqual>("greater_equal"),
      Table::template row<HalfPower>("half_power"),
      Table::template row<Hypot>("hypot"),
      Table::template row<IntegerDivision<false>>("integer_floor_divide"),
      Table::template row<IntegerPow>("integer_pow"),
      Table::template row<IntegerDivision<true>>("integer_remainder"),
      Table::template row<IsFinite>("isfinite"),
      Table::template row<IsInf>("isinf"),
      Table::template row<IsNan>("isnan"),
      Table::template row<Less>("less"),
      Table::template row<LessEqual>("less_equal"),
      Table::template row<Log>("log"),
      Table::template row<Log10>("log10"),
      Table::template row<Log1p>("log1p"),
      Table::template row<Log2>("log2"),
      Table::template row<Logaddexp>("logaddexp"),
      Table::template row<LogicalAnd>("logical_and"),
      Table::template row<LogicalNot>("logical_not"),
      Table::template row<LogicalOr>("logical_or"),
      Table::template row<LogicalXor>("logical_xor"),
      Table::template row<Maximum>("maximum"),
      Table::template row<Minimum>("minimum"),
      Table::template row<Multiply>("multiply"),
      Table::template row<Negative>("negative"),
      Table::template row<Nextafter>("nextafter"),
      Table::template row<NotEqual>("not_equal"),
      Table::template row<Positive>("positive"),
      Table::template row<Pow>("pow"),
      Table::template row<Reciprocal>("reciprocal"),
      Table::template row<Remainder>("remainder"),
      Table::template row<ReplaceInfinities>("replace_infinities"),
      Table::template row<ReplaceNan>("replace_nan"),
      Table::template row<Round>("round"),
      Table::template row<Rsqrt>("rsqrt"),
      Table::template row<Sigmoid>("sigmoid"),
      Table::template row<Sign>("sign"),
      Table::template row<Signbit>("signbit"),
      Table::template row<Silu>("silu"),
      Table::template row<Sin>("sin"),
      Table::template row<Sinh>("sinh"),
      Table::template row<Sqrt>("sqrt"),
      Table::template row<Square>("square"),
      Table::template row<Subtract>("subtract"),
      Table::template row<Tan>("tan"),
      Table::template row<Tanh>("tanh"),
      Table::template row<Trunc>("trunc"),
      {},
  };
};

// What type resolution needs to know of an operation.
struct Traits {
  using Row = Traits;
  const char* name;
  int arity, domains;
  bool predicate;

  template <class Op>
  static constexpr Row row(const char* name) {
    return {name, Op::kArity, Op::kDomains, Op::kPredicate};
  }
};

}  // namespace tc::TC_ISA::ops
