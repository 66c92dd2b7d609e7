// An elementwise operation of shared/ as a functor of map.cu.
// OPERATION_FORMAT is the format of the operation's result.
#pragma once

#include "elementwise/map.h"
#include "shared/functions.h"

namespace tc::cuda {

template <class Op, class T>
struct Elementwise {
  static constexpr int kArity = Op::kArity;

  TC_INLINE u64 operator()(u64 x, u64 y, u64 z, i64, const Parameters&) const {
    if constexpr (kArity == 1) {
      return apply(value_of<T>(x));
    } else if constexpr (kArity == 2) {
      return apply(value_of<T>(x), value_of<T>(y));
    } else {
      return apply(value_of<T>(x), value_of<T>(y), value_of<T>(z));
    }
  }

  template <class... Values>
  static TC_INLINE u64 apply(Values... values) {
    Op op;
    op.format = OPERATION_FORMAT;
    if constexpr (Op::kPredicate) {
      return bool(op(values...));
    } else if constexpr (Op::kScalarDoubles && sizeof(T) == 8) {
      return code_of(Op::exact(values...));
    } else if constexpr (Op::kWide) {
      return code_of(T(op(double(values)...)));
    } else if constexpr (ops::kIsSigned<T> && !ops::kIsFloat<T>) {
      return code_of(wrapped(T(op(values...))));
    } else {
      return code_of(T(op(values...)));
    }
  }
};

// A GPU's own negation gives a positive NaN for every NaN.
template <>
struct Elementwise<ops::Negative, float> : PassThrough {
  TC_INLINE u64 operator()(u64 x, u64, u64, i64, const Parameters&) const { return x ^ 1u << 31; }
};

template <>
struct Elementwise<ops::Negative, double> : PassThrough {
  TC_INLINE u64 operator()(u64 x, u64, u64, i64, const Parameters&) const { return x ^ 1ull << 63; }
};

}  // namespace tc::cuda
