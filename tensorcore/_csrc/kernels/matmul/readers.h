// Readers decode one step of a run of codes into a few vector registers. Most skip the shuffles
// that would put values in order: lane j of vector i gets value j * kWays + i, and the other
// operand is de-interleaved to match.
#pragma once

#include "kernels/matmul/multiply_add.h"
#include "kernels/matmul/operands/table.h"

namespace tc::TC_ISA {

template <class A, int kValueBits, int kVectorCount, int kWayCount, int kGroup = 1>
struct ReaderBase {
  using Arithmetic = A;
  using Vector = typename A::Vector;
  static constexpr int kBits = kValueBits, kVectors = kVectorCount, kWays = kWayCount;
  static constexpr int kStep = kVectors * kLanesOf<Vector> * kGroup;
  static constexpr int kBytes = kStep * kBits / 8;

  // The vectors hold the values divided by this power of two.
  TC_INLINE Scalar<Vector> unit() const { return 1; }
};

template <class A, int kGroup = 1>
struct GroupReader : ReaderBase<A, 8 * sizeof(Scalar<typename A::Vector>) / kGroup, 1, 1, kGroup> {
  using V = typename A::Vector;
  TC_INLINE explicit GroupReader(const Codes&) {}
  TC_INLINE void operator()(const u8* from, bool, V* to) const { to[0] = load<V>(from); }
};

TC_INLINE void split_bfloat16(u32v pairs, f32v& even, f32v& odd) {
  even = as_float(pairs << 16), odd = as_float(pairs & 0xffff0000);
}

struct Bfloat16Reader : ReaderBase<F32Arithmetic, 16, 2, 2> {
  TC_INLINE explicit Bfloat16Reader(const Codes&) {}
  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    split_bfloat16(load<u32v>(from), to[0], to[1]);
  }
};

#if TC_HAS_HALF
struct Float16Reader : ReaderBase<F32Arithmetic, 16, 2, 1> {
  TC_INLINE explicit Float16Reader(const Codes&) {}
  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    const u16* halves = reinterpret_cast<const u16*>(from);
    to[0] = widen_halves(halves), to[1] = widen_halves(halves + kLanes);
  }
};

// For signed formats that are a scaled float16 but for one NaN. Unlike SmallFloatDecoder it has no
// branch on the format, which a large kernel could not hoist.
class Float8Reader : public ReaderBase<F32Arithmetic, 8, 2, 1> {
 public:
  TC_INLINE explicit Float8Reader(const Codes& codes) {
    const Format& format = *codes.format;
    const int spare = 5 - format.exponent_bits;
    const i16 fields = i16(0x7fff >> (16 - format.bits) << (16 - format.bits) >> spare);
    shift_ = splat<i16v>(i16(256 >> spare));
    kept_ = splat<i16v>(fields | i16(0x8000));
    tested_ = format.specials == kFn ? splat<i16v>(fields) : kept_;
    nan_ = splat<i16v>(format.specials == kFn     ? fields
                       : format.specials == kFnuz ? i16(0x8000)
                                                  : 1);
    unit_ = as_float((127 + 15 - format.bias) << 23);
  }

  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    const i16v half = widen_signed_bytes(from) * shift_ & kept_;
    widen_halves(u16v(half | ((half & tested_) == nan_)), to[0], to[1]);
  }

  TC_INLINE float unit() const { return unit_; }

 private:
  i16v shift_, kept_, tested_, nan_;
  float unit_;
};
#endif

// int8 and uint8.
class ByteReader : public ReaderBase<F32Arithmetic, 8, 2, 1> {
 public:
  TC_INLINE explicit ByteReader(const Codes& codes) : kept_(codes.format->is_signed ? -1 : 0xff) {}

  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    const i8* bytes = reinterpret_cast<const i8*>(from);
    to[0] = to_float(widen(bytes) & kept_), to[1] = to_float(widen(bytes + kLanes) & kept_);
  }

 private:
  i32 kept_;
};

// int16 and uint16.
class ShortReader : public ReaderBase<F32Arithmetic, 16, 2, 1> {
 public:
  TC_INLINE explicit ShortReader(const Codes& codes)
      : kept_(codes.format->is_signed ? -1 : 0xffff) {}

  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    const i16* shorts = reinterpret_cast<const i16*>(from);
    to[0] = to_float(widen(shorts) & kept_), to[1] = to_float(widen(shorts + kLanes) & kept_);
  }

 private:
  i32 kept_;
};

