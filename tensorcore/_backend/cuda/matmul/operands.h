// How the matmul kernels read their operands and write their sums. operands.py fills these records.
// BATCH_AXES is how many batch axes they have.
#pragma once

#include "runtime/access.h"
#include "cast/convert.h"
#include "shared/precision.h"
#include "runtime/sums.h"
#include "runtime/words.h"

namespace tc::cuda {

// An operand's axes are K, its M or N, then the batch axes from the innermost out. A result has N
// and M in the first two places.
constexpr int kAxisK = 0, kAxisMN = 1, kBatch = 2;
// Two more than a tensor can have. A kernel's arguments must fit 4096 bytes.
constexpr int kMatmulAxes = 34;

struct Extent {
  i64 rows;
  i64 columns;
  i64 k_size;
  i64 k_split;  // K is cut into `splits` of this length, which are summed apart
  i64 splits;
  i64 batches;
  i64 sizes[kMatmulAxes - kBatch];  // of the batch axes
};

// Offsets and strides count bits.
struct Plane {
  u8* data;
  i64 offset;
  i64 strides[kMatmulAxes];
};

// A plane with none of the matmul's axes.
struct Address {
  u8* data;
  i64 offset;
};

struct Operand {
  Plane codes;
  Plane scales;
  Plane zeros;  // or the offsets
  Plane super_scales;
  Plane super_offsets;
  Address tensor_scale;
  Address codebook;  // of float32
};

// scale = power of two * significand. An operand may apply one, and the epilogue the other.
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

// Less what is absent, a value is (code - zero point) * scale * tensor scale * multiplier; or else,
// in float32, (super-scale * scale) * codebook[code] + (super-offset * offset).
struct Encoding {
  Format codes, scales, zeros, tensor_scale;
  bool has_scales, has_zeros, has_tensor_scale;
  double multiplier;
  int blocked_axis;
  i64 block;
  bool aligned;  // whether each code of each plane starts at a multiple of its width
  ScalePart scales_part, multiplier_part;  // the second is of the tensor scale too
  Format super_scales;
  bool has_supers, has_offsets, has_codebook;
  i64 super_block;
  int row_axis;  // of tiles
  i64 block_rows;

  TC_INLINE bool is_affine() const { return has_supers || has_offsets || has_codebook; }

