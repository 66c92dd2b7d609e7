// Step readers give a GEMV the bytes of kVectors vectors of one row of weights. Each 32-bit lane
// has 4 * kVectors consecutive values, which share their scales, so the more vectors, the less
// scaling there is to do.
//
// A step reader leaves its values in whatever order is cheapest, and the rows take that order too.
// Lane i has the values of lane `lane_order()[i]`. Of 16 consecutive values, byte j of vector v has
// number `value_order()[4 * v + j]`.
//
// A reader may load kLoadedBytes, starting kEarlyBytes before its step. The products of
// kSafeVectors vectors can be added in 16 bits. Where it is 0, `safe_vectors` decides that at run
// time.
#pragma once

#include "kernels/matmul/quantized/readers.h"

namespace tc::TC_ISA {

constexpr int kEarlyBytes = kSegments == 2 ? 6 : 0;

// Makes a step reader of any reader in readers.h.
template <class Reader>
class StepReader {
 public:
  static constexpr int kVectors = Reader::kVectors, kLoadedBytes = kEarlyBytes + kVectorBytes;
  static constexpr int kMostStepBytes = kVectorBytes, kSafeVectors = 0;

  static TC_INLINE i32v lane_order() { return lane_numbers<i32v>(); }
  static TC_INLINE u8v value_order() { return alternating_order(kVectors); }
  TC_INLINE explicit StepReader(const QuantizedMatrix& matrix) : reader_(matrix, false) {}
  TC_INLINE int step_bytes() const { return kSegments * reader_.segment_bytes(); }
  TC_INLINE void operator()(const u8* from, u8v* to) const {
    reader_.expand(reader_.words(from), to);
  }

 private:
  Reader reader_;
};

// The readers below give 16 values to a lane.
template <int kBits>
struct FourVectors {
  static constexpr int kVectors = 4, kMostStepBytes = kBits * kVectorBytes / 2;
  static constexpr int kLoadedBytes = kEarlyBytes + kMostStepBytes + kVectorBytes / 2;
  static constexpr int kSafeVectors = kBits < 6 ? 4 : 2;

  TC_INLINE int step_bytes() const { return kMostStepBytes; }
};

// The lanes' order when each segment has two lanes from one load, and two from the next.
TC_INLINE i32v order_of_two_loads() {
  const i32v lanes = lane_numbers<i32v>();
  return lanes / 4 * 2 + lanes % 2 + (lanes & 2) * kSegments;
}

// The same with one lane from each of four loads.
TC_INLINE i32v order_of_four_loads() {
  const i32v lanes = lane_numbers<i32v>();
  return lanes / 4 + lanes % 4 * kSegments;
}

// A reader of 4-bit codes, on two vectors at once.
template <class Reader>
class NibbleSteps : public FourVectors<4> {
 public:
  static constexpr int kSafeVectors = __is_same(Reader, UnsignedNibbles) ? 4 : 0;

  static TC_INLINE i32v lane_order() { return order_of_two_loads(); }
  static TC_INLINE u8v value_order() { return alternating_order(2); }
  TC_INLINE explicit NibbleSteps(const QuantizedMatrix& matrix) : reader_(matrix, false) {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u32v a = pinned(load<u32v>(from)), b = load<u32v>(from + kVectorBytes);
    deinterleave(a, b);
    reader_.expand(u8v(a), to), reader_.expand(u8v(b), to + 2);
  }

 private:
  Reader reader_;
};

// 8-bit integers. With no byte dot product, four vectors share the cost of widening their sums.
class ByteSteps : public FourVectors<8> {
 public:
  static constexpr int kSafeVectors = 0;

  static TC_INLINE i32v lane_order() { return order_of_four_loads(); }
  static TC_INLINE u8v value_order() { return alternating_order(1); }
  TC_INLINE explicit ByteSteps(const QuantizedMatrix& matrix) : reader_(matrix, false) {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u32v words[4];
    TC_UNROLL
    for (int i = 0; i < 4; ++i) words[i] = load<u32v>(from + i * kVectorBytes);
    transpose_segments(words);
    TC_UNROLL
    for (int i = 0; i < 4; ++i) reader_.expand(u8v(words[i]), to + i);
  }

