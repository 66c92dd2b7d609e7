// The transcendental functions. `exact` is each one's float64 form, from the C library.
#pragma once

#include "shared/math.h"
#include "shared/operators.h"

namespace tc::TC_ISA::ops {

#define TC_EXACT(...) static double exact(__VA_ARGS__)

// Lanes that the vector form cannot take are rare, and go to the float64 form one by one.
template <class Op, class Mask, class V, class... Others>
TC_INLINE V patched(V result, Mask hard, V x, Others... others) {
  if (__builtin_expect(!any(hard), 1)) return result;
  return hard ? by_lane([](auto... lanes) { return Op::exact(lanes...); }, x, others...) : result;
}

struct Exp : Function<1> {
  TC_UNARY { return exp(x); }
  TC_EXACT(double x) { return __builtin_exp(x); }
};

struct Expm1 : Function<1> {
  TC_UNARY { return expm1(x); }
  TC_EXACT(double x) { return __builtin_expm1(x); }
};

struct Log : Function<1> {
  TC_UNARY { return log(x); }
  TC_EXACT(double x) { return __builtin_log(x); }
};

struct Log1p : Function<1> {
  TC_UNARY { return log1p(x); }
  TC_EXACT(double x) { return __builtin_log1p(x); }
};

struct Log2 : Function<1> {
  TC_UNARY { return log2(x); }
  TC_EXACT(double x) { return __builtin_log2(x); }
};

// Computed in float64, so that powers of ten give whole numbers.
struct Log10 : Function<1, true> {
  TC_UNARY { return wide_log2(x) * 0.3010299956639812; }
  TC_EXACT(double x) { return __builtin_log10(x); }
};

struct Logaddexp : Function<2> {
  TC_BINARY { return Maximum()(x, y) + log1p(exp(x == y ? V{} : -fabs(x - y))); }
  TC_EXACT(double x, double y) {
    return Maximum()(x, y) + __builtin_log1p(__builtin_exp(x == y ? 0 : -fabs(x - y)));
  }
};

template <class Self>
struct Circular : Function<1> {
  TC_UNARY {
    V sine, cosine;
    sincos(x, sine, cosine);
    return patched<Self>(Self::from(sine, cosine), fabs(x) > kSinCosLimit, x);
  }
};

// clang-format off
struct Sin : Circular<Sin> {
  template <class V> static TC_INLINE V from(V sine, V) { return sine; }
  TC_EXACT(double x) { return __builtin_sin(x); }
};

struct Cos : Circular<Cos> {
  template <class V> static TC_INLINE V from(V, V cosine) { return cosine; }
  TC_EXACT(double x) { return __builtin_cos(x); }
};

struct Tan : Circular<Tan> {
  template <class V> static TC_INLINE V from(V sine, V cosine) { return sine / cosine; }
  TC_EXACT(double x) { return __builtin_tan(x); }
};
// clang-format on

struct Asin : Function<1> {
  TC_UNARY { return atan2(x, sqrt((1 - x) * (1 + x))); }
  TC_EXACT(double x) { return __builtin_asin(x); }
};

struct Acos : Function<1> {
  TC_UNARY { return atan2(sqrt((1 - x) * (1 + x)), x); }
  TC_EXACT(double x) { return __builtin_acos(x); }
};

struct Atan : Function<1> {
  TC_UNARY { return atan2(x, splat<V>(1)); }
  TC_EXACT(double x) { return __builtin_atan(x); }
};

struct Atan2 : Function<2> {
  TC_BINARY { return atan2(x, y); }
  TC_EXACT(double x, double y) { return __builtin_atan2(x, y); }
};

struct Sinh : Function<1> {
  TC_UNARY {
    const V z = x * x, half = exp(fabs(x), -1);
    const V p = polynomial(z, 0.16666667f, 0.008333311f, 0.00019842635f, 2.783925e-06f);
    return fabs(x) < 1 ? fma(p, z * x, x) : copysign(half - 0.25f / half, x);
  }
  TC_EXACT(double x) { return __builtin_sinh(x); }
};

struct Cosh : Function<1> {
  TC_UNARY {
    const V half = exp(fabs(x), -1);
    return half + 0.25f / half;
  }
  TC_EXACT(double x) { return __builtin_cosh(x); }
};

struct Tanh : Function<1> {
  TC_UNARY { return tanh(x); }
  TC_EXACT(double x) { return __builtin_tanh(x); }
};

// Past this the inverse hyperbolic sine and cosine are ln 2x, and squaring could overflow.
constexpr float kHyperbolicLimit = 0x1p26f;

struct Asinh : Function<1> {
  TC_UNARY {
    const V a = fabs(x);
    const auto large = a > kHyperbolicLimit;
    const V logarithm = log1p(large ? a : a + a * a / (1 + sqrt(fma(a, a, splat<V>(1)))));
    return copysign(large ? logarithm + 0.69314718f : logarithm, x);
  }
  TC_EXACT(double x) { return __builtin_asinh(x); }
};

struct Acosh : Function<1> {
  TC_UNARY {
    const V t = x - 1;
    const auto large = x > kHyperbolicLimit;
    const V logarithm = log1p(large ? x : t + sqrt(fma(t, t, t + t)));
    return large ? logarithm + 0.69314718f : x < 1 ? splat<V>(kNaN) : logarithm;
  }
  TC_EXACT(double x) { return __builtin_acosh(x); }
};

struct Atanh : Function<1> {
  TC_UNARY {
    const V a = fabs(x), half = 0.5f * log1p((a + a) / (1 - a));
    return copysign(a > 1 ? splat<V>(kNaN) : half, x);
  }
  TC_EXACT(double x) { return __builtin_atanh(x); }
};

struct Sigmoid : Function<1> {
  TC_UNARY { return sigmoid(x); }
  TC_EXACT(double x) {
    const double small = __builtin_exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
  }
};

struct Silu : Function<1> {
  TC_UNARY {
    const V usual = x / (1 + exp(-x));
    const auto far = x < -85;
    if (__builtin_expect(!any(far), 1)) return usual;
    // Here e^-x overflows, and e^x is subnormal while x e^x is not.
    const V near = clamp(x, -120, 0);
    Int<V> exponent;
    const V fraction = reduced_expm1(near, exponent);
    return far ? scale(fma(near, fraction, near), exponent) : usual;
  }
  TC_EXACT(double x) {
    const double half = __builtin_exp(-0.5 * fabs(x));
    return (x < 0 ? max(-800.0, x) * half * half : x) / (1 + half * half);
  }
};

struct Rsqrt : Op<1, kFloats, 2> {
  TC_UNARY { return 1 / sqrt(x); }
};

struct Erf : Function<1> {
  TC_UNARY { return erf(x); }
  TC_EXACT(double x) { return __builtin_erf(x); }
};

struct Gelu : Function<1> {
  TC_UNARY { return gelu(x); }
  TC_EXACT(double x) { return 0.5 * max(-40.0, x) * __builtin_erfc(x * -0.7071067811865476); }
};

struct Hypot : Function<2, true> {
  TC_BINARY { return (fabs(x) == kInf) | (fabs(y) == kInf) ? splat<V>(kInf) : sqrt(x * x + y * y); }
  TC_EXACT(double x, double y) { return __builtin_hypot(x, y); }
};

struct Pow : Function<2, true> {
  TC_BINARY {
    if (!any(y != 2)) return x * x;
    const V a = fabs(x);
    const auto whole = rint(y) == y;
    const auto odd = whole & (rint(y * 0.5) * 2 != y);
    V power = wide_exp2(y * wide_log2(a));
    power = odd ? copysign(power, x) : power;
    power = (x < 0) & (a < kInf) & !whole ? splat<V>(kNaN) : power;
    return (y == 0) | (x == 1) | ((a == 1) & (fabs(y) == kInf)) ? splat<V>(1) : power;
  }
  TC_EXACT(double x, double y) { return y == 2 ? x * x : __builtin_pow(x, y); }
};

// The floor of the exact quotient, so it agrees with `remainder`. Infinities divide as usual.
struct FloorDivide : Function<2, true> {
  TC_BINARY { return floor(x / y); }
  TC_EXACT(double x, double y) {
    const double quotient = floor(x / y), rest = __builtin_fma(-quotient, y, x);
    return quotient - (fabs(quotient) < 0x1p53 && (y > 0 ? rest < 0 : rest > 0));
  }
};

struct Remainder : Function<2, true> {
  TC_BINARY {
    // A quotient this short has an exact product with a float32.
    const V quotient = floor(x / y);
    const auto easy = (fabs(quotient) < 0x1p28) & (fabs(y) < kInf);
    return patched<Remainder>(copysign(x - quotient * y, y), !easy, x, y);
  }
  TC_EXACT(double x, double y) {
    const double rest = __builtin_fmod(x, y);
    return copysign(rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest, y);
  }
};

}  // namespace tc::TC_ISA::ops
