// The elementwise operations of arithmetic, order and bits. Each is a functor on lanes.
#pragma once

#include "shared/lanes.h"
#include "shared/op_traits.h"

namespace tc::TC_ISA::ops {

template <class V>
constexpr bool kIsFloat = Scalar<V>(0.5) != 0;
template <class V>
constexpr bool kIsSigned = Scalar<V>(-1) < 0;

// clang-format off
#define TC_UNARY template <class V> TC_INLINE auto operator()(V x) const
#define TC_BINARY template <class V> TC_INLINE auto operator()(V x, V y) const
#define TC_TERNARY template <class V> TC_INLINE auto operator()(V x, V y, V z) const

struct Positive : Op<1, kNumbers> { TC_UNARY { return x; } };
struct Negative : Op<1, kNumbers | kFused> { TC_UNARY { return -x; } };
struct Square : Op<1, kNumbers | kFused> { TC_UNARY { return x * x; } };
struct Reciprocal : Op<1, kFloats> { TC_UNARY { return 1 / x; } };
struct Sqrt : Op<1, kFloats> { TC_UNARY { return sqrt(x); } };
struct HalfPower : Op<1, kFloats> { TC_UNARY { return x == -__builtin_inff() ? -x : sqrt(x + 0); } };
struct Floor : Op<1, kFloats> { TC_UNARY { return floor(x); } };
struct Ceil : Op<1, kFloats> { TC_UNARY { return ceil(x); } };
struct Trunc : Op<1, kFloats> { TC_UNARY { return trunc(x); } };
struct Round : Op<1, kFloats> { TC_UNARY { return rint(x); } };

struct Add : Op<2, kNumbers | kFused> { TC_BINARY { return x + y; } };
struct Subtract : Op<2, kNumbers | kFused> { TC_BINARY { return x - y; } };
struct Multiply : Op<2, kNumbers | kFused> { TC_BINARY { return x * y; } };
struct Divide : Op<2, kFloats | kFused> { TC_BINARY { return x / y; } };
struct Copysign : Op<2, kFloats> { TC_BINARY { return copysign(x, y); } };
struct Maximum : Op<2, kNumbers | kFused> { TC_BINARY { return x != x ? x : max(x, y); } };
struct Minimum : Op<2, kNumbers | kFused> { TC_BINARY { return x != x ? x : min(x, y); } };
struct Clip : Op<3, kNumbers> { TC_TERNARY { return Minimum()(Maximum()(x, y), z); } };
struct ReplaceNan : Op<2, kFloats> { TC_BINARY { return x != x ? y : x; } };

struct Equal : Predicate<2, kNumbers> { TC_BINARY { return x == y; } };
struct NotEqual : Predicate<2, kNumbers> { TC_BINARY { return x != y; } };
struct Less : Predicate<2, kNumbers> { TC_BINARY { return x < y; } };
struct LessEqual : Predicate<2, kNumbers> { TC_BINARY { return x <= y; } };
struct Greater : Predicate<2, kNumbers> { TC_BINARY { return x > y; } };
struct GreaterEqual : Predicate<2, kNumbers> { TC_BINARY { return x >= y; } };
struct IsNan : Predicate<1, kFloats> { TC_UNARY { return x != x; } };
struct IsInf : Predicate<1, kFloats> { TC_UNARY { return fabs(x) == __builtin_inff(); } };
struct IsFinite : Predicate<1, kFloats> { TC_UNARY { return fabs(x) < __builtin_inff(); } };
struct Signbit : Predicate<1, kFloats> { TC_UNARY { return as_int(x) < 0; } };

struct LogicalNot : Predicate<1, kBytes> { TC_UNARY { return x == 0; } };
struct LogicalAnd : Predicate<2, kBytes> { TC_BINARY { return min(x, y) != 0; } };
struct LogicalOr : Predicate<2, kBytes> { TC_BINARY { return (x | y) != 0; } };
struct LogicalXor : Predicate<2, kBytes> { TC_BINARY { return (x == 0) != (y == 0); } };

struct BitwiseInvert : Op<1, kIntegers> { TC_UNARY { return ~x; } };
struct BitwiseAnd : Op<2, kIntegers> { TC_BINARY { return x & y; } };
struct BitwiseOr : Op<2, kIntegers> { TC_BINARY { return x | y; } };
struct BitwiseXor : Op<2, kIntegers> { TC_BINARY { return x ^ y; } };
// clang-format on

struct Abs : Op<1, kNumbers | kFused> {
  TC_UNARY {
    if constexpr (kIsFloat<V>) {
      return fabs(x);
    } else {
      return x < 0 ? -x : x;
    }
  }
};

// Adding zero turns -0 into 0, and keeps NaN.
struct Sign : Op<1, kNumbers> {
  TC_UNARY { return x > 0 ? splat<V>(1) : x < 0 ? splat<V>(Scalar<V>(-1)) : x + 0; }
};

struct ReplaceInfinities : Op<3, kFloats> {
  TC_TERNARY { return x == __builtin_inff() ? y : x == -__builtin_inff() ? z : x; }
};

// A count that is negative, or the width or more, shifts every bit out.
struct BitwiseLeftShift : Op<2, kWideIntegers> {
  TC_BINARY {
    constexpr int kLast = Ieee<V>::kBits - 1;
    return as_uint(y) > kLast ? V{} : x << (y & kLast);
  }
};

struct BitwiseRightShift : Op<2, kWideIntegers> {
  TC_BINARY {
    constexpr int kLast = Ieee<V>::kBits - 1;
    return as_uint(y) > kLast ? x >> kLast >> 1 : x >> (y & kLast);
  }
};

// The neighbour in the result's format, which the lanes hold exactly.
struct Nextafter : Op<2, kFloats, 2> {
  TC_BINARY {
    using Wide = Ieee<V>;
    using Word = typename Wide::Word;
    const auto two_to = [](int exponent) TC_LAMBDA {
      return as_float(Word(exponent + Wide::kBias) << Wide::kMantissa);
    };
    const Scalar<V> ulp = two_to(-format.mantissa_bits);
    const auto inward = ((x > 0) & (y < x)) | ((x < 0) & (y > x));
    // Just inside a power of two, the steps are those of the binade below.
    const V binade = as_float((as_int(x) - one_if<Int<V>>(inward)) & Wide::kInfinity);
    const V step = max(binade, splat<V>(two_to(format.has_zero - format.bias))) * ulp;
    const V largest = splat<V>(two_to(format.max_exponent) * (2 - ulp));
    V moved = inward ? min(fabs(x) - step, largest) : fabs(x) + step;
    moved = copysign(moved, x == 0 ? y : x);
    return x == y ? y : (x != x) | (y != y) ? x + y : moved;
  }
};

// As Python's; a zero divisor gives zero.
template <bool kRemainder>
struct IntegerDivision : Op<2, kWideIntegers, 4> {
  TC_BINARY {
    const V quotient = floor_quotient(x, y == 0 ? splat<V>(1) : y);
    return y == 0 ? V{} : kRemainder ? x - quotient * y : quotient;
  }

  template <class V>
  static TC_INLINE V floor_quotient(V x, V y) {
    using T = Scalar<V>;
    if constexpr (sizeof(T) == 4 && kIsSigned<V>) {
      // Float32 division cannot round across an integer while both sides are this small.
      if (!any(as_uint((x + (1 << 23)) | (y + (1 << 23))) >= 1u << 24)) {
        return to_int(floor(to_float(x) / to_float(y)));
      }
    }
    const auto divide = [](T a, T b) TC_LAMBDA -> T {
      if (kIsSigned<V> && b == T(-1)) return -a;
      return a / b - (a % b != 0 && (a < 0) != (b < 0));
    };
    return by_lane(divide, x, y);
  }
};

// A negative exponent gives the true power, truncated.
struct IntegerPow : Op<2, kWideIntegers, 4> {
  TC_BINARY {
    V power = (y < 0) & (x != 1) & (x != Scalar<V>(-1)) ? V{} : splat<V>(1);
    for (y = y < 0 ? y & 1 : y; any(y != 0); y >>= 1, x *= x) {
      power = (y & 1) != 0 ? power * x : power;
    }
    return power;
  }
};

}  // namespace tc::TC_ISA::ops