 private:
  ByteCodes reader_;
};

// Gives each segment the next kBytes bytes, and picks among them by `order`.
template <int kBytes>
class SegmentPicker {
 public:
  TC_INLINE explicit SegmentPicker(const u8 (&order)[16]) {
    const i32v segment = lane_numbers<i32v>() / 4;
    const i32v skipped = kSegments == 2 ? (1 - segment) * kEarly : segment * kBytes % 4;
    words_ = segment * kBytes / 4 + lane_numbers<i32v>() % 4;
    bytes_ = load_table(order) + u8v(skipped * 0x01010101);
  }

  // The i-th vector from `from`.
  TC_INLINE u32v operator()(const u8* from, int i) const {
    const f32v loaded = load<f32v>(from + i * kSegments * kBytes - kEarly);
    return u32v(lookup(u8v(kSegments == 4 ? permute(loaded, words_) : loaded), bytes_));
  }

 private:
  // Two segments need no permutation if the first one's bytes end in the middle of the load.
  static constexpr int kEarly = kSegments == 2 ? 16 - kBytes : 0;
  static_assert(kEarly <= kEarlyBytes);

  i32v words_;
  u8v bytes_;
};

// A vector whose 16-bit lanes alternate between two values.
TC_INLINE u16v alternating(u32 first, u32 second) {
  return u16v(splat<u32v>(first | second << 16));
}

// 3-bit integers. Each 16-bit lane picks four codes, and gives two of them to each of its bytes.
class ThreeBitSteps : public FourVectors<3> {
 public:
  static TC_INLINE i32v lane_order() { return order_of_two_loads(); }
  static TC_INLINE u8v value_order() {
    constexpr u8 kOrder[16] = {0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15};
    return load_table(kOrder);
  }
  TC_INLINE explicit ThreeBitSteps(const QuantizedMatrix& matrix)
      : picked_({0, 1, 3, 4, 6, 7, 9, 10, 1, 2, 4, 5, 7, 8, 10, 11}),
        flip_(flip_of(*matrix.codes.format)) {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u64v first = u64v(picked_(from, 0)), second = u64v(picked_(from, 1));
    interleave(first, second);
    const u16v quads[2] = {u16v(first), u16v(second) >> 4};
    TC_UNROLL
    for (int i = 0; i < 2; ++i) {
      const u16v pairs = (quads[i] & 0xff) | (quads[i] << 2 & 0xff00);
      to[2 * i] = (u8v(pairs) & 7) ^ flip_, to[2 * i + 1] = (u8v(pairs >> 3) & 7) ^ flip_;
    }
  }

 private:
  SegmentPicker<12> picked_;
  u8v flip_;
};

// 5-bit integers, eight of which fill five bytes. Vector j gets bytes j and j + 1 of both such
// groups, the same byte in one 16-bit lane, so that one multiplication shifts four codes.
class FiveBitSteps : public FourVectors<5> {
 public:
  static TC_INLINE i32v lane_order() { return order_of_four_loads(); }
  static TC_INLINE u8v value_order() {
    constexpr u8 kOrder[16] = {1, 9, 3, 11, 4, 12, 6, 14, 5, 13, 7, 15, 0, 8, 2, 10};
    return load_table(kOrder);
  }
  TC_INLINE explicit FiveBitSteps(const QuantizedMatrix& matrix)
      : picked_({0, 5, 1, 6, 1, 6, 2, 7, 2, 7, 3, 8, 3, 8, 4, 9}),
        flip_(flip_of(*matrix.codes.format)) {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u32v bytes[4] = {picked_(from, 0), picked_(from, 1), picked_(from, 2), picked_(from, 3)};
    transpose_segments(bytes);
    to[0] = (down<5, 7>(bytes[0]) ^ flip_) ^ up<3, 1>(bytes[1]);
    to[1] = (down<4, 6>(bytes[2]) ^ flip_) ^ up<4, 2>(bytes[3]);
    to[2] = down<1, 3>(bytes[3]) ^ flip_;
    to[3] = (u8v(u16v(bytes[0]) * pinned(alternating(4, 1)) >> 2) & 31) ^ flip_;
  }

 private:
  // These shift a lane's first two bytes by kFirst and the others by kSecond, and keep 5 bits.
  template <int kFirst, int kSecond>
  static TC_INLINE u8v down(u32v x) {
    const u16v moved = multiply_high(u16v(x), alternating(0x10000 >> kFirst, 0x10000 >> kSecond));
    return u8v(moved & alternating((255 >> kFirst & 31) * 257, (255 >> kSecond & 31) * 257));
  }

