// The multiply-add of each compute type.
#pragma once

#include "kernels/matmul/compute_type.h"
#include "simd/products.h"

#define TC_UNROLL _Pragma("GCC unroll 16")

namespace tc::TC_ISA {

template <class V>
struct FloatArithmetic {
  using Vector = V;
  static TC_INLINE V multiply_add(V a, V b, V sum) { return fma(a, b, sum); }
};

template <class V>
struct IntegerArithmetic {
  using Vector = V;
  static TC_INLINE V multiply_add(V a, V b, V sum) { return pinned(sum + a * b); }
};

struct Int16x2Arithmetic {
  using Vector = i32v;
  static TC_INLINE i32v multiply_add(i32v a, i32v b, i32v sum) {
    // With the new sum pinned instead, GCC moves each one to another register on AVX2.
    return dot_int16x2(i16v(a), i16v(b), pinned(sum));
  }
};

// The bytes of `a` start at kLeastLhsByte. Without a byte dot instruction each lane holds two
// 16-bit sums, which must be widened before they overflow.
struct Int8x4Arithmetic {
  using Vector = i32v;
  static TC_INLINE i32v multiply_add(i32v a, i32v b, i32v sum) {
    if constexpr (kHasByteDot) return pinned(dot_int8x4(u8v(a), i8v(b), sum));
    return pinned(i32v(i16v(sum) + multiply_byte_pairs(u8v(a), i8v(b))));
  }
  static TC_INLINE i32v widened(i32v sum) {
    return kHasByteDot ? sum : multiply_pairs(i16v(sum), splat<i16v>(1));
  }
};

using F32Arithmetic = FloatArithmetic<f32v>;
using F64Arithmetic = FloatArithmetic<f64v>;
using I32Arithmetic = IntegerArithmetic<i32v>;
using I64Arithmetic = IntegerArithmetic<i64v>;

}  // namespace tc::TC_ISA
