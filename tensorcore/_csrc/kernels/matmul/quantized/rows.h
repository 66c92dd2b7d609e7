// Brings the rows operand to int8 codes and float32 scales, and the steps that all forms take
// next.
#pragma once

#include "kernels/matmul/quantized/readers.h"

namespace tc::TC_ISA {

extern const ProductForm gemv_form, super_block_form, gemm_form;
bool suits_super_block_form(const QuantizedMatrix& weights);

// Pads the codes with zeros, and shuffles each 16 by `order`, as the weights' reader does. Gives
// the scales the product's factor, and pads them with zeros.
void match_weights(const QuantizedProduct& product, u8v order, i8* codes, float* scales);

// The sum of each lane's four codes.
TC_INLINE i32v add_codes(i8v codes) {
  if constexpr (kHasByteDot) return dot_int8x4(splat<u8v>(1), codes, i32v{});
  return multiply_pairs(multiply_byte_pairs(splat<u8v>(1), codes), splat<i16v>(1));
}

// The weights' bytes exceed their integers by a constant, so a dot product starts from this.
TC_INLINE i32v dot_start(const QuantizedMatrix& weights, i32v code_sums) {
  return code_sums * (weights.lowest - kLeastLhsByte);
}

// Adds neighbours in place, 2^shift at a time. A vector of zeros follows the sums. The values need
// room for two vectors more.
template <class V>
TC_INLINE void add_neighbours(Scalar<V>* values, i64 n, int shift) {
  for (;; --shift, n = (n + 1) / 2) {
    store(values + n, V{}), store(values + n + kLanes, V{});
    if (shift <= 0 || n == 1) return;
    for (i64 i = 0; i < n; i += 2 * kLanes) {
      store(values + i / 2, fold_pairs(load<V>(values + i), load<V>(values + i + kLanes),
                                       [](V a, V b) TC_LAMBDA { return a + b; }));
    }
  }
}

}  // namespace tc::TC_ISA
