// Runs of values whose width is not a whole number of bytes, to and from one container each:
// u8 below 8 bits, u16 from 9 to 15.
#pragma once

#include "simd/vector.h"

namespace tc::TC_ISA {

TC_INLINE u32 read_value(const u8* data, i64 position, int bits) {
  const u8* at = data + (position >> 3);
  const int skip = position & 7;
  u32 word = at[0];
  if (skip + bits > 8) word |= u32(at[1]) << 8;
  if (skip + bits > 16) word |= u32(at[2]) << 16;
  return word >> skip & ((1u << bits) - 1);
}

// Up to 56 bits. Another thread may be writing the rest of the first and last bytes.
TC_INLINE void write_bits(u8* data, i64 position, int count, u64 value) {
  u8* at = data + (position >> 3);
  value <<= position & 7;
  for (u64 mask = ((u64(1) << count) - 1) << (position & 7); mask; mask >>= 8, value >>= 8, ++at) {
    if (u8(mask) == 0xff) {
      *at = u8(value);
      continue;
    }
    // No one else changes these bits, so flipping the ones that differ needs no retry loop.
    const u8 flips = (__atomic_load_n(at, __ATOMIC_RELAXED) ^ value) & mask;
    if (flips) __atomic_fetch_xor(at, flips, __ATOMIC_RELAXED);
  }
}

// Moves the values of each 64-bit lane between its low bits and its containers, by halving.
template <class Code>
class Spreader {
  static constexpr int kLevels = sizeof(Code) == 1 ? 3 : 2;

 public:
  TC_INLINE explicit Spreader(int bits) {
    constexpr u64 kFieldStarts[] = {1, 0x0000000100000001, 0x0001000100010001};
    for (int level = 0; level < kLevels; ++level) {
      const int kept = bits << (kLevels - 1 - level);
      low_[level] = ((u64(1) << kept) - 1) * kFieldStarts[level];
      shift_[level] = (32 >> level) - kept;
    }
  }

  TC_INLINE u64v spread(u64v x) const {
    for (int level = 0; level < kLevels; ++level) {
      x = (x & low_[level]) | (x << shift_[level] & low_[level] << (32 >> level));
    }
    return x;
  }

  TC_INLINE u64v squeeze(u64v x) const {
    for (int level = kLevels - 1; level >= 0; --level) {
      x = (x & low_[level]) | (x & ~low_[level]) >> shift_[level];
    }
    return x;
  }

 private:
  u64 low_[kLevels];
  int shift_[kLevels];
};

// One vector of containers. Its packed form fills whole bytes, and is moved 8 bytes at a time, so
// up to `kSlack` bytes after it are touched too.
template <class Code>
class PackedVector {
  static constexpr int kWords = kLanesOf<u64v>;

 public:
  static constexpr int kCount = kVectorBytes / sizeof(Code);
  static constexpr int kSlack = 8;

  TC_INLINE explicit PackedVector(int bits) : spreader_(bits), bits_(bits) {}

  TC_INLINE int bytes() const { return kCount / 8 * bits_; }

  TC_INLINE u64v unpack(const u8* from) const {
    const int word_bits = 8 / sizeof(Code) * bits_;
    u64v words;
    for (int word = 0; word < kWords; ++word) {
      words[word] = load<u64>(from + word * word_bits / 8) >> (word * word_bits & 7);
    }
    return spreader_.spread(words);
  }

  TC_INLINE void pack(u64v codes, u8* to) const {
    const u64v words = spreader_.squeeze(codes);
    if constexpr (sizeof(Code) == 1) {
      for (int word = 0; word < kWords; ++word) store(to + word * bits_, u64(words[word]));
    } else {
      for (int word = 0; word < kWords; word += 2, to += bits_) {
        store(to, u64(words[word] | words[word + 1] << 4 * bits_));
        store(to + 8, u64(words[word + 1] >> (64 - 4 * bits_)));
      }
    }
  }

