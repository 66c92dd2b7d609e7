// Reducers. A state is a few 64-bit slots: `lift` makes one from a value, `merge` joins two, and
// `finish` gives the result. D is double or a vector of them, and holds integers as their bits.
#pragma once

#include "shared/lanes.h"
#include "shared/reduction_settings.h"

namespace tc::TC_ISA {

template <class D, int kSlots>
struct State {
  D slot[kSlots];
  TC_INLINE D operator[](int i) const { return slot[i]; }
};

// A value's context: its result's centre (the first pass's result), and its index.
template <class D>
struct Place {
  D centre;
  Int<D> index;
};

template <class V>
TC_INLINE Scalar<Int<V>> mask_for(u64 mask) {
  return Scalar<Int<V>>(mask >> (64 - Ieee<V>::kBits));
}

template <class V>
TC_INLINE V masked(V x, const ReductionSettings& settings) {
  return bit_cast<V>((as_int(x) & mask_for<V>(settings.keep)) ^ mask_for<V>(settings.flip));
}

template <class F>
TC_INLINE auto finite_lanes(F x) {
  return fabs(x) < Scalar<F>(__builtin_inf());
}

// NaN wins, and -0 < +0. Only then do min(a, b) and min(b, a) differ, and their OR is the answer.
template <class F>
TC_INLINE F least_float(F a, F b) {
  return as_float(as_int(min(a, b)) | as_int(min(b, a)));
}

template <class D, int kSlotCount>
struct ReducerBase {
  static constexpr int kSlots = kSlotCount;
  static constexpr bool kIgnoresRepeats = false;
  using S = State<D, kSlots>;
  ReductionSettings settings;

  TC_INLINE S identity() const { return {}; }
  TC_INLINE S merge(S a, S b) const {
    for (int i = 0; i < kSlots; ++i) a.slot[i] += b[i];
    return a;
  }
  TC_INLINE D finish(S s, D) const { return s[0]; }
};

// For values within float32's range, which a double cannot overflow.
template <class D>
struct Sum : ReducerBase<D, 1> {
  using S = State<D, 1>;
  TC_INLINE S identity() const { return {splat<D>(this->settings.count ? -0.0 : 0.0)}; }
  TC_INLINE S lift(D x, Place<D>) const { return {x}; }
  TC_INLINE D finish(S s, D) const {
    return this->settings.divisor == 1 ? s[0] : s[0] / this->settings.divisor;
  }
};

template <class D>
struct MagnitudeSum : Sum<D> {
  TC_INLINE State<D, 1> lift(D x, Place<D>) const { return {fabs(x)}; }
};

// The slots are the sum, its rounding error (TwoSum), and sum * 2^-64 in case the first overflows.
template <class D>
struct CompensatedSum : ReducerBase<D, 3> {
  using S = State<D, 3>;
  TC_INLINE S identity() const { return {splat<D>(this->settings.count ? -0.0 : 0.0)}; }
  TC_INLINE S lift(D x, Place<D>) const {
    x = as_float(as_int(x) & i64(this->settings.keep));
    return {x, splat<D>(-0.0), x * 0x1p-64};
  }
  TC_INLINE S merge(S a, S b) const {
    const D total = a[0] + b[0], from_b = total - a[0];
    return {total, a[1] + (b[1] + ((a[0] - (total - from_b)) + (b[0] - from_b))), a[2] + b[2]};
  }
  TC_INLINE D finish(S s, D) const {
    const D total = s[1] == 0 ? s[0] : s[0] + s[1];
    const double divisor = this->settings.divisor;
    if (divisor == 1) return finite_lanes(total) ? total : s[2] * 0x1p64;
    return finite_lanes(total) ? total / divisor : s[2] / divisor * 0x1p64;
  }
};

template <class D>
struct IntegerSum : ReducerBase<D, 1> {
  using S = State<D, 1>;
  TC_INLINE S lift(D x, Place<D>) const { return {x}; }
  TC_INLINE S merge(S a, S b) const { return {as_float(as_uint(a[0]) + as_uint(b[0]))}; }
};

template <class D>
struct Count : IntegerSum<D> {
  using S = State<D, 1>;
  TC_INLINE S lift(D x, Place<D>) const {
    return {as_float(one_if<Int<D>>(as_int(masked(x, this->settings)) != 0))};
  }
  TC_INLINE D finish(S s, D) const {
    if (!this->settings.every) return s[0];
    return as_float(one_if<Int<D>>(as_int(s[0]) == this->settings.count));
  }
};

template <class D>
struct IntegerProduct : IntegerSum<D> {
  using S = State<D, 1>;
  TC_INLINE S identity() const { return {as_float(splat<Int<D>>(1))}; }
  TC_INLINE S merge(S a, S b) const { return {as_float(as_uint(a[0]) * as_uint(b[0]))}; }
};

// product = slot 0 * 2^(slot 1). The separate exponent prevents overflow and underflow.
template <class D>
struct Product : ReducerBase<D, 2> {
  using S = State<D, 2>;
  using I = Int<D>;
  TC_INLINE S identity() const { return {splat<D>(1)}; }
  TC_INLINE S lift(D x, Place<D>) const { return {x}; }
  TC_INLINE S merge(S a, S b) const {
    D product = a[0] * b[0];
    I exponent = as_int(a[1]) + as_int(b[1]);
    const auto tiny = fabs(product) < 0x1p-1000 && a[0] != 0 && b[0] != 0;
    if (__builtin_expect(any(tiny || fabs(product) > 0x1p1000), 0)) {
      product = significand(a[0], exponent) * significand(b[0], exponent);
    }
    return {product, as_float(exponent)};
  }
  TC_INLINE D finish(S s, D) const {
    I exponent = as_int(s[1]);
    if (!any(exponent != 0)) return s[0];
    const D x = significand(s[0], exponent);
    // The first half is exact, so a subnormal result is rounded once.
    exponent = min(max(exponent, splat<I>(-2000)), splat<I>(2000));
    const I half = exponent >> 1;
    return x * as_float((half + 1023) << 52) * as_float((exponent - half + 1023) << 52);
  }

