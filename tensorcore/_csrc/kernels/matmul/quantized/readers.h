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

// Any of the readers above, for whole steps along one row.
//
// A step reader may leave its values in another order, which the rows then take too: consecutive
// values alternate among kInterleaved vectors, and lane i has those of lane `lane_order()[i]`.
template <class Reader>
class StepReader {
 public:
  static constexpr int kVectors = Reader::kVectors, kInterleaved = kVectors;
  static constexpr int kLoadedBytes = kVectorBytes;

  static TC_INLINE i32v lane_order() { return lane_numbers<i32v>(); }
  TC_INLINE explicit StepReader(const QuantizedMatrix& matrix) : reader_(matrix, false) {}
  TC_INLINE int step_bytes() const { return kSegments * reader_.segment_bytes(); }
  TC_INLINE void operator()(const u8* from, u8v* to) const {
    reader_.expand(reader_.words(from), to);
  }

 private:
  Reader reader_;
};

#if TC_VECTOR_BYTES == 32
// Takes two vectors at once, so that a lane has 16 values and there are half as many to scale.
template <>
class StepReader<UnsignedNibbles> {
 public:
  static constexpr int kVectors = 4, kInterleaved = 2, kLoadedBytes = 2 * kVectorBytes;

  static TC_INLINE i32v lane_order() { return i32v{0, 1, 4, 5, 2, 3, 6, 7}; }
  TC_INLINE explicit StepReader(const QuantizedMatrix& matrix) : reader_(matrix, false) {}
  TC_INLINE int step_bytes() const { return kLoadedBytes; }

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    const f32v a = pinned(load<f32v>(from)), b = load<f32v>(from + kVectorBytes);
    reader_.expand(u8v(shuffle<0, 2, 8, 10, 4, 6, 12, 14>(a, b)), to);
    reader_.expand(u8v(shuffle<1, 3, 9, 11, 5, 7, 13, 15>(a, b)), to + 2);
  }

 private:
  UnsignedNibbles reader_;
};
#endif

// A step reader of 6-bit integers, four of which fill three bytes. It gathers the first, second and
// third bytes into a vector each, so that one shift serves all, and a lane has 16 values.
#if TC_VECTOR_BYTES == 32
// AVX2 blends bytes slowly, so this sorts each lane's 12 bytes into three words and moves those.
class SixBitSteps {
 public:
  static constexpr int kVectors = 4, kInterleaved = 4, kLoadedBytes = 3 * kVectorBytes + 4;

  static TC_INLINE i32v lane_order() { return i32v{0, 2, 4, 6, 1, 3, 5, 7}; }
  TC_INLINE explicit SixBitSteps(const QuantizedMatrix& matrix)
      : flip_(flip_of(*matrix.codes.format)),
        tops_{(lane_numbers<u8v>() << 2 & 60) ^ flip_, (lane_numbers<u8v>() << 4 & 48) ^ flip_} {}
  TC_INLINE int step_bytes() const { return 3 * kVectorBytes; }

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    const u8v order = {4, 7, 10, 13, 5, 8, 11, 14, 6, 9, 12, 15, 0, 0, 0, 0,
                       0, 3, 6,  9,  1, 4, 7,  10, 2, 5, 8,  11, 0, 0, 0, 0};
    u32v words[4];
    TC_UNROLL
    for (int i = 0; i < 4; ++i) {
      // A load from 4 bytes early has 12 bytes in each segment. The first may not start early.
      const u8v bytes = i ? load<u8v>(from + 24 * i - 4)
                          : u8v(permute(load<f32v>(from), i32v{0, 0, 1, 2, 3, 4, 5, 6}));
      words[i] = u32v(lookup(bytes, order));
    }
    transpose_segments(words);
    to[0] = (u8v(words[0]) & 63) ^ flip_;
    to[1] = (u8v(words[0] >> 6) & 3) | lookup(tops_[0], u8v(words[1]) & 15);
    to[2] = (u8v(words[1] >> 4) & 15) | lookup(tops_[1], u8v(words[2]) & 15);
    to[3] = (u8v(words[2] >> 2) & 63) ^ flip_;
  }

 private:
  u8v flip_;
  u8v tops_[2];  // shift and flip the top bits of the two codes that cross a byte
};
#else
class SixBitSteps {
 public:
  static constexpr int kVectors = 4, kInterleaved = 4, kLoadedBytes = 3 * kVectorBytes;

  static TC_INLINE i32v lane_order() { return lane_numbers<i32v>(); }
  TC_INLINE explicit SixBitSteps(const QuantizedMatrix& matrix)
      : flip_(flip_of(*matrix.codes.format)) {}
  TC_INLINE int step_bytes() const { return kLoadedBytes; }

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    const u8v x[3] = {every_third_segment(from), every_third_segment(from + 16),
                      every_third_segment(from + 32)};
    const u8v place = lane_numbers<u8v>() & 15;
    u16v bytes[3];
    TC_UNROLL
    for (u8 i = 0; i < 3; ++i) {
      // As 16 = 1 mod 3, exactly one of the three segments has an i-th byte at each place.
      const u8v picked = place % 3 == i ? x[0] : (place + 1) % 3 == i ? x[1] : x[2];
      bytes[i] = u16v(lookup(picked, (place * 3 + i) & 15));
    }
    to[0] = (u8v(bytes[0]) & 63) ^ flip_;
    to[1] = ((u8v(bytes[0] >> 6) & 3) ^ flip_) ^ (u8v(bytes[1] << 2) & 60);
    to[2] = ((u8v(bytes[1] >> 4) & 15) ^ flip_) ^ (u8v(bytes[2] << 4) & 48);
    to[3] = (u8v(bytes[2] >> 2) & 63) ^ flip_;
  }

 private:
  u8v flip_;
};
#endif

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

template <class Run>
TC_INLINE auto with_step_reader(const QuantizedMatrix& matrix, Run run) {
  if (matrix.codes.format->bits == 6 && !matrix.has_table) return run(ReaderTag<SixBitSteps>());
  return with_reader(matrix, [&](auto tag) TC_LAMBDA {
    return run(ReaderTag<StepReader<typename decltype(tag)::Type>>());
  });
}

constexpr auto vectors_of = [](auto tag) TC_LAMBDA { return decltype(tag)::Type::kVectors; };

// The bytes that a step reader may touch as it reads `length` values.
template <class Steps>
TC_INLINE i64 bytes_read(const Steps& reader, i64 length) {
  const i64 steps = whole_steps(length, Steps::kVectors * kVectorBytes);
  return (steps - 1) * reader.step_bytes() + Steps::kLoadedBytes;
}

// How many vectors' `multiply_byte_pairs` can be added in 16 bits, whatever the rows' codes are.
TC_INLINE int safe_vectors(const QuantizedMatrix& matrix) {
  return 32767 / (2 * 128 * matrix.spread);
}

}  // namespace tc::TC_ISA
