// Runs of values whose width is not a whole number of bytes, to and from one container each:
// u8 below 8 bits, u16 from 9 to 15. A last, partial vector overlaps the one before it.
#pragma once

#include "kernels/packing.h"
#include "kernels/zip.h"
#include "simd/products.h"

namespace tc::TC_ISA {

// Moves the values of each 64-bit word between its low bits and its containers, by halving.
template <class Code>
class Spreader {
  static constexpr int kLevels = sizeof(Code) == 1 ? 3 : 2;

 public:
  TC_INLINE explicit Spreader(int bits) : bits_(bits) {
    constexpr u64 kFieldStarts[] = {1, 0x0000000100000001, 0x0001000100010001};
    for (int level = 0; level < kLevels; ++level) {
      const int kept = bits << (kLevels - 1 - level);
      low_[level] = ((u64(1) << kept) - 1) * kFieldStarts[level];
      shift_[level] = (32 >> level) - kept;
    }
  }

  template <class Words>
  TC_INLINE Words spread(Words x) const {
    for (int level = 0; level < kLevels; ++level) {
      x = (x & low_[level]) | (x << shift_[level] & low_[level] << (32 >> level));
    }
    return x;
  }

  TC_INLINE u64v squeeze(u64v x) const {
    if constexpr (sizeof(Code) == 1) {
      const i16v pairs = multiply_byte_pairs(u8v(splat<u16v>(u16(1 | 256 << bits_))), i8v(x));
      x = u64v(multiply_pairs(pairs, i16v(splat<i32v>(1 | 65536 << 2 * bits_))));
    } else {
      x = squeeze_level(x, 1);
    }
    return squeeze_level(x, 0);
  }

 private:
  TC_INLINE u64v squeeze_level(u64v x, int level) const {
    return (x & low_[level]) | (x & ~low_[level]) >> shift_[level];
  }

  int bits_;
  u64 low_[kLevels];
  int shift_[kLevels];
};

// Unpacks 16 codes of under 8 bits from each 16-byte segment of a vector. A shuffle gives a code
// the two bytes that it lies in, and a multiplication moves it to the upper one.
class SegmentUnpacker {
 public:
  SegmentUnpacker() = default;

  TC_INLINE SegmentUnpacker(int bits, int first_bit)
      : ones_(splat<u16v>(u16(((1 << bits) - 1) << 8))) {
    static constexpr u8 kFactorsLessOne[16] = {255, 127, 63, 31, 15, 7, 3, 1};
    for (int odd = 0; odd < 2; ++odd) {
      const u16v bit = (lane_numbers<u16v>() & 7) * u16(2 * bits) + u16(first_bit + odd * bits);
      bytes_[odd] = u8v((bit >> 3) * 0x101 + 0x100) & 15;
      factors_[odd] = u16v(lookup(load_table(kFactorsLessOne), u8v((bit & 7) | 0x800))) + 1;
    }
  }

  TC_INLINE u8v operator()(u8v packed) const {
    const auto codes = [&](int odd) TC_LAMBDA {
      return u16v(lookup(packed, bytes_[odd])) * factors_[odd] & ones_;
    };
    return u8v(codes(0) >> 8 | codes(1));
  }

 private:
  u16v ones_, factors_[2];
  u8v bytes_[2];
};

// Unpacks runs that lie in `data` between two bit positions, and reads no byte outside those.
template <class Code>
class Unpacker {
  typedef u64 TwoWords __attribute__((vector_size(16)));

 public:
  static constexpr int kShortest =
      sizeof(TwoWords) / sizeof(Code);  // values; the fewest to vectorise

  TC_INLINE Unpacker(const u8* data, i64 first, i64 end, int bits)
      : data_(data), first_(first >> 3), end_((end + 7) >> 3), bits_(bits), spreader_(bits) {}

