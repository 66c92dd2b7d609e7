// How the kernels of a product read its two factors and write its sums.
// _backend/cuda/matmul/operands.py fills these records. BATCH_AXES is how many batch axes they have.
#pragma once

#include "runtime/access.h"
#include "cast/convert.h"
#include "shared/precision.h"
#include "runtime/sums.h"
#include "runtime/words.h"

namespace tc::cuda {

// A factor's axes are its depth, its lines, then the batch axes from the innermost out.
// A result has its columns and its rows in the first two places.
constexpr int kDepth = 0, kLine = 1, kBatch = 2;

struct Extent {
  i64 rows;
  i64 columns;
  i64 depth;
  i64 span;  // the depth is cut into parts of this length, whose sums are kept apart
  i64 parts;
  i64 batches;
  i64 sizes[kMaxAxes - kBatch];  // of the batch axes
};

// Offsets and strides count bits.
struct Plane {
  u8* data;
  i64 offset;
  i64 strides[kMaxAxes];
};

struct Factor {
  Plane codes;
  Plane scales;
  Plane zeros;
  Plane tensor_scale;
};

// A scale is its power of two times its significand. A factor may stand for only one of them.
enum class ScalePart { kWhole, kPower, kSignificand };

template <class T>
TC_INLINE T part_of(T scale, ScalePart part) {
  if constexpr (kIsFloat<T>) {
    const i32 power = min(max(as_int(float(scale)) & 0x7f800000, 0x00800000), 0x7e800000);
    if (part == ScalePart::kPower) return as_float(power);
    if (part == ScalePart::kSignificand) return scale * as_float(0x7f000000 - power);
  }
  return scale;
}

// A value is (code - zero point) * scale * tensor scale * multiplier, less what is absent.
struct Encoding {
  Format codes, scales, zeros, tensor_scale;
  bool has_scales, has_zeros, has_tensor_scale;
  double multiplier;
  int blocked_axis;
  i64 block;
  bool aligned;  // whether each code of each plane starts at a multiple of its width
  ScalePart scales_part, multiplier_part;  // the second is of the tensor scale too
};

// What is kept of a value. tf32x3 has three of these, and uint8 goes to int8 as two halves.
enum class Portion { kWhole, kTf32, kBfloat16, kBig, kSmall, kFiniteBig, kLowHalf, kHighHalf };

template <class T>
TC_INLINE T portion_of(T x, Portion portion) {
  if constexpr (!kIsFloat<T>) {
    // Negated, since 128 does not fit int8 and -128 does.
    if (portion == Portion::kLowHalf) return -(x >> 1);
    if (portion == Portion::kHighHalf) return (x >> 1) - x;
  } else if constexpr (sizeof(T) == 4) {
    if (portion == Portion::kTf32) return round_to_tf32(x);
    if (portion == Portion::kBfloat16) return round_to_bfloat16(x);
    if (portion == Portion::kBig) return big_part(x);
    if (portion == Portion::kSmall) return small_part(x);
    if (portion == Portion::kFiniteBig) return has_finite_value(x) ? big_part(x) : 0;
  }
  return x;
}

// Takes the last digit off a number in mixed radix.
TC_INLINE i64 take(i64& number, i64 radix) {
  const i64 rest = i64(u64(number) / u64(radix)), digit = number - rest * radix;
  number = rest;
  return digit;
}

TC_INLINE i64 divide_up(i64 n, i64 unit) { return i64(u64(n + unit - 1) / u64(unit)); }

// Where the matrix with this row-major number starts. A plane of scales has a blocked axis.
TC_INLINE i64 start_of(const Plane& plane, const Extent& n, i64 batch, int blocked_axis = kDepth,
                       i64 block = 1) {
  i64 bit = plane.offset;
#pragma unroll
  for (int axis = 0; axis < BATCH_AXES; ++axis) {
    const u64 index = axis + 1 < BATCH_AXES ? take(batch, n.sizes[axis]) : batch;
    bit +=
        i64(kBatch + axis == blocked_axis ? index / block : index) * plane.strides[kBatch + axis];
  }
  return bit;
}

// With no test of the address, so that loads can be issued together.
TC_INLINE u64 read_code(const u8* data, i64 bit, int bits, bool aligned) {
  if (!aligned || (bits & (bits - 1)) != 0) return load_code(data, bit, bits);
  const u8* at = data + (bit >> 3);
  return bits < 8 ? *at >> (bit & 7) & u32(low_bits(bits)) : load_word(at, bits);
}

// One matrix of a factor, whose values are read as T.
template <class T>
struct Matrix {
  const Factor& factor;
  const Encoding encoding;
  i64 codes, scales, zeros;
  T multiplier;