  template <int kFirst, int kSecond>
  static TC_INLINE u8v up(u32v x) {
    const u16v moved = u16v(x) * alternating(1 << kFirst, 1 << kSecond);
    return u8v(moved & alternating((255 << kFirst & 31) * 257, (255 << kSecond & 31) * 257));
  }

  SegmentPicker<10> picked_;
  u8v flip_;
};

// 6-bit integers, four of which fill three bytes. The first, second and third bytes get a vector
// each, so that one shift serves all.
#if TC_VECTOR_BYTES == 32
// AVX2 blends bytes slowly, so this sorts each lane's 12 bytes into three words and moves those.
class SixBitSteps : public FourVectors<6> {
 public:
  static TC_INLINE i32v lane_order() { return order_of_four_loads(); }
  static TC_INLINE u8v value_order() { return alternating_order(4); }
  TC_INLINE explicit SixBitSteps(const QuantizedMatrix& matrix)
      : picked_({0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}),
        flip_(flip_of(*matrix.codes.format)),
        tops_{(lane_numbers<u8v>() << 2 & 60) ^ flip_, (lane_numbers<u8v>() << 4 & 48) ^ flip_} {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u32v bytes[4] = {picked_(from, 0), picked_(from, 1), picked_(from, 2), picked_(from, 3)};
    transpose_segments(bytes);
    to[0] = (u8v(bytes[0]) & 63) ^ flip_;
    to[1] = (u8v(bytes[0] >> 6) & 3) | lookup(tops_[0], u8v(bytes[1]) & 15);
    to[2] = (u8v(bytes[1] >> 4) & 15) | lookup(tops_[1], u8v(bytes[2]) & 15);
    to[3] = (u8v(bytes[2] >> 2) & 63) ^ flip_;
  }

 private:
  SegmentPicker<12> picked_;
  u8v flip_;
  u8v tops_[2];  // shift and flip the top bits of the two codes that cross a byte
};
#else
class SixBitSteps : public FourVectors<6> {
 public:
  static TC_INLINE i32v lane_order() { return lane_numbers<i32v>(); }
  static TC_INLINE u8v value_order() { return alternating_order(4); }
  TC_INLINE explicit SixBitSteps(const QuantizedMatrix& matrix)
      : flip_(flip_of(*matrix.codes.format)) {}

  TC_INLINE void operator()(const u8* from, u8v* to) const {
    u8v thirds[3];
    load_by_threes(from, thirds);
    const u16v bytes[3] = {u16v(thirds[0]), u16v(thirds[1]), u16v(thirds[2])};
    to[0] = (u8v(bytes[0]) & 63) ^ flip_;
    to[1] = ((u8v(bytes[0] >> 6) & 3) ^ flip_) ^ (u8v(bytes[1] << 2) & 60);
    to[2] = ((u8v(bytes[1] >> 4) & 15) ^ flip_) ^ (u8v(bytes[2] << 4) & 48);
    to[3] = (u8v(bytes[2] >> 2) & 63) ^ flip_;
  }

 private:
  u8v flip_;
};
#endif

// Calls `run` with the tag of the matrix's step reader. `kPairsNibbles` asks for NibbleSteps.
template <bool kPairsNibbles, class Run>
TC_INLINE auto with_step_reader(const QuantizedMatrix& matrix, Run run) {
  const int bits = matrix.has_table ? 0 : matrix.codes.format->bits;
  if (bits == 3) return run(ReaderTag<ThreeBitSteps>());
  if (bits == 5) return run(ReaderTag<FiveBitSteps>());
  if (bits == 6) return run(ReaderTag<SixBitSteps>());
  return with_reader(matrix, [&](auto tag) TC_LAMBDA {
    using Reader = typename decltype(tag)::Type;
    if constexpr (kPairsNibbles && Reader::kVectors == 2) {
      return run(ReaderTag<NibbleSteps<Reader>>());
    } else if constexpr (!kHasByteDot && __is_same(Reader, ByteCodes)) {
      return run(ReaderTag<ByteSteps>());
    } else {
      return run(ReaderTag<StepReader<Reader>>());
    }
  });
}

}  // namespace tc::TC_ISA
