// Unsigned keys, as wide as a code's container, that are ordered as the values are.
// V is the unsigned type Code, or a vector of it.
#pragma once

#include "shared/key_layout.h"
#include "shared/lanes.h"

namespace tc::TC_ISA {

template <class Code, class V>
TC_INLINE V key_for_code(V code, const KeyLayout& layout) {
  const Code sign = layout.sign, flip = layout.flip, zero = layout.zero_key, nan = layout.nan_key;
  if (!layout.is_float) return code ^ sign ^ flip;
  const Code largest = layout.largest, lone_sign = layout.sign_is_nan ? nan : zero;
  const V magnitude = code & Code(~sign);
  V key = code == magnitude ? zero + magnitude : zero - magnitude;
  key = code == sign ? lone_sign : key;
  return (magnitude > largest ? nan : key) ^ flip;
}

// Gives +0 for the zeros, and any code for the NaNs.
template <class Code, class V>
TC_INLINE V code_for_key(V key, const KeyLayout& layout) {
  const Code sign = layout.sign, zero = layout.zero_key;
  key ^= Code(layout.flip);
  if (!layout.is_float) return key ^ sign;
  return key < zero ? (zero - key) | sign : key - zero;
}

}  // namespace tc::TC_ISA
