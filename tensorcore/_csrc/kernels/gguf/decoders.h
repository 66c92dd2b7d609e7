// The GGUF types that no scheme holds bit for bit, in blocks of 256 values.
//
// An IQ type stores the index of a vector in a grid, and signs. Here each value gets a code: its
// index among the grid's magnitudes, under its sign bit. A block's scale is an odd integer.
#pragma once

#include "kernels/gguf/fields.h"

namespace tc::TC_ISA {
namespace {

struct Decoded {
  u8* codes;
  u8* scales;
  const u8* grid;

  // Group i is values 8i to 8i + 7.
  TC_INLINE void set_vector(int i, int index, u8 signs) const {
    store(codes + 8 * i, load<u64>(grid + 8 * index) | kSpread.of[signs] << 2);
  }

  TC_INLINE void set_two_vectors(int i, int first, int second, u8 signs) const {
    const u64 both = load<u32>(grid + 4 * first) | u64(load<u32>(grid + 4 * second)) << 32;
    store(codes + 8 * i, both | kSpread.of[signs] << 3);
  }

  TC_INLINE void set_scale(int i, u32 stored) const { scales[i] = u8(2 * stored + 1); }
};

// Seven signs are stored. The eighth makes the number of negative values even.
TC_INLINE u8 with_eighth_sign(u32 signs) {
  return u8((signs & 127) | __builtin_parity(signs & 127) << 7);
}

TC_INLINE u32 nibble(const u8* bytes, int i) { return bytes[i / 2] >> 4 * (i % 2) & 15; }

// Each of these returns the bits of the block's float16 super-scale.

TC_INLINE u16 decode_iq2_xxs(const u8* block, const Decoded& to) {
  for (int part = 0; part < 8; ++part) {
    const u8* indices = block + 2 + 8 * part;
    const u32 word = load<u32>(indices + 4);
    for (int i = 0; i < 4; ++i) {
      to.set_vector(4 * part + i, indices[i], with_eighth_sign(word >> 7 * i));
    }
    to.set_scale(part, word >> 28);
  }
  return load<u16>(block);
}

TC_INLINE u16 decode_iq2_xs(const u8* block, const Decoded& to) {
  for (int i = 0; i < 32; ++i) {
    const u16 word = load<u16>(block + 2 + 2 * i);
    to.set_vector(i, word & 511, with_eighth_sign(word >> 9));
  }
  for (int i = 0; i < 16; ++i) to.set_scale(i, nibble(block + 66, i));
  return load<u16>(block);
}

TC_INLINE u16 decode_iq2_s(const u8* block, const Decoded& to) {
  for (int i = 0; i < 32; ++i) {
    const int high = block[66 + i / 4] >> 2 * (i % 4) & 3;
    to.set_vector(i, block[2 + i] | high << 8, block[34 + i]);
  }
  for (int i = 0; i < 16; ++i) to.set_scale(i, nibble(block + 74, i));
  return load<u16>(block);
}

TC_INLINE u16 decode_iq3_xxs(const u8* block, const Decoded& to) {
  for (int part = 0; part < 8; ++part) {
    const u8* indices = block + 2 + 8 * part;
    const u32 word = load<u32>(block + 66 + 4 * part);
    for (int i = 0; i < 4; ++i) {
      to.set_two_vectors(4 * part + i, indices[2 * i], indices[2 * i + 1],
                         with_eighth_sign(word >> 7 * i));
    }
    to.set_scale(part, word >> 28);
  }
  return load<u16>(block);
}

TC_INLINE u16 decode_iq3_s(const u8* block, const Decoded& to) {
  for (int i = 0; i < 32; ++i) {
    const int high = block[66 + i / 4] >> 2 * (i % 4);
    to.set_two_vectors(i, block[2 + 2 * i] | (high & 1) << 8, block[3 + 2 * i] | (high & 2) << 7,
                       block[74 + i]);
  }
  for (int i = 0; i < 8; ++i) to.set_scale(i, nibble(block + 106, i));
  return load<u16>(block);
}

// In the IQ1 types, the sign is that of the 1/8 which is added to a ternary value.
TC_INLINE u16 decode_iq1_s(const u8* block, const Decoded& to) {
  for (int part = 0; part < 8; ++part) {
    const u16 word = load<u16>(block + 34 + 2 * part);
    for (int i = 0; i < 4; ++i) {
      const int index = block[2 + 4 * part + i] | (word >> 3 * i & 7) << 8;
      to.set_vector(4 * part + i, index, u8(-(word >> 15)));
    }
    to.set_scale(part, word >> 12 & 7);
  }
  return load<u16>(block);
}

TC_INLINE u16 decode_iq1_m(const u8* block, const Decoded& to) {
  for (int i = 0; i < 32; ++i) {
    const u32 high = nibble(block + 32, i);
    to.set_vector(i, block[i] | (high & 7) << 8, u8(-(high >> 3)));
  }
  u16 super_scale = 0;
  for (int part = 0; part < 4; ++part) {
    const u16 word = load<u16>(block + 48 + 2 * part);
    for (int i = 0; i < 4; ++i) to.set_scale(4 * part + i, word >> 3 * i & 7);
    super_scale |= word >> 12 << 4 * part;
  }
  return super_scale;
}

// kCount bytes, each a fraction of 256 whose first kDigits digits in base 3 are codes.
template <int kByte, int kCount, int kDigits, int kFirst>
struct TernaryDigits {
  static TC_INLINE void read(const u8* block, u8* numbers) {
    typedef u8 Sixteen __attribute__((vector_size(16)));
    for (int at = 0; at < kCount; at += 16) {
      constexpr int kBytes = kCount < 16 ? kCount : 16;
      Sixteen fractions = {};
      __builtin_memcpy(&fractions, block + kByte + at, kBytes);
      for (int digit = 0; digit < kDigits; ++digit, fractions += fractions + fractions) {
        const auto digits = -((fractions > 85) + (fractions > 170));
        __builtin_memcpy(numbers + kFirst + digit * kCount + at, &digits, kBytes);
      }
    }
  }
};

}  // namespace
}  // namespace tc::TC_ISA
