// Turns the results of comparisons into counts or bits.
#pragma once

#include "simd/products.h"

namespace tc::TC_ISA {

// Adds one in the lanes of a comparison that hold.
TC_INLINE i32v count_where(i32v holds, i32v counts) {
#if TC_VECTOR_BYTES == 64
  return holds ? counts + 1 : counts;
#else  // without mask registers that would take a blend
  return counts - holds;
#endif
}

// Bit j is set unless value j is above the limit, so NaN sets it. `values(j)` is the vector from j
// on.
template <class Values>
TC_INLINE u64 bits_not_above(Values values, f32v limit) {
  u64 bits = 0;  // of the values above it
#if TC_VECTOR_BYTES == 64
#pragma GCC unroll 4
  for (int j = 0; j < 64; j += kLanes) {
    bits |= u64(_mm512_cmp_ps_mask(values(j), limit, _CMP_GT_OQ)) << j;
  }
#elif TC_VECTOR_BYTES == 32
  for (int j = 0; j < 64; j += 4 * kLanes) {
    __m256i above[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) above[i] = __m256i(values(j + i * kLanes) > limit);
    const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(above[0], above[1]),
                                             _mm256_packs_epi32(above[2], above[3]));
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    bits |= u64(u32(_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(bytes, order)))) << j;
  }
#else
  for (int j = 0; j < 64; j += 32) {
    u32v above = {};
#pragma GCC unroll 8
    for (int i = 0; i < 32; i += kLanes) {
      above |= u32v(values(j + i) > limit) & (u32v{1, 2, 4, 8} << i);
    }
    bits |= u64(add_lanes<u32>(above)) << j;
  }
#endif
  return ~bits;
}

}  // namespace tc::TC_ISA