  // Moves the exponent of x into `exponent`. Zero, infinity and NaN stay as they are.
  static TC_INLINE D significand(D x, I& exponent) {
    const auto subnormal = fabs(x) < 0x1p-1022;
    x = subnormal ? x * 0x1p64 : x;
    const I own = as_int(as_uint(fabs(x)) >> 52) - 1023;
    const I moved = (x != 0) & finite_lanes(x) ? own : I{};
    exponent += subnormal ? moved - 64 : moved;
    return as_float(as_int(x) - (moved << 52));
  }
};

template <class D>
struct Least : ReducerBase<D, 1> {
  static constexpr bool kIgnoresRepeats = true;
  using S = State<D, 1>;
  TC_INLINE S identity() const {
    const bool greatest_magnitude = this->settings.flip & ~this->settings.keep;
    return {splat<D>(greatest_magnitude ? -0.0 : __builtin_inf())};
  }
  TC_INLINE S lift(D x, Place<D>) const { return {masked(x, this->settings)}; }
  TC_INLINE S merge(S a, S b) const { return {least_float(a[0], b[0])}; }
  TC_INLINE D finish(S s, D) const {
    const D x = as_float(as_uint(s[0]) ^ this->settings.flip);
    return x != x ? splat<D>(__builtin_nan("")) : x;
  }
};

template <class D>
struct IntegerLeast : ReducerBase<D, 1> {
  static constexpr bool kIgnoresRepeats = true;
  using S = State<D, 1>;
  TC_INLINE S identity() const { return {as_float(splat<Int<D>>(INT64_MAX))}; }
  TC_INLINE S lift(D x, Place<D>) const { return {masked(x, this->settings)}; }
  TC_INLINE S merge(S a, S b) const { return {as_float(min(as_int(a[0]), as_int(b[0])))}; }
  TC_INLINE D finish(S s, D) const { return as_float(as_uint(s[0]) ^ this->settings.flip); }
};

// The least value, and its first index.
template <class D>
struct IntegerArgLeast : ReducerBase<D, 2> {
  static constexpr bool kIgnoresRepeats = true;
  using S = State<D, 2>;
  TC_INLINE S identity() const {
    const D last = as_float(splat<Int<D>>(INT64_MAX));
    return {last, last};
  }
  TC_INLINE S lift(D x, Place<D> place) const {
    return {masked(x, this->settings), as_float(place.index)};
  }
  TC_INLINE S merge(S a, S b) const {
    const auto better = (as_int(b[0]) < as_int(a[0])) |
                        ((as_int(b[0]) == as_int(a[0])) & (as_int(b[1]) < as_int(a[1])));
    return {better ? b[0] : a[0], better ? b[1] : a[1]};
  }
  TC_INLINE D finish(S s, D) const {
    const i64 step = this->settings.index_step;
    return step == 1 ? s[1] : as_float(as_int(s[1]) / step);
  }
};

// Floats as integers in the same order, with the zeros equal and NaN least.
template <class D>
struct ArgLeast : IntegerArgLeast<D> {
  TC_INLINE State<D, 2> lift(D x, Place<D> place) const {
    x = masked(x, this->settings);
    const Int<D> magnitude = as_int(fabs(x)), key = x < 0 ? -magnitude : magnitude;
    return {as_float(x != x ? splat<Int<D>>(INT64_MIN) : key), as_float(place.index)};
  }
};

// With d = x - centre, for a centre near the mean: sum((x - mean)^2) = sum(d^2) - sum(d)^2 / n.
template <class D>
TC_INLINE D finish_squares(D squares, D deviations, const ReductionSettings& settings) {
  if (settings.centred)
    squares = max(D{}, squares - deviations * (deviations / double(settings.count)));
  squares /= settings.divisor;
  return settings.root ? sqrt(squares) : squares;
}

// For values within float32's range.
template <class D>
struct Squares : ReducerBase<D, 2> {
  using S = State<D, 2>;
  TC_INLINE S lift(D x, Place<D> place) const {
    // A centre of 24 bits keeps the deviations of equal values, and their squares, exact.
    const D deviation = x - as_float(as_int(place.centre) & -(i64(1) << 29));
    return {deviation * deviation, deviation};
  }
  TC_INLINE D finish(S s, D) const { return finish_squares(s[0], s[1], this->settings); }
};

// Squares as they are, scaled up and scaled down: one of the three totals is in range.
template <class D>
struct ScaledSquares : ReducerBase<D, 5> {
  using S = State<D, 5>;
  static constexpr double kUp = 0x1p600, kDown = 0x1p-600;
  TC_INLINE S lift(D x, Place<D> place) const {
    const D plain = x - place.centre, up = plain * kUp;
    // Small deviations would only underflow, which some processors do slowly.
    const D down = fabs(plain) < 0x1p300 ? D{} : x * kDown - place.centre * kDown;
    return {plain * plain, plain, up * up, down * down, down};
  }
  TC_INLINE D finish(S s, D) const {
    const auto fits = finite_lanes(s[0]), small = s[0] < 0x1p-800;
    const D scale = fits ? (small ? splat<D>(kDown) : splat<D>(1)) : splat<D>(kUp);
    const D squares = fits ? (small ? s[2] : s[0]) : s[3];
    const D result = finish_squares(squares, fits ? s[1] / scale : s[4], this->settings) * scale;
    return this->settings.root ? result : result * scale;
  }
};

// A norm of any order. The centre is the dominant magnitude, so no term is above 1.
template <class D>
struct Powers : ReducerBase<D, 1> {
  using S = State<D, 1>;
  TC_INLINE S lift(D x, Place<D> place) const {
    const double power = this->settings.power;
    x = this->settings.centred ? fabs(x) / place.centre : fabs(x);
    if (power == 0.5) return {sqrt(x)};
    if (fabs(power) > 16 || power != int(power)) return {raised(x, power)};
    D product = x;
    for (int i = int(fabs(power)); i > 1; --i) product *= x;
    return {power < 0 ? 1 / product : product};
  }
  TC_INLINE D finish(S s, D centre) const {
    const D norm = raised(s[0], 1 / this->settings.power);
    if (!this->settings.centred) return norm;
    return (centre != 0) & finite_lanes(centre) ? norm * centre : centre;
  }
  static TC_INLINE D raised(D x, double power) {
    return by_lane([&](double lane) { return __builtin_pow(lane, power); }, x);
  }
};

// The reciprocal of softmax's denominator. The centre is the greatest value.
template <class D>
struct Exponentials : ReducerBase<D, 1> {
  using S = State<D, 1>;
  TC_INLINE S lift(D x, Place<D> place) const {
    return {by_lane([](double lane) { return __builtin_exp(lane); }, x - place.centre)};
  }
  TC_INLINE D finish(S s, D) const { return 1 / s[0]; }
};

}  // namespace tc::TC_ISA