 private:
  Spreader<Code> spreader_;
  int bits_;
};

// A vector of 4-bit codes, one per byte, from half a vector of memory.
TC_INLINE u8v unpack_nibbles(const u8* from) {
  const u16v pairs = widen_bytes(from);
  return u8v((pairs | pairs << 4) & 0x0f0f);
}

TC_INLINE u8v pack_nibbles(u8v first, u8v second) {
  const u16v a = u16v(first), b = u16v(second);
  return narrow((a | a >> 4) & 0xff, (b | b >> 4) & 0xff);
}

template <class Code>
TC_INLINE void unpack(const u8* data, i64 position, int bits, i64 n, Code* to) {
  using Vector = PackedVector<Code>;
  for (; n > 0 && (position & 7 || n < 8); --n, position += bits) {
    *to++ = Code(read_value(data, position, bits));
  }
  const u8* from = data + (position >> 3);
  if (sizeof(Code) == 1 && bits == 4) {
    for (; n >= kVectorBytes; n -= kVectorBytes, from += kVectorBytes / 2, to += kVectorBytes) {
      store(to, unpack_nibbles(from));
    }
  }
  if (n == 0) return;
  const Vector vector(bits);
  const auto unpack_vectors = [&](const u8*& source, Code*& target, i64 count) TC_LAMBDA {
    for (; count > 0; --count, source += vector.bytes(), target += Vector::kCount) {
      store(target, vector.unpack(source));
    }
  };
  const i64 whole = max<i64>(n - (8 * Vector::kSlack + bits - 1) / bits, 0) / Vector::kCount;
  unpack_vectors(from, to, whole);
  n -= whole * Vector::kCount;

  // The end goes through a copy, because the bytes after it may not exist.
  u8 packed[2 * kVectorBytes + 4 * Vector::kSlack] = {};
  Code codes[2 * Vector::kCount + 8 * Vector::kSlack];
  __builtin_memcpy(packed, from, (n * bits + 7) / 8);
  const u8* source = packed;
  Code* target = codes;
  unpack_vectors(source, target, (n + Vector::kCount - 1) / Vector::kCount);
  __builtin_memcpy(to, codes, n * sizeof(Code));
}

// Codes must have no bit set above their width.
template <class Code>
TC_INLINE void pack(const Code* from, i64 n, int bits, u8* data, i64 position) {
  using Vector = PackedVector<Code>;
  while (n > 0 && (position & 7 || n < 8)) {
    u64 word = 0;
    int count = 0;
    do {
      word |= u64(*from++) << count;
      count += bits;
    } while (--n > 0 && (position + count) & 7 && count + bits <= 56);
    write_bits(data, position, count, word);
    position += count;
  }
  u8* to = data + (position >> 3);
  if (sizeof(Code) == 1 && bits == 4) {
    for (; n >= 2 * kVectorBytes; n -= 2 * kVectorBytes, from += 2 * kVectorBytes) {
      store(to, pack_nibbles(load<u8v>(from), load<u8v>(from + kVectorBytes)));
      to += kVectorBytes;
    }
  }
  if (n == 0) return;
  const Vector vector(bits);
  const auto pack_vectors = [&](const Code*& source, u8*& target, i64 count) TC_LAMBDA {
    for (; count > 0; --count, source += Vector::kCount, target += vector.bytes()) {
      vector.pack(load<u64v>(source), target);
    }
  };
  const i64 whole = max<i64>(n - (8 * Vector::kSlack + bits - 1) / bits, 0) / Vector::kCount;
  pack_vectors(from, to, whole);
  n -= whole * Vector::kCount;

  // The end goes through a copy, because the bytes after it are not ours.
  Code codes[2 * Vector::kCount + 8 * Vector::kSlack] = {};
  u8 packed[2 * kVectorBytes + 4 * Vector::kSlack];
  __builtin_memcpy(codes, from, n * sizeof(Code));
  const Code* source = codes;
  u8* target = packed;
  pack_vectors(source, target, (n + Vector::kCount - 1) / Vector::kCount);
  const i64 bytes = n * bits / 8;
  __builtin_memcpy(to, packed, bytes);
  if (const int rest = n * bits & 7) write_bits(to, bytes * 8, rest, packed[bytes]);
}

}  // namespace tc::TC_ISA
