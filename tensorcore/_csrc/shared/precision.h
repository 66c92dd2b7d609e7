// Operand rounding: what a `precision` does to the float32 operands of a matmul.
#pragma once

#include "shared/float_codec.h"

namespace tc::TC_ISA {

// To ten fraction bits, ties away from zero, as NVIDIA's cvt.rna does.
template <class F>
TC_INLINE F round_to_tf32(F x) {
  return x != x ? x : as_float((as_uint(x) + 0x1000) & ~0x1fffu);
}

template <class F>
TC_INLINE F round_to_bfloat16(F x) {
  return decode_bfloat16(encode_bfloat16(x));
}

template <class F>
TC_INLINE auto has_finite_value(F x) {
  return as_int(fabs(x)) < Ieee<F>::kInfinity;
}

// tf32x3 splits a value into a big and a small part. A finite value has a finite big part.
template <class F>
TC_INLINE F big_part(F x) {
  const F rounded = round_to_tf32(x);
  return has_finite_value(rounded) ? rounded : x != x ? x : as_float(as_uint(x) & ~0x1fffu);
}

template <class F>
TC_INLINE F small_part(F x) {
  // Rounding up the rest of the very largest values would make the parts add up to infinity.
  const F rest = x - big_part(x);
  const F small =
      has_finite_value(round_to_tf32(x)) ? round_to_tf32(rest) : as_float(as_uint(rest) & ~0x1fffu);
  return has_finite_value(x) ? small : F{};
}

}  // namespace tc::TC_ISA
