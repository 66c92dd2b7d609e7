#include "simd/vector.h"

#if TC_HAS_HALF
#include "kernels/matmul/quantized/planes.h"

namespace tc::TC_ISA {

void copy_bits(const StoredPlane& plane, i64 position, i64 bytes, u8* to) {
  const u8* from = plane.data + (position >> 3);
  const i64 available = plane.bytes - (position >> 3);
  const int skipped = position & 7;
  for (i64 i = 0; i < bytes; i += kVectorBytes) {
    const auto shifted = [&](const u8* at) TC_LAMBDA {
      store(to + i, load<u32v>(at) >> skipped | load<u32v>(at + 1) << (8 - skipped));
    };
    if (i + kVectorBytes < available) {
      shifted(from + i);
    } else {
      u8 last[kVectorBytes + 1] = {};
      if (i < available) __builtin_memcpy(last, from + i, available - i);
      shifted(last);
    }
  }
}

namespace {

// The same entries of several rows.
struct Entries {
  const RowSet& rows;
  i64 block_rows, rows_ahead, first, count;
  const float* supers;  // to multiply by, or null
  int super_shift;
  float* to;
  i64 stride;  // of `to` and `supers`
};

// `decode(from, i)` gives a vector of entries from the i-th of a row.
template <class Decode>
TC_INLINE void decode_rows(const StoredPlane& plane, const Entries& given, Decode decode) {
  const Entries entries = given;
  const int bits = plane.format->bits;
  const i64 last = (entries.count - 1) & -kLanes, ahead = entries.rows_ahead * plane.stride >> 3;
  const i64 start = plane.position + entries.first * bits, stride = plane.stride;
  const i64 bytes = (last + kLanes) * bits / 8 + 16;
  const i32v kept = lane_numbers<i32v>() < i32(entries.count - last);
  u8 spare[4 * kSplitBlocks + 2 * kVectorBytes];
  for (int r = 0; r < entries.rows.count; ++r) {
    const i64 row = entries.block_rows > 1 ? entries.rows[r] / entries.block_rows : entries.rows[r];
    const i64 position = start + row * stride;
    const u8* from = readable(plane, position & -8, bytes, spare);
    const auto vector_at = [&](i64 i) TC_LAMBDA {
      __builtin_prefetch(from + (i * bits >> 3) + ahead, 0, 2);
      const f32v x = decode(from, position & 7, i);
      if (!entries.supers) return x;
      return x * Spreader(i, entries.super_shift)(entries.supers + r * entries.stride);
    };
    float* to = entries.to + r * entries.stride;
    for (i64 i = 0; i < last; i += kLanes) store(to + i, vector_at(i));
    store(to + last, as_int(vector_at(last)) & kept);
  }
}

// Moves a code of up to 8 bits to the top of each lane. Below it are bits of its neighbours.
class TopAligner {
 public:
  TC_INLINE explicit TopAligner(int bits) : bits_(bits) {
    const i32v starts = lane_numbers<i32v>() * bits;
    bytes_ = u8v((starts >> 3) * 0x01010101 + 0x03020100);
    shifts_ = u32v(32 - bits - (starts & 7));
  }

  TC_INLINE u32v operator()(const u8* from, int first_bit, i64 i) const {
    if constexpr (kLanes % 8) first_bit += i * bits_ & 7;
    return u32v(lookup(load_table(from + (i * bits_ >> 3)), bytes_)) << (shifts_ - u32(first_bit));
  }

