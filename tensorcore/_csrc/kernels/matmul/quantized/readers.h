// Readers turn codes into the bytes that `dot_int8x4` takes first: integer - lowest +
// kLeastLhsByte.
//
// A step gives kVectors vectors, and byte i of vector v is the step's value i * kVectors + v. So
// each 32-bit lane has 4 * kVectors consecutive values. A step takes two calls. `words` or
// `from_segments` gives a vector with each lane's codes in that lane, which a GEMM may then move,
// and `expand` gives their bytes. A reader loads whole segments, and so sees past a step.
#pragma once

#include "kernels/matmul/quantized/planes.h"

namespace tc::TC_ISA {

constexpr int kSegments = kVectorBytes / 16;

// What turns a code of an integer format into its byte, by exclusive or.
TC_INLINE u8v flip_of(const Format& format) {
  return splat<u8v>(u8(format.is_signed << (format.bits - 1) ^ kLeastLhsByte));
}

// Codes that lie in their lanes already.
struct AlignedCodes {
  TC_INLINE int segment_bytes() const { return 16; }
  TC_INLINE u8v words(const u8* from) const { return load<u8v>(from); }
  TC_INLINE u8v from_segments(u8v segments) const { return segments; }
};

class ByteCodes : public AlignedCodes {
 public:
  static constexpr int kVectors = 1;

  TC_INLINE ByteCodes(const QuantizedMatrix& matrix, bool) : flip_(flip_of(*matrix.codes.format)) {}
  TC_INLINE void expand(u8v words, u8v* to) const { *to = words ^ flip_; }

 private:
  u8v flip_;
};

// For AVX-512, which masks and flips in one instruction, and so needs no table.
class IntegerNibbles : public AlignedCodes {
 public:
  static constexpr int kVectors = 2;

  TC_INLINE IntegerNibbles(const QuantizedMatrix& matrix, bool)
      : flip_(flip_of(*matrix.codes.format)) {}

  TC_INLINE void expand(u8v words, u8v* to) const {
    to[0] = (words & 15) ^ flip_;
    to[1] = (u8v(u16v(words) >> 4) & 15) ^ flip_;
  }

 private:
  u8v flip_;
};

// For AVX2, where these need neither a table nor a start for their dot products.
struct UnsignedNibbles : AlignedCodes {
  static constexpr int kVectors = 2;

  TC_INLINE UnsignedNibbles(const QuantizedMatrix&, bool) {}
  TC_INLINE void expand(u8v words, u8v* to) const { to[0] = words & 15, to[1] = words >> 4; }
};

// Codes of 2 or 4 bits. A nibble indexes a table for each of its codes.
template <int kBits>
class NibbleTables : public AlignedCodes {
  static constexpr int kTables = 4 / kBits;

 public:
  static constexpr int kVectors = 8 / kBits;

  TC_INLINE NibbleTables(const QuantizedMatrix& matrix, bool) {
    const u8v table = load_table(matrix.table) + u8(kLeastLhsByte);
    for (int t = 0; t < kTables; ++t) {
      const u8v codes = (lane_numbers<u8v>() & 15) >> u8(t * kBits) & u8((1 << kBits) - 1);
      tables_[t] = lookup(table, codes);
    }
  }

  TC_INLINE void expand(u8v words, u8v* to) const {
    const u8v nibbles[2] = {words & 15, words >> 4};
    for (int v = 0; v < kVectors; ++v) to[v] = lookup(tables_[v % kTables], nibbles[v / kTables]);
  }

 private:
  u8v tables_[kTables];
};

// Codes of 1 to 7 bits. Each 16-bit lane picks the bytes around an even code, and apart from them
// those around the next. Multiplications then shift the two into its low and high bytes.
template <bool kHasTable>
class PackedCodes {
 public:
  static constexpr int kVectors = 1;

