// The only inline PTX. Each function has a host version in tests/cuda/host/ptx.h.
#pragma once

#include "shared/lanes.h"

namespace tc::cuda {

// NVRTC has no -fwrapv. This hides how an integer was made, or the optimiser would assume that the
// arithmetic did not overflow, and widen a product or drop its sign.
TC_INLINE i32 wrapped(i32 x) {
  asm("" : "+r"(x));
  return x;
}

TC_INLINE i64 wrapped(i64 x) {
  asm("" : "+l"(x));
  return x;
}

// A NaN loses its sign.
TC_INLINE float from_float16(u16 code) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(code));
  return x;
}

constexpr bool kConvertsE4m3 = __CUDA_ARCH__ >= 890;

// Only if kConvertsE4m3.
TC_INLINE float from_e4m3fn(u8 code) {
  u32 halves = 0;
  if constexpr (kConvertsE4m3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(code)));
  return from_float16(u16(halves));
}

// These round to nearest even, keep subnormals, and overflow to infinity.
TC_INLINE u16 to_float16(float x) {
  u16 code;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(x));
  return code;
}

TC_INLINE u16 to_bfloat16(float x) {
  u16 code;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(x));
  return code;
}

// NaN if either is; and -0 is below +0.
TC_INLINE float least_or_nan(float a, float b) {
  float least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
}

// a * b + c in each half of the words.
TC_INLINE u32 fma_float16x2(u32 a, u32 b, u32 c) {
  u32 sum;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

TC_INLINE u32 fma_bfloat16x2(u32 a, u32 b, u32 c) {
  u32 sum;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

// A warp adds a 16 x 8 matrix times an 8 x 8 one to 16 x 8 sums. Lane 4g + t holds
//   a: [g][t], [g + 8][t], [g][t + 4], [g + 8][t + 4]
//   b: [t][g], [t + 4][g]
//   sums: [g][2t], [g][2t + 1], [g + 8][2t], [g + 8][2t + 1]
// The operands' low 13 bits are ignored, and the sums are truncated.
TC_INLINE void multiply_tf32(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(as_uint(a[0])), "r"(as_uint(a[1])), "r"(as_uint(a[2])), "r"(as_uint(a[3])),
        "r"(as_uint(b[0])), "r"(as_uint(b[1])));
}

}  // namespace tc::cuda
