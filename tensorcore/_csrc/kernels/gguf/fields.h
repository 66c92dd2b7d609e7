// Where a GGUF block keeps its numbers. Each kind of field reads them into a byte each, and writes
// them back. Whatever goes to bit 0 of a byte overwrites it, so that field must come first.
#pragma once

#include "simd/vector.h"

namespace tc::TC_ISA {
namespace {

constexpr u64 kEachByte = 0x0101010101010101;

template <int kBytes>
struct WordOf {
  typedef u64 Type __attribute__((vector_size(kBytes)));
};
// clang-format off
template <> struct WordOf<1> { using Type = u8; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<8> { using Type = u64; };
// clang-format on

// Moves kWidth bits of each of kBytes bytes, and flips those of `flip`, which is not shifted.
template <int kBytes, int kWidth>
TC_INLINE void move_bits(const u8* from, int from_bit, u8* to, int to_bit, u8 flip) {
  using Word = typename WordOf<kBytes>::Type;
  using Lane = typename WordOf<(kBytes < 8 ? kBytes : 8)>::Type;
  const Word bits = Word(load<Word>(from) >> from_bit & Lane(kEachByte * ((1 << kWidth) - 1)));
  const Word placed = Word((bits ^ Lane(kEachByte * flip)) << to_bit);
  store(to, to_bit ? Word(load<Word>(to) | placed) : placed);
}

// kCount fields of kWidth bits from byte kByte on. Each kStride bytes hold kStride fields in their
// lowest bits, then as many in the next bits, and so on. A field goes to bit kShift of its number.
// Flipping the top bit turns a number that ggml subtracts a constant from into two's complement.
template <int kByte, int kWidth, int kStride, int kCount, int kShift = 0, bool kFlipsTop = false>
struct Fields {
  static constexpr int kStep = kStride < kVectorBytes ? kStride : kVectorBytes;
  static constexpr int kPerGroup = 8 * kStride / kWidth;
  static constexpr u8 kFlip = kFlipsTop << (kWidth - 1);

  static constexpr int byte(int i) { return kByte + i / kPerGroup * kStride + i % kStride; }
  static constexpr int bit(int i) { return i % kPerGroup / kStride * kWidth; }

  static TC_INLINE void read(const u8* block, u8* numbers) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; i += kStep) {
      move_bits<kStep, kWidth>(block + byte(i), bit(i), numbers + i, kShift, kFlip);
    }
  }

  static TC_INLINE void write(const u8* numbers, u8* block) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; i += kStep) {
      move_bits<kStep, kWidth>(numbers + i, kShift, block + byte(i), bit(i), kFlip);
    }
  }
};

// kWidth bits at kBit of kCount bytes, which go to bit kShift of the numbers from kFirst on.
template <int kByte, int kBit, int kWidth, int kCount, int kFirst = 0, int kShift = 0>
struct Run {
  static TC_INLINE void read(const u8* block, u8* numbers) {
    move_bits<kCount, kWidth>(block + kByte, kBit, numbers + kFirst, kShift, 0);
  }

  static TC_INLINE void write(const u8* numbers, u8* block) {
    move_bits<kCount, kWidth>(numbers + kFirst, kShift, block + kByte, kBit, 0);
  }
};

// Bytes that a plane holds as they are.
template <int kByte, int kCount>
struct Bytes {
  static TC_INLINE void read(const u8* block, u8* numbers) {
    __builtin_memcpy(numbers, block + kByte, kCount);
  }

  static TC_INLINE void write(const u8* numbers, u8* block) {
    __builtin_memcpy(block + kByte, numbers, kCount);
  }
};

template <int kByte>
struct NegatedHalf {
  static TC_INLINE void read(const u8* block, u8* numbers) {
    store(numbers, u16(load<u16>(block + kByte) ^ 0x8000));
  }

  static TC_INLINE void write(const u8* numbers, u8* block) {
    store(block + kByte, u16(load<u16>(numbers) ^ 0x8000));
  }
};

struct SpreadBits {
  u64 of[256] = {};  // bit i of the index, in byte i

  constexpr SpreadBits() {
    for (int bits = 0; bits < 256; ++bits) {
      for (int i = 0; i < 8; ++i) of[bits] |= u64(bits >> i & 1) << 8 * i;
    }
  }
};
constexpr SpreadBits kSpread;

// A 32-bit word with bit 4 of each of 32 numbers.
template <int kByte, bool kFlips>
struct FifthBits {
  static constexpr u8 kFlip = kFlips ? 0xff : 0;

  static TC_INLINE void read(const u8* block, u8* numbers) {
    using Word = WordOf<16>::Type;
    for (int half = 0; half < 2; ++half) {
      const u8* bits = block + kByte + 2 * half;
      const Word fifth = {kSpread.of[bits[0] ^ kFlip], kSpread.of[bits[1] ^ kFlip]};
      store(numbers + 16 * half, load<Word>(numbers + 16 * half) | fifth << 4);
    }
  }

  static TC_INLINE void write(const u8* numbers, u8* block) {
    for (int i = 0; i < 4; ++i) {
      // The product gathers bit 0 of each byte into its top byte.
      const u64 bits = load<u64>(numbers + 8 * i) >> 4 & kEachByte;
      block[kByte + i] = u8(bits * 0x0102040810204080 >> 56) ^ kFlip;
    }
  }
};

}  // namespace
}  // namespace tc::TC_ISA