  // How many indices on this axis are in one block, or one super-block.
  TC_INLINE u64 extent(int axis, bool is_super = false) const {
    if (axis == row_axis) return block_rows;
    return axis != blocked_axis ? 1 : is_super ? super_block : block;
  }
};

// How an operand is rounded. uint8 goes to int8 as two halves.
enum class OperandRounding { kUnrounded, kTf32, kBfloat16, kLowHalf, kHighHalf };

template <class T>
TC_INLINE T round_operand(T x, OperandRounding rounding) {
  if constexpr (!kIsFloat<T>) {
    // Negated, since 128 does not fit int8 and -128 does.
    if (rounding == OperandRounding::kLowHalf) return -(x >> 1);
    if (rounding == OperandRounding::kHighHalf) return (x >> 1) - x;
  } else if constexpr (sizeof(T) == 4) {
    if (rounding == OperandRounding::kTf32) return round_to_tf32(x);
    if (rounding == OperandRounding::kBfloat16) return round_to_bfloat16(x);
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

// Where the matrix with this row-major number starts. `extent(axis)` indices share an entry.
template <class Function>
TC_INLINE i64 start_of(const Plane& plane, const Extent& n, i64 batch, Function extent) {
  i64 bit = plane.offset;
#pragma unroll
  for (int axis = 0; axis < BATCH_AXES; ++axis) {
    const u64 index = axis + 1 < BATCH_AXES ? take(batch, n.sizes[axis]) : batch;
    bit += i64(index / extent(kBatch + axis)) * plane.strides[kBatch + axis];
  }
  return bit;
}

TC_INLINE i64 start_of(const Plane& plane, const Extent& n, i64 batch) {
  return start_of(plane, n, batch, [](int) TC_LAMBDA { return 1; });
}

// With no test of the address, so that loads can be issued together.
TC_INLINE u64 read_code(const u8* data, i64 bit, int bits, bool aligned) {
  if (!aligned || (bits & (bits - 1)) != 0) return load_code(data, bit, bits);
  const u8* at = data + (bit >> 3);
  return bits < 8 ? *at >> (bit & 7) & u32(low_bits(bits)) : load_word(at, bits);
}

// One matrix of an operand, whose values are read as T.
template <class T>
struct Matrix {
  const Operand& operand;
  const Encoding encoding;
  i64 codes, scales, zeros, super_scales = 0, super_offsets = 0;
  T multiplier;

  TC_INLINE Matrix(const Operand& f, const Encoding& e, const Extent& n, i64 batch)
      : operand(f), encoding(e), codes(start_of(f.codes, n, batch)), multiplier(T(e.multiplier)) {
    const auto block = [&](int axis) TC_LAMBDA { return e.extent(axis); };
    const auto super_block = [&](int axis) TC_LAMBDA { return e.extent(axis, true); };
    scales = start_of(f.scales, n, batch, block), zeros = start_of(f.zeros, n, batch, block);
    if (e.has_supers) {
      super_scales = start_of(f.super_scales, n, batch, super_block);
      super_offsets = start_of(f.super_offsets, n, batch, super_block);
    }
    if (e.has_tensor_scale)
      multiplier *= read(f.tensor_scale.data, f.tensor_scale.offset, e.tensor_scale);
    multiplier = part_of(multiplier, e.multiplier_part);
  }

  TC_INLINE T read(const u8* data, i64 bit, const Format& format) const {
    return decode<T>(read_code(data, bit, format.bits, encoding.aligned), format);
  }

  // What a code stands for, before it is scaled.
  TC_INLINE T element(u64 code) const {
    if (!encoding.has_codebook) return decode<T>(code, encoding.codes);
    return T(reinterpret_cast<const float*>(operand.codebook.data)[code]);
  }

  TC_INLINE T element_at(i64 bit) const {
    return element(read_code(operand.codes.data, bit, encoding.codes.bits, encoding.aligned));
  }

  TC_INLINE i64 code_bit(i64 mn, i64 k) const {
    return codes + mn * operand.codes.strides[kAxisMN] + k * operand.codes.strides[kAxisK];
  }

  TC_INLINE i64 block_bit(const Plane& plane, u64 mn, u64 k, bool is_super = false) const {
    return i64(mn / encoding.extent(kAxisMN, is_super)) * plane.strides[kAxisMN] +
           i64(k / encoding.extent(kAxisK, is_super)) * plane.strides[kAxisK];
  }

  // The same scales, with the origin at this index. No block may span M or N.
  TC_INLINE Matrix scales_from(i64 mn, i64 k) const {
    Matrix moved = *this;
    moved.scales += block_bit(operand.scales, mn, k);
    moved.zeros += block_bit(operand.zeros, mn, k);
    moved.super_scales += block_bit(operand.super_scales, mn, k, true);
    moved.super_offsets += block_bit(operand.super_offsets, mn, k, true);
    return moved;
  }

  TC_INLINE bool is_scaled() const {
    return encoding.has_scales || encoding.has_tensor_scale || encoding.multiplier != 1;
  }

  TC_INLINE T times_super(T entry, const Plane& supers, i64 start, i64 mn, i64 k) const {
    const i64 bit = start + block_bit(supers, mn, k, true);
    return T(float(entry) * float(read(supers.data, bit, encoding.super_scales)));
  }

  TC_INLINE T scale(i64 mn, i64 k) const {
    if (!encoding.has_scales) return multiplier;
    const i64 bit = scales + block_bit(operand.scales, mn, k);
    const T entry = read(operand.scales.data, bit, encoding.scales);
    if (encoding.has_supers) return times_super(entry, operand.super_scales, super_scales, mn, k);
    return part_of(entry, encoding.scales_part) * multiplier;
  }

  // The zero point, or the offset.
  TC_INLINE T zero(i64 mn, i64 k) const {
    if (!encoding.has_zeros) return 0;
    const i64 bit = zeros + block_bit(operand.zeros, mn, k);
    const T entry = read(operand.zeros.data, bit, encoding.zeros);
    if (!encoding.has_supers) return entry;
    return times_super(entry, operand.super_offsets, super_offsets, mn, k);
  }

  TC_INLINE T scaled(T element, T scale, T zero) const {
    if (!encoding.is_affine()) return (element - zero) * scale;
    const float product = float(element) * float(scale);
    return T(encoding.has_offsets ? product + float(zero) : product);
  }

  // Whether a GEMV must scale each weight before it multiplies. Summing offsets apart would lose
  // the digits of the weights that they cancel, and a codebook may have any range.
  TC_INLINE bool scales_early() const { return encoding.has_offsets || encoding.has_codebook; }

  // `shift` is added to the code's place, to reach another part of a complex number.
  TC_INLINE T operator()(i64 mn, i64 k, i64 shift = 0) const {
    const T found = element_at(code_bit(mn, k) + shift);
    return is_scaled() ? scaled(found, scale(mn, k), zero(mn, k)) : found;
  }
};

// A complex matmul has a second real term, over the other parts of the same codes.
struct SecondTerm {
  bool exists;
  int lhs_shift;
  int rhs_shift;
  bool negated;
};

struct Epilogue {
  Plane out;
  Plane indices;       // strides only: each sum's row-major index, which picks its random bits
  Address overflowed;  // two words: ~(the least index that overflows), and the value there
  i64 sought;          // the index whose value is wanted there
  RandomBits random_bits;
  i64 split_stride;
};

// One argument is quicker to pack than four.
struct Problem {
  Operand lhs, rhs;
  Epilogue epilogue;
  Extent extent;
};

struct Writing {
  Codec codec;
  bool negated;
};

template <class T>
TC_INLINE void store_sum(const Epilogue& epilogue, const Writing& how, const Extent& n, i64 split,
                         i64 batch, i64 row, i64 column, T sum) {
  if (how.negated) sum = multiply_add(sum, T(-1), T(0));
  const i64 index = start_of(epilogue.indices, n, batch) + row * epilogue.indices.strides[kAxisMN] +
                    column * epilogue.indices.strides[kAxisK];
  const u32 random_bits =
      how.codec.rounding == kStochastic ? random_word(epilogue.random_bits, index) : 0;
  Codec codec = how.codec;
  if (codec.overflow == kRaise) {
    if (encode(sum, codec, random_bits) != 0) {
      auto* overflowed = reinterpret_cast<unsigned long long*>(epilogue.overflowed.data);
      atomicMax(overflowed, ~(unsigned long long)index);
      if (index == epilogue.sought) overflowed[1] = code_of(double(sum));
    }
    codec.overflow = kNative;
  }
  const i64 bit = start_of(epilogue.out, n, batch) + split * epilogue.split_stride +
                  row * epilogue.out.strides[kAxisMN] + column * epilogue.out.strides[kAxisK];
  store_code(epilogue.out.data, bit, codec.format.bits, encode(sum, codec, random_bits));
}

// A block of one operand, or of the result.
struct Window {
  i64 batch, batches;
  i64 mn, mn_size;
  i64 start, length;  // along K, or the result's N
  i64 padded_mn, padded_length;
};

}  // namespace tc::cuda