  TC_INLINE Matrix(const Factor& f, const Encoding& e, const Extent& n, i64 batch)
      : factor(f),
        encoding(e),
        codes(start_of(f.codes, n, batch)),
        scales(start_of(f.scales, n, batch, e.blocked_axis, e.block)),
        zeros(start_of(f.zeros, n, batch, e.blocked_axis, e.block)),
        multiplier(T(e.multiplier)) {
    if (e.has_tensor_scale)
      multiplier *= read(f.tensor_scale, f.tensor_scale.offset, e.tensor_scale);
    multiplier = part_of(multiplier, e.multiplier_part);
  }

  TC_INLINE T read(const Plane& plane, i64 bit, const Format& format) const {
    return decode<T>(read_code(plane.data, bit, format.bits, encoding.aligned), format);
  }

  TC_INLINE i64 code_bit(i64 line, i64 k) const {
    return codes + line * factor.codes.strides[kLine] + k * factor.codes.strides[kDepth];
  }

  TC_INLINE i64 block_bit(const Plane& plane, u64 line, u64 k) const {
    if (encoding.blocked_axis == kLine) line /= encoding.block;
    if (encoding.blocked_axis == kDepth) k /= encoding.block;
    return i64(line) * plane.strides[kLine] + i64(k) * plane.strides[kDepth];
  }

  TC_INLINE bool is_scaled() const {
    return encoding.has_scales || encoding.has_tensor_scale || encoding.multiplier != 1;
  }

  TC_INLINE T scale(i64 line, i64 k) const {
    if (!encoding.has_scales) return multiplier;
    const i64 bit = scales + block_bit(factor.scales, line, k);
    return part_of(read(factor.scales, bit, encoding.scales), encoding.scales_part) * multiplier;
  }

  TC_INLINE T zero(i64 line, i64 k) const {
    if (!encoding.has_zeros) return 0;
    return read(factor.zeros, zeros + block_bit(factor.zeros, line, k), encoding.zeros);
  }

  // `shift` is added to the code's place, to reach another part of a complex number.
  TC_INLINE T operator()(i64 line, i64 k, i64 shift = 0) const {
    const T code = read(factor.codes, code_bit(line, k) + shift, encoding.codes);
    return is_scaled() ? (code - zero(line, k)) * scale(line, k) : code;
  }
};

// A complex product has a second term, over other parts of the same codes.
struct SecondTerm {
  bool exists;
  int left_shift;
  int right_shift;
  bool negated;
};

struct Sink {
  Plane out;
  Plane indices;  // with no memory: the row-major index of each sum, which picks its noise
  Plane overflowed;   // two words: the complement of the least index that does not fit, and a value
  i64 sought;     // the index whose value is wanted there
  RandomBits random_bits;
  i64 part_stride;
};

// One argument is quicker to pack than four.
struct Product {
  Factor left, right;
  Sink sink;
  Extent extent;
};

struct Writing {
  Codec codec;
  bool negated;
};

template <class T>
TC_INLINE void store_sum(const Sink& sink, const Writing& how, const Extent& n, i64 part, i64 batch,
                         i64 row, i64 column, T sum) {
  if (how.negated) sum = multiply_add(sum, T(-1), T(0));
  const i64 index = start_of(sink.indices, n, batch) + row * sink.indices.strides[kLine] +
                    column * sink.indices.strides[kDepth];
  const u32 random_bits = how.codec.rounding == kStochastic ? random_word(sink.random_bits, index) : 0;
  Codec codec = how.codec;
  if (codec.overflow == kRaise) {
    if (encode(sum, codec, random_bits) != 0) {
      auto* overflowed = reinterpret_cast<unsigned long long*>(sink.overflowed.data);
      atomicMax(overflowed, ~(unsigned long long)index);
      if (index == sink.sought) overflowed[1] = code_of(double(sum));
    }
    codec.overflow = kNative;
  }
  const i64 bit = start_of(sink.out, n, batch) + part * sink.part_stride +
                  row * sink.out.strides[kLine] + column * sink.out.strides[kDepth];
  store_code(sink.out.data, bit, codec.format.bits, encode(sum, codec, random_bits));
}

// A block of one factor, or of the result.
struct Window {
  i64 batch, batches;
  i64 line, lines;
  i64 start, length;  // in depth, or in the result's columns
  i64 padded_lines, padded_length;
};

}  // namespace tc::cuda