// e8m0, whose code is a float32's exponent. The least is subnormal there, and the greatest is NaN.
struct PowerReader : ReaderBase<F32Arithmetic, 8, 2, 1> {
  TC_INLINE explicit PowerReader(const Codes&) {}
  TC_INLINE void operator()(const u8* from, bool, f32v* to) const {
    TC_UNROLL
    for (int v = 0; v < 2; ++v) {
      const i32v code = widen(from + v * kLanes);
      to[v] = as_float(max(code << 23, splat<i32v>(0x400000)) | (code == 255));
    }
  }
};

class ByteToInt16x2 : public ReaderBase<Int16x2Arithmetic, 8, 2, 1, 2> {
 public:
  TC_INLINE explicit ByteToInt16x2(const Codes& codes)
      : kept_(codes.format->is_signed ? -1 : 0xff) {}

  TC_INLINE void operator()(const u8* from, bool, i32v* to) const {
    to[0] = i32v(widen_signed_bytes(from) & kept_);
    to[1] = i32v(widen_signed_bytes(from + kVectorBytes / 2) & kept_);
  }

 private:
  i16 kept_;
};

TC_INLINE u8v load_nibbles(const u8* from, bool mid_byte) {
  const u16v codes = load<u16v>(from);
  return u8v(mid_byte ? codes >> 4 | load<u16v>(from + 1) << 4 : codes);
}

TC_INLINE u8v nibbles(u8v pairs, int which) { return u8v(u16v(pairs) >> 4 * which) & 15; }

// 4-bit codes: CodebookReader's stand for any floats, and NibbleReader's for finite bfloat16.
#if TC_VECTOR_BYTES == 64
// One vector holds the whole table.
class CodebookReader : public ReaderBase<F32Arithmetic, 4, 8, 8> {
 public:
  TC_INLINE explicit CodebookReader(const Codes& codes) {
    __builtin_memcpy(values_, codes.table->values, sizeof values_);
  }

  TC_INLINE void operator()(const u8* from, bool mid_byte, f32v* to) const {
    const u32v words = u32v(load_nibbles(from, mid_byte));
    TC_UNROLL
    for (int v = 0; v < 8; ++v) to[v] = lookup_floats(values_, words >> 4 * v);
  }

 private:
  float values_[16];
};

using NibbleReader = CodebookReader;
#else
// Looks up each of a float's top `kParts` bytes by a shuffle, and interleaves them.
template <int kParts>
class ByteTableReader : public ReaderBase<F32Arithmetic, 4, 8, 8> {
 public:
  TC_INLINE explicit ByteTableReader(const Codes& codes) {
    for (int i = 0; i < kParts; ++i) tables_[i] = load_table(codes.table->bytes[4 - kParts + i]);
  }

  TC_INLINE void operator()(const u8* from, bool mid_byte, f32v* to) const {
    // After this shuffle, interleaving returns each byte to its own 32-bit lane.
    constexpr u8 kOrders[2][16] = {{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15},
                                   {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}};
    const u8v pairs = lookup(load_nibbles(from, mid_byte), load_table(kOrders[kParts == 4]));
    TC_UNROLL
    for (int which = 0; which < 2; ++which) {
      u8v parts[kParts];
      TC_UNROLL
      for (int i = 0; i < kParts; ++i) parts[i] = lookup(tables_[i], nibbles(pairs, which));
      if constexpr (kParts == 2) {
        interleave(parts[0], parts[1]);
        split_bfloat16(u32v(parts[0]), to[which], to[2 + which]);
        split_bfloat16(u32v(parts[1]), to[4 + which], to[6 + which]);
      } else {
        interleave(parts[0], parts[2]);
        interleave(parts[1], parts[3]);
        interleave(parts[0], parts[1]);
        interleave(parts[2], parts[3]);
        TC_UNROLL
        for (int i = 0; i < 4; ++i) to[2 * i + which] = f32v(parts[i]);
      }
    }
  }

 private:
  u8v tables_[kParts];
};

using CodebookReader = ByteTableReader<4>;
using NibbleReader = ByteTableReader<2>;
#endif

class NibbleToInt16x2 : public ReaderBase<Int16x2Arithmetic, 4, 4, 4, 2> {
 public:
  TC_INLINE explicit NibbleToInt16x2(const Codes& codes)
      : integers_(load_table(reinterpret_cast<const u8*>(codes.table->integers))) {}

  TC_INLINE void operator()(const u8* from, bool mid_byte, i32v* to) const {
    const u8v pairs = load_nibbles(from, mid_byte);
    TC_UNROLL
    for (int which = 0; which < 2; ++which) {
      const i8v bytes = i8v(lookup(integers_, nibbles(pairs, which)));
      to[which] = i32v(multiply_byte_pairs(u8v(splat<u16v>(1)), bytes));
      to[2 + which] = i32v(i16v(bytes) >> 8);
    }
  }

 private:
  u8v integers_;
};

}  // namespace tc::TC_ISA
