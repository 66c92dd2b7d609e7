// What the kernel tests share. They are compiled for one set, like a kernel, and need no Python.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstring>
#include <type_traits>
#include <vector>

#include "kernels/dispatch.h"

namespace checks {

using namespace tc;

inline long passed = 0, failed = 0;

inline void expect(bool holds, const char* what, long place, double got, double wanted) {
  if (holds) return void(++passed);
  if (++failed <= 20) std::printf("%s at %ld: %a, not %a\n", what, place, got, wanted);
}

// Zeros must have the same sign. Any NaN stands for any other.
template <class T, class U>
void expect_same(const char* what, long place, T got, U given) {
  const T wanted = T(given);
  const bool both_nan = got != got && wanted != wanted;
  expect(both_nan || !std::memcmp(&got, &wanted, sizeof got), what, place, got, wanted);
}

inline void expect_near(const char* what, long place, double got, double wanted, double error) {
  const bool same = got == wanted || (got != got && wanted != wanted);
  expect(same || std::fabs(got - wanted) <= error, what, place, got, wanted);
}

inline u64 random_bits() {
  static u64 state = 1;
  state = state * 6364136223846793005 + 1442695040888963407;
  return state ^ state >> 32;
}

inline int random_below(int limit) { return int(random_bits() % limit); }
inline double random_within(double limit) { return (random_bits() * 0x1p-63 - 1) * limit; }

// Any integer; or a float that is often special, or a tie for rounding.
template <class T>
T awkward() {
  if constexpr (std::is_integral_v<T>) {
    return T(random_bits());
  } else {
    constexpr double kSpecials[] = {0, 0.5, 1, 0x1p-140, 0x1p23, 0x1p52, 0x1p127, INFINITY, NAN};
    const int sign = random_below(2) ? 1 : -1, kind = random_below(4);
    if (kind == 0) return T(sign * kSpecials[random_below(9)]);
    if (kind == 1) return T(sign * random_below(100) / 2.0);
    return T(std::ldexp(random_within(1), random_below(60) - 30));
  }
}

// With room after them for the whole blocks that kernels touch.
template <class T, class Make>
std::vector<T> values_of(long n, Make make) {
  std::vector<T> values(n + 4 * kBlock);
  for (long i = 0; i < n; ++i) values[i] = T(make(i));
  return values;
}

template <class T>
std::vector<T> zeros(long n) {
  return values_of<T>(n, [](long) { return 0; });
}

template <class T>
u8* bytes_of(std::vector<T>& values) {
  return reinterpret_cast<u8*>(values.data());
}

// A signed float format, by the definitions and nothing else.
inline Format float_format(int exponent_bits, int mantissa_bits, Specials specials) {
  Format format = {kFloat, 1 + exponent_bits + mantissa_bits, true};
  format.exponent_bits = exponent_bits, format.mantissa_bits = mantissa_bits;
  format.bias = (1 << (exponent_bits - 1)) - 1, format.specials = specials;
  const int unused = specials == kIeee ? 1 << mantissa_bits : specials == kFn;
  format.max_code = (1 << (format.bits - 1)) - 1 - unused;
  format.max_exponent = int(format.max_code >> mantissa_bits) - format.bias;
  format.has_zero = format.fits_32 = true;
  return format;
}

inline Format integer_format(int bits) {
  Format format = {kInteger, bits, true, -(1 << (bits - 1)), (1u << (bits - 1)) - 1};
  format.fits_32 = true;
  return format;
}

inline double value_of(const Format& format, u32 code) {
  const int top = 1 << (format.bits - 1), rest = code & (top - 1);
  if (format.kind == kInteger) return rest - int(code & top);
  const int one = 1 << format.mantissa_bits, exponent = rest / one, sign = code & top ? -1 : 1;
  if (rest > format.max_code) return rest % one ? NAN : sign * INFINITY;
  const int scale = (exponent ? exponent : 1) - format.bias - format.mantissa_bits;
  return sign * std::ldexp(rest % one + (exponent ? one : 0), scale);
}

// Ties go to even. For values within the format's range.
inline double nearest(const Format& format, double x) {
  const int binade = std::max(std::ilogb(x), 1 - format.bias) - format.mantissa_bits;
  return std::ldexp(std::nearbyint(std::ldexp(x, -binade)), binade);
}

void check_simd();
void check_tiles();
void check_products();
void check_quantized();

}  // namespace checks