 private:
  u8v bytes_;
  u32v shifts_;
  int bits_;
};

TC_INLINE void decode_small_integers(const StoredPlane& plane, const Entries& entries) {
  const Format& format = *plane.format;
  const TopAligner aligned(format.bits);
  const i32v shift = splat<i32v>(32 - format.bits);
  const i32v kept = splat<i32v>(format.is_signed ? -1 : i32(format.highest));
  decode_rows(plane, entries, [&](const u8* from, int first_bit, i64 i) TC_LAMBDA {
    return to_float(i32v(aligned(from, first_bit, i)) >> shift & kept);
  });
}

TC_INLINE void decode_small_floats(const StoredPlane& plane, const Entries& entries) {
  const Format& format = *plane.format;
  const TopAligner aligned(format.bits);
  const int mantissa = 23 - format.mantissa_bits, rebias = (127 - format.bias) << 23;
  const i32v shift = splat<i32v>(8 - format.exponent_bits + !format.is_signed);
  const i32 fields = ((1 << (format.bits - format.is_signed)) - 1) << mantissa;
  const i32 sign = format.is_signed ? INT32_MIN : 0, largest = i32(format.max_code) << mantissa;
  const i32 nan_code = format.specials == kFnuz ? sign : 1;
  decode_rows(plane, entries, [&](const u8* from, int first_bit, i64 i) TC_LAMBDA {
    const i32v code = i32v(aligned(from, first_bit, i)) >> shift & (sign | fields);
    const f32v as_normal = as_float((code & fields) + rebias);
    // This is the value of a subnormal, and the larger of the two for any other code.
    const f32v as_subnormal = as_normal + as_normal - as_float(rebias + 0x800000);
    const i32v special = ((code & fields) > largest) | (code == nan_code);
    return as_float(as_int(min(as_normal, as_subnormal)) | (code & sign) | special);
  });
}

// Infinity and NaN may stand for each other, since either makes a sum not finite.
void decode_entries(const StoredPlane& plane, const Entries& entries) {
  const auto shorts = [](const u8* from) TC_LAMBDA { return reinterpret_cast<const u16*>(from); };
  switch (plane.kind) {
    case kSmallIntegers:
      return decode_small_integers(plane, entries);
    case kSmallFloats:
      return decode_small_floats(plane, entries);
    case kShortIntegers:
      return decode_rows(plane, entries, [](const u8* from, int, i64 i) TC_LAMBDA {
        return to_float(widen(reinterpret_cast<const i16*>(from) + i));
      });
    case kPowersOfTwo:
      return decode_rows(plane, entries, [](const u8* from, int, i64 i) TC_LAMBDA {
        return as_float(max(widen(from + i) << 23, splat<i32v>(1 << 22)));
      });
    case kHalves:
      return decode_rows(plane, entries, [&](const u8* from, int, i64 i) TC_LAMBDA {
        return widen_halves(shorts(from) + i);
      });
    case kBfloats:
      return decode_rows(plane, entries, [&](const u8* from, int, i64 i) TC_LAMBDA {
        return as_float(widen(shorts(from) + i) << 16);
      });
    case kSingles:
      return decode_rows(plane, entries, [](const u8* from, int, i64 i) TC_LAMBDA {
        return load<f32v>(from + 4 * i);
      });
  }
}

}  // namespace

void decode_blocks(const QuantizedMatrix& matrix, const RowSet& rows, i64 k, i64 length,
                   i64 rows_ahead, const BlockRows& to) {
  const auto entries_at = [&](int shift, float* target) TC_LAMBDA {
    const i64 first = k >> shift, count = blocks_in(length, shift);
    return Entries{rows,   matrix.block_rows, rows_ahead, first, count, nullptr, 0,
                   target, to.stride};
  };
  const auto decode = [&](const StoredPlane& plane, const StoredPlane& supers, float* target) {
    Entries entries = entries_at(matrix.block_shift, target);
    if (supers.data) {
      decode_entries(supers, entries_at(matrix.super_shift, to.supers));
      entries.supers = to.supers, entries.super_shift = matrix.super_shift - matrix.block_shift;
    }
    decode_entries(plane, entries);
  };
  decode(matrix.scales, matrix.super_scales, to.scales);
  if (matrix.zeros.data) decode(matrix.zeros, matrix.super_offsets, to.zeros);
}

}  // namespace tc::TC_ISA
#endif