  TC_INLINE void operator()(i64 position, i64 n, Code* to) const {
    if constexpr (sizeof(Code) == 2) {
      // Four wide codes and a part of a byte may not fit a word, so vectors start on bytes.
      for (; n > 0 && position & 7; --n, position += bits_) *to++ = value(position);
      for (; n & 7; --n) to[n - 1] = value(position + (n - 1) * bits_);
    } else if (bits_ == 4 && n >= kVectorBytes) {
      return nibbles(position, n, to);
    }
    if constexpr (sizeof(Code) == 1 && kHasByteShuffle) {
      if (by_segments(position, n, to)) return;
    }
    if (by_vectors<u64v>(position, n, to) || by_vectors<TwoWords>(position, n, to)) return;
    for (i64 i = 0; i < n; ++i) to[i] = value(position + i * bits_);
  }

 private:
  TC_INLINE Code value(i64 position) const { return Code(read_value(data_, position, bits_)); }

  TC_INLINE void nibbles(i64 position, i64 n, Code* to) const {
    const auto vector = [&](i64 i) TC_LAMBDA {
      const u8* from = data_ + ((position + 4 * i) >> 3);
      if ((position + 4 * i) & 7) {
        store(to + i, widen_bytes(from) >> 4 | (widen_bytes(from + 1) & 15) << 8);
      } else {
        store(to + i, unpack_nibbles(from));
      }
    };
    i64 i = 0;
    if (position % 8 == 0) {
      const u8* from = data_ + position / 8;
      for (; i + 2 * kVectorBytes <= n; i += 2 * kVectorBytes, from += kVectorBytes) {
        __builtin_prefetch(from + 2048);
        const u8v bytes = load<u8v>(from);
        const u8v low = bytes & 15, high = u8v(u16v(bytes) >> 4) & 15;
        store(to + i, zip<0>(low, high));
        store(to + i + kVectorBytes, zip<1>(low, high));
      }
    }
    for (; i < n; i += kVectorBytes) vector(min(i, n - kVectorBytes));
  }

  TC_INLINE bool by_segments(i64 position, i64 n, u8* to) const {
    const i64 segment_bytes = 2 * bits_, vector_bytes = kVectorBytes / 8 * bits_;
    // Segments are read 16 bytes at a time, so near the end they are read from further back.
    const i64 last_start = end_ - (vector_bytes - segment_bytes) - 16;
    if (n < kVectorBytes || last_start < first_) return false;
    const auto vectors = [&](i64 i, i64 count) TC_LAMBDA {
      const i64 at = position + i * bits_, start = min(at >> 3, last_start);
      const SegmentUnpacker unpack(bits_, int(at - 8 * start));
      for (const u8* from = data_ + start; count--; from += vector_bytes, i += kVectorBytes) {
        __builtin_prefetch(from + 2048);
        store(to + i, unpack(load_segments(from, segment_bytes)));
      }
    };
    i64 count = n / kVectorBytes;
    while (count && (position >> 3) + (count - 1) * vector_bytes > last_start) --count;
    vectors(0, count);
    for (i64 i = count * kVectorBytes; i < n; i += kVectorBytes) {
      vectors(min(i, n - kVectorBytes), 1);
    }
    return true;
  }

  template <class Words>
  TC_INLINE bool by_vectors(i64 position, i64 n, Code* to) const {
    constexpr int kWords = sizeof(Words) / 8, kCount = sizeof(Words) / sizeof(Code);
    const int word_bits = 8 / sizeof(Code) * bits_;
    // Words are read 8 bytes at a time, so near the end they are read from further back.
    const i64 last_start = end_ - (kWords - 1) * word_bits / 8 - 8;
    if (n < kCount || last_start < first_) return false;
    const auto vector = [&](i64 i) TC_LAMBDA {
      const i64 at = position + i * bits_, start = min(at >> 3, last_start);
      __builtin_prefetch(data_ + start + 2048);
      Words words;
      for (int word = 0; word < kWords; ++word) {
        words[word] = load<u64>(data_ + start + word * word_bits / 8) >> (word * word_bits & 7);
      }
      store(to + i, spreader_.spread(words >> (at - 8 * start)));
    };
    for (i64 i = 0; i < n - kCount; i += kCount) vector(i);
    vector(n - kCount);
    return true;
  }

