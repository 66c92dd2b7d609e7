// The twin of the GPU's inline PTX, in the host's own arithmetic.
#pragma once

#include "shared/lanes.h"

namespace tc::cuda {

// Rounds to nearest even in a format with this many fraction bits and this least normal exponent.
TC_COMMON double round_to_precision(double x, int fraction_bits, int least_exponent) {
  if (!__builtin_isfinite(x) || x == 0) return x;
  const int last_place = max(__builtin_ilogb(x), least_exponent) - fraction_bits;
  return __builtin_ldexp(__builtin_rint(__builtin_ldexp(x, -last_place)), last_place);
}

TC_INLINE i32 wrapped(i32 x) { return x; }
TC_INLINE i64 wrapped(i64 x) { return x; }

TC_COMMON float from_float16(u16 code) {
  return (code & 0x7fff) > 0x7c00 ? as_float(0x7fffffff) : float(bit_cast<_Float16>(code));
}

constexpr bool kConvertsE4m3 = true;

TC_COMMON float from_e4m3fn(u8 code) {
  if ((code & 0x7f) == 0x7f) return as_float(0x7fffffff);
  return from_float16(u16((code & 0x80) << 8 | (code & 0x7f) << 7)) * 256;
}

TC_COMMON u16 narrow_to_float16(double x) {
  return x != x ? 0x7fff : bit_cast<u16>(_Float16(round_to_precision(x, 10, -14)));
}

TC_COMMON u16 narrow_to_bfloat16(double x) {
  return x != x ? 0x7fff : as_uint(float(round_to_precision(x, 7, -126))) >> 16;
}

TC_COMMON u16 to_float16(float x) { return narrow_to_float16(x); }
TC_COMMON u16 to_bfloat16(float x) { return narrow_to_bfloat16(x); }

TC_INLINE float least_or_nan(float a, float b) {
  if (a != a || b != b) return as_float(0x7fffffff);
  return a < b || (a == b && as_int(a) < 0) ? a : b;
}

// The product is exact, and the sum is rounded to odd, so that narrowing it rounds once.
TC_COMMON double fma_to_odd(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  if (!__builtin_isfinite(sum) || error == 0 || as_int(sum) & 1) return sum;
  return __builtin_nextafter(sum, error * __builtin_inf());
}

TC_COMMON u32 fma_float16x2(u32 a, u32 b, u32 c) {
  u32 sums = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const double sum = fma_to_odd(from_float16(u16(a >> shift)), from_float16(u16(b >> shift)),
                                  from_float16(u16(c >> shift)));
    sums |= u32(narrow_to_float16(sum)) << shift;
  }
  return sums;
}

TC_COMMON u32 fma_bfloat16x2(u32 a, u32 b, u32 c) {
  u32 sums = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const double sum = fma_to_odd(as_float(a >> shift << 16), as_float(b >> shift << 16),
                                  as_float(c >> shift << 16));
    sums |= u32(narrow_to_bfloat16(sum)) << shift;
  }
  return sums;
}

// Only a template, so that kernels with no use for it do not compile it.
template <class Float>
__attribute__((no_sanitize_thread, optimize("O2"))) void multiply_tf32(Float (&sums)[4],
                                                                       const Float (&a)[4],
                                                                       const Float (&b)[2]) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const Float* pairs[3] = {a, a + 2, b};
  Float rows[2][8], columns[2][8];
  for (int turn = 0; turn < 3; ++turn) {
    u64 pair;
    __builtin_memcpy(&pair, pairs[turn], sizeof pair);
    const u64* lanes = host::exchange(0xffffffff, pair & 0xffffe000ffffe000);
    for (int n = 0; n < 8; ++n) {
      const int i = n / 4, k = n % 4;
      if (turn < 2) {
        rows[i][4 * turn + k] = __builtin_bit_cast(Float, u32(lanes[4 * g + k] >> 32 * i));
      } else {
        columns[i][k] = __builtin_bit_cast(Float, u32(lanes[4 * (2 * t + i) + k]));
        columns[i][k + 4] = __builtin_bit_cast(Float, u32(lanes[4 * (2 * t + i) + k] >> 32));
      }
    }
  }
  for (int v = 0; v < 4; ++v) {
    double sum = sums[v];
    for (int k = 0; k < 8; ++k) sum += double(rows[v / 2][k]) * columns[v % 2][k];
    const Float nearest = Float(sum);
    const bool is_above =
        __builtin_isfinite(nearest) && __builtin_fabs(nearest) > __builtin_fabs(sum);
    sums[v] = __builtin_bit_cast(Float, __builtin_bit_cast(u32, nearest) - is_above);
  }
}

}  // namespace tc::cuda
