// Applies an elementwise operation of shared/ to codes of the compute type T.
#pragma once

#include "elementwise/map.h"
#include "shared/functions.h"

namespace tc::cuda {

template <class Op, class T>
struct Operation {
  // `format` is that of the result.
  static TC_INLINE u64 of_codes(const Format& format, u64 x, u64 y = 0, u64 z = 0) {
    if constexpr (Op::kArity == 1) {
      return of_values(format, value_of<T>(x));
    } else if constexpr (Op::kArity == 2) {
      return of_values(format, value_of<T>(x), value_of<T>(y));
    } else {
      return of_values(format, value_of<T>(x), value_of<T>(y), value_of<T>(z));
    }
  }

  template <class... Values>
  static TC_INLINE u64 of_values(const Format& format, Values... values) {
    Op op;
    op.format = format;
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
struct Operation<ops::Negative, float> {
  static TC_INLINE u64 of_codes(const Format&, u64 x, u64 = 0, u64 = 0) { return x ^ 1u << 31; }
};

template <>
struct Operation<ops::Negative, double> {
  static TC_INLINE u64 of_codes(const Format&, u64 x, u64 = 0, u64 = 0) { return x ^ 1ull << 63; }
};

}  // namespace tc::cuda