  const u8* data_;
  i64 first_, end_;  // in bytes
  int bits_;
  Spreader<Code> spreader_;
};

// Packs codes, which must have no bit set above their width. It writes only their own bits.
template <class Code>
class Packer {
  static constexpr int kCount = kVectorBytes / sizeof(Code);
  static constexpr int kSlack = 16;  // bytes that a vector's store overwrites past its own

 public:
  TC_INLINE Packer(u8* data, int bits) : data_(data), bits_(bits), spreader_(bits) {
    const u8v place = lane_numbers<u8v>() & 15;
    joining_ = (place < splat<u8v>(u8(bits)) ? place : place + splat<u8v>(u8(8 - bits))) & 15;
  }

  TC_INLINE void operator()(const Code* from, i64 n, i64 position) const {
    i64 head = 0;
    while (head < n && (position + head * bits_) & 7) ++head;
    const i64 body = (n - head) & ~7;
    if (body < kCount) return by_values(from, n, position);
    by_values(from, head, position);
    u8* to = data_ + ((position + head * bits_) >> 3);
    if (sizeof(Code) == 1 && bits_ == 4 && body >= 2 * kCount) {
      nibbles(from + head, body, to);
    } else {
      by_vectors(from + head, body, to);
    }
    by_values(from + head + body, n - head - body, position + (head + body) * bits_);
  }

 private:
  TC_INLINE void by_values(const Code* from, i64 n, i64 position) const {
    while (n > 0) {
      u64 word = 0;
      int count = 0;
      for (; n > 0 && count + bits_ <= 56; --n, count += bits_) word |= u64(*from++) << count;
      write_bits(data_, position, count, word);
      position += count;
    }
  }

  TC_INLINE void nibbles(const Code* from, i64 n, u8* to) const {
    const auto pairs = [&](i64 i) TC_LAMBDA {
      return u16v(multiply_byte_pairs(u8v(splat<u16v>(0x1001)), load<i8v>(from + i)));
    };
    const auto vector = [&](i64 i) TC_LAMBDA {
      store(to + (i >> 1), narrow(pairs(i), pairs(i + kCount)));
    };
    for (i64 i = 0; i < n - 2 * kCount; i += 2 * kCount) vector(i);
    vector(n - 2 * kCount);
  }

  TC_INLINE void store_vector(const Code* from, u8* to) const {
    const u64v words = spreader_.squeeze(load<u64v>(from));
    if constexpr (sizeof(Code) == 1 && kHasByteShuffle) {
      // A shuffle joins each two words, which halves the stores.
      const u8v bytes = lookup(u8v(words), joining_);
      for (int i = 0; i < kVectorBytes; i += 16, to += 2 * bits_) {
        __builtin_memcpy(to, reinterpret_cast<const u8*>(&bytes) + i, 16);
      }
    } else if constexpr (sizeof(Code) == 1) {
      for (int word = 0; word < kLanesOf<u64v>; ++word) store(to + word * bits_, u64(words[word]));
    } else {
      for (int word = 0; word < kLanesOf<u64v>; word += 2, to += bits_) {
        store(to, u64(words[word] | words[word + 1] << 4 * bits_));
        store(to + 8, u64(words[word + 1] >> (64 - 4 * bits_)));
      }
    }
  }

  TC_INLINE void by_vectors(const Code* from, i64 n, u8* to) const {
    const i64 step = kCount / 8 * bits_, bytes = n / 8 * bits_;
    i64 i = 0, done = 0;
    for (; done + step + kSlack <= bytes; i += kCount, done += step) {
      store_vector(from + i, to + done);
    }
    // The tail goes through a copy, because the bytes after it belong to other values.
    u8 copy[2 * kVectorBytes + 2 * kSlack];
    for (; i < n; i += kCount) {
      const i64 first = min(i, n - kCount);
      store_vector(from + first, copy + (kVectorBytes + first / 8 * bits_ - done));
    }
    __builtin_memcpy(to + done, copy + kVectorBytes, bytes - done);
  }

  u8* data_;
  int bits_;
  Spreader<Code> spreader_;
  u8v joining_;
};

}  // namespace tc::TC_ISA