  // A reader serves either `words` or `from_segments`.
  TC_INLINE PackedCodes(const QuantizedMatrix& matrix, bool for_segments)
      : table_(matrix.table), bits_(matrix.codes.format->bits) {
    constexpr u8 kPowers[16] = {128, 64, 32, 16, 8, 4, 2, 1};
    const i32v lanes = lane_numbers<i32v>();
    const i16v pairs = lane_numbers<i16v>();
    first_words_ = (lanes / 4 * bits_ >> 1) + lanes % 4;
    i16v starts = (pairs & 7) * i16(2 * bits_);
    if (kPermutes && !for_segments) starts += ((pairs >> 3) * i16(bits_) & 1) * 16;
    // An even code's bytes start a bit early, since `multiply_high` cannot shift by nothing.
    const i16v firsts[2] = {starts - 1, starts + i16(bits_)};
    for (int odd = 0; odd < 2; ++odd) {
      const i16v byte = firsts[odd] >> 3;
      bytes_[odd] = u8v((byte & 0xff) | (byte + 1) << 8);
      const u16v power = u16v(lookup(load_table(kPowers), u8v(firsts[odd] & 7))) & 0xff;
      factors_[odd] = power << (odd ? 1 : 8);
      masks_[odd] = splat<u16v>(u16(((1 << bits_) - 1) << 8 * odd));
    }
    flip_ = kHasTable ? u8v{} : flip_of(*matrix.codes.format);
  }

  TC_INLINE int segment_bytes() const { return 2 * bits_; }

  TC_INLINE u8v words(const u8* from) const {
    return from_segments(kPermutes ? u8v(permute(load<f32v>(from), first_words_))
                                   : load_segments(from, segment_bytes()));
  }

  TC_INLINE u8v from_segments(u8v segments) const {
    const u16v even = multiply_high(u16v(lookup(segments, bytes_[0])), factors_[0]);
    const u16v odd = u16v(lookup(segments, bytes_[1])) * factors_[1];
    return u8v(((even & masks_[0]) ^ u16v(flip_)) ^ (odd & masks_[1]));
  }

  TC_INLINE void expand(u8v words, u8v* to) const {
    if constexpr (kHasTable) {
      *to = splat<u8v>(u8(kLeastLhsByte));
      // An index outside these 16 entries reaches 128, and so finds zero.
      for (int first = 0; first < 1 << bits_; first += 16) {
        *to ^= lookup(load_table(table_ + first), (words ^ u8(first)) + 0x70);
      }
    } else {
      *to = words;
    }
  }

 private:
  // With four segments, one permutation of words is cheaper than loading each.
  static constexpr bool kPermutes = kSegments == 4;

  i32v first_words_;
  u8v bytes_[2], flip_;
  u16v factors_[2], masks_[2];
  const u8* table_;
  int bits_;
};

template <class Reader>
struct ReaderTag {
  using Type = Reader;
};

// Calls `run` with the tag of the matrix's reader.
template <class Run>
TC_INLINE auto with_reader(const QuantizedMatrix& matrix, Run run) {
  const int bits = matrix.codes.format->bits;
  if (bits == 8) return run(ReaderTag<ByteCodes>());
  if constexpr (kSegments == 4) {
    if (bits == 4 && !matrix.has_table) return run(ReaderTag<IntegerNibbles>());
  }
  if constexpr (kSegments == 2) {
    if (bits == 4 && !matrix.has_table && !matrix.lowest) return run(ReaderTag<UnsignedNibbles>());
  }
  if (bits == 4) return run(ReaderTag<NibbleTables<4>>());
  if (bits == 2) return run(ReaderTag<NibbleTables<2>>());
  if (matrix.has_table) return run(ReaderTag<PackedCodes<true>>());
  return run(ReaderTag<PackedCodes<false>>());
}

// The values of a reader's vectors, one vector after another, as `match_weights` takes them.
TC_INLINE u8v alternating_order(int vectors) {
  constexpr u8 kOrders[3][16] = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
                                 {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15},
                                 {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}};
  return load_table(kOrders[vectors / 2]);
}

// The bytes that `words` may touch as it reads `length` values.
template <class Reader>
TC_INLINE i64 bytes_read(const Reader& reader, i64 length) {
  const i64 steps = whole_steps(length, Reader::kVectors * kVectorBytes);
  return (steps - 1) * kSegments * reader.segment_bytes() + kVectorBytes;
}

// How many vectors' `multiply_byte_pairs` can be added in 16 bits, whatever the rows' codes are.
TC_INLINE int safe_vectors(const QuantizedMatrix& matrix) {
  return 32767 / (2 * 128 * matrix.spread);
}

}  // namespace tc::TC_ISA
