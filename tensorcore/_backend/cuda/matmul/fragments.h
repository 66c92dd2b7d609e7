// A thread's fragment of a GEMV's weights: 32 codes, which fill whole words at any width.
#pragma once

#include "matmul/operands.h"

namespace tc::cuda {

constexpr int kFragment = 32;

struct Fragment {
  u32 words[16];
};

// In loads of 16, 8 or 4 bytes, to which the fragment is aligned. If `load_bytes` is 0 it may start
// at any bit, and the word after it is read too.
TC_INLINE Fragment load_fragment(const u8* data, i64 bit, int bits, int load_bytes) {
  const u8* at = data + (bit >> 3);
  const int past_word = load_bytes ? 0 : int(reinterpret_cast<u64>(at) & 3);
  const u32* words = reinterpret_cast<const u32*>(at - past_word);
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < bits; i += max(load_bytes / 4, 1)) {
    if (load_bytes == 16) {
      const Quad quad = *reinterpret_cast<const Quad*>(words + i);
#pragma unroll
      for (int w = 0; w < 4; ++w) fragment.words[i + w] = quad.words[w];
    } else if (load_bytes == 8) {
      const Pair pair = *reinterpret_cast<const Pair*>(words + i);
      fragment.words[i] = pair.words[0], fragment.words[i + 1] = pair.words[1];
    } else if (load_bytes == 4) {
      fragment.words[i] = words[i];
    } else {
      fragment.words[i] = __funnelshift_r(words[i], words[i + 1], 8 * past_word + int(bit & 7));
    }
  }
  return fragment;
}

// Whether `load_fragment` stays inside a row that has this many codes left.
TC_INLINE bool has_whole_fragment(i64 remaining, int bits, int load_bytes) {
  return remaining * bits >= kFragment * bits + (load_bytes ? 0 : 32);
}

// The end of a row, a byte at a time. Codes after the first `count` are zero.
TC_INLINE Fragment load_last_fragment(const u8* data, i64 bit, int bits, int count) {
  const u8* at = data + (bit >> 3);
  const int shift = int(bit & 7);
  Fragment fragment;
#pragma unroll
  for (int i = 0; i < bits; ++i) {
    const int wanted = min(count * bits - 32 * i, 32);
    u64 bytes = 0;
#pragma unroll 1
    for (int b = 0; wanted > 0 && 8 * b < shift + wanted; ++b) bytes |= u64(at[4 * i + b]) << 8 * b;
    fragment.words[i] = wanted > 0 ? u32(bytes >> shift & low_bits(wanted)) : 0;
  }
  return fragment;
}

// A small float, with its sign moved to the top of a float32 and its other bits to the bottom of
// the exponent, is off only by the two biases, subnormals included.
TC_INLINE float spread_small_float(u32 top, const Format& format) {
  const int unused = 23 - format.mantissa_bits;
  const u32 magnitude = u32(low_bits(format.bits - 1)) << unused;
  u32 bits = u32(i32(top) >> (8 - format.exponent_bits)) & (0x80000000 | magnitude);
  const float beyond = as_float(u32(format.max_code + 1) << unused);
  if (format.specials == kIeee && fabs(as_float(bits)) >= beyond) bits |= 0x7f800000;
  if (format.specials == kFn && fabs(as_float(bits)) >= beyond) bits = 0x7fc00000;
  if (format.specials == kFnuz && bits == 0x80000000) bits = 0x7fc00000;
  return as_float(bits) * as_float(u32(254 - format.bias) << 23);
}

// An integer becomes the low bits of a float's fraction where it lies, with no shift or conversion.
TC_INLINE float spread_integer(u32 word, int shift, const Format& format) {
  const u32 sign = format.is_signed ? 1u << (format.bits - 1) : 0;
  const u32 magic = u32(150 - shift) << 23 | sign << shift;
  return as_float((word & u32(low_bits(format.bits)) << shift) ^ magic) - as_float(magic);
}

// What code `j` stands for. `j` must be known when compiling.
template <class T>
TC_INLINE T fragment_value(const Fragment& fragment, int j, const Matrix<T>& matrix) {
  const Format& format = matrix.encoding.codes;
  const int bits = format.bits;
  int shift = j * bits % 32;
  u32 word = fragment.words[j * bits / 32];
  if (shift + bits > 32) {
    word = __funnelshift_r(word, fragment.words[j * bits / 32 + 1], shift);
    shift = 0;
  }
  if constexpr (kIsFloat<T>) {
    if (matrix.encoding.has_codebook) return matrix.element(word >> shift & u32(low_bits(bits)));
    if (format.kind == kInteger) {
      return shift + bits > 23 ? spread_integer(word >> 16, shift - 16, format)
                               : spread_integer(word, shift, format);
    }
    const bool is_small = format.kind == kFloat && bits < 16 && format.exponent_bits < 8;
    if (is_small && format.is_signed && format.has_zero && format.bias >= 0 && format.bias <= 127) {
      return spread_small_float(word << (32 - shift - bits), format);
    }
  }
  return decode<T>(word >> shift & u32(low_bits(bits)), format);
}

}  // namespace tc::cuda
