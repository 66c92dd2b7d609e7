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

// The same entries of evenly spaced rows, which all start at the same bit of a byte.
struct Entries {
  const u8* from;
  int first_bit, rows;
  i64 from_stride, count;
  i64 ahead;            // the distance to prefetch at
  const float* supers;  // to multiply by, or null
  int super_shift;
  float* to;
  i64 stride;  // of `to` and `supers`
};

// `decode(from, first_bit)` gives a vector of entries.
template <class Decode>
TC_INLINE void decode_rows(const Entries& given, int bits, Decode decode) {
  const Entries entries = given;
  for (i64 i = 0; i < entries.count; i += kLanes) {
    const i32 left = i32(entries.count - i);
    const Spreader spread(i, entries.super_shift);
    const i64 bit = entries.first_bit + i * bits;
    const u8* from = entries.from + (bit >> 3);
    for (i64 row = 0, at = 0; row < entries.rows; ++row, at += entries.stride) {
      __builtin_prefetch(from + entries.ahead);
      f32v x = decode(from, bit & 7);
      if (entries.supers) x *= spread(entries.supers + at);
      store(entries.to + at + i, lane_numbers<i32v>() < left ? x : f32v{});
      from += entries.from_stride;
    }
  }
}

// Moves a code of up to 8 bits to the top of each lane. Below it are bits of its neighbours.
class TopAligner {
 public:
  TC_INLINE explicit TopAligner(int bits) {
    const i32v starts = lane_numbers<i32v>() * bits;
    bytes_ = u8v((starts >> 3) * 0x01010101 + 0x03020100);
    shifts_ = u32v(32 - bits - (starts & 7));
  }

  TC_INLINE i32v operator()(const u8* from, int first_bit) const {
    return i32v(u32v(lookup(load_table(from), bytes_)) << (shifts_ - u32(first_bit)));
  }

 private:
  u8v bytes_;
  u32v shifts_;
};

TC_INLINE void decode_small_integers(const Format& format, const Entries& entries) {
  const TopAligner aligned(format.bits);
  const i32v shift = pinned(splat<i32v>(32 - format.bits));
  if (format.is_signed) {
    decode_rows(entries, format.bits, [&](const u8* from, int first_bit) TC_LAMBDA {
      return to_float(aligned(from, first_bit) >> shift);
    });
  } else {
    decode_rows(entries, format.bits, [&](const u8* from, int first_bit) TC_LAMBDA {
      return to_float(i32v(u32v(aligned(from, first_bit)) >> u32v(shift)));
    });
  }
}

TC_INLINE void decode_small_floats(const Format& format, const Entries& entries) {
  const TopAligner aligned(format.bits);
  const int mantissa = 23 - format.mantissa_bits, rebias = (127 - format.bias) << 23;
  const i32v shift = pinned(splat<i32v>(8 - format.exponent_bits + !format.is_signed));
  const i32 fields = ((1 << (format.bits - format.is_signed)) - 1) << mantissa;
  const i32 sign = format.is_signed ? INT32_MIN : 0, largest = i32(format.max_code) << mantissa;
  const i32 nan_code = format.specials == kFnuz ? sign : 1;
  decode_rows(entries, format.bits, [&](const u8* from, int first_bit) TC_LAMBDA {
    const i32v code = aligned(from, first_bit) >> shift & (sign | fields);
    const f32v as_normal = as_float((code & fields) + rebias);
    // This is the value of a subnormal, and the larger of the two for any other code.
    const f32v as_subnormal = as_normal + as_normal - as_float(rebias + 0x800000);
    const i32v special = ((code & fields) > largest) | (code == nan_code);
    return as_float(as_int(min(as_normal, as_subnormal)) | (code & sign) | special);
  });
}

// `decode(from)` gives a vector of entries that are each a T.
template <class T, class Decode>
TC_INLINE void decode_whole(const Entries& entries, Decode decode) {
  decode_rows(entries, 8 * sizeof(T), [&](const u8* from, int) TC_LAMBDA {
    return decode(reinterpret_cast<const T*>(from));
  });
}

// Infinity and NaN may stand for each other, since either makes a sum not finite.
void decode_entries(const StoredPlane& plane, const Entries& entries) {
  const auto integers = [](auto* from) TC_LAMBDA { return to_float(widen(from)); };
  switch (plane.kind) {
    case kSmallIntegers:
      return decode_small_integers(*plane.format, entries);
    case kSmallFloats:
      return decode_small_floats(*plane.format, entries);
    case kSignedBytes:
      return decode_whole<i8>(entries, integers);
    case kSignedShorts:
      return decode_whole<i16>(entries, integers);
    case kPowersOfTwo:
      return decode_whole<u8>(entries, [](const u8* from) TC_LAMBDA {
        return as_float(max(widen(from) << 23, splat<i32v>(1 << 22)));
      });
    case kHalves:
      return decode_whole<u16>(entries,
                               [](const u16* from) TC_LAMBDA { return widen_halves(from); });
    case kBfloats:
      return decode_whole<u16>(
          entries, [](const u16* from) TC_LAMBDA { return as_float(widen(from) << 16); });
    case kSingles:
      return decode_whole<float>(entries,
                                 [](const float* from) TC_LAMBDA { return load<f32v>(from); });
  }
}

// For rows that are uneven, or too near the end of the storage. `start` is a position in row 0.
__attribute__((noinline)) void decode_each_row(const StoredPlane& plane, const RowSet& rows,
                                               i64 block_rows, i64 start, i64 bytes,
                                               Entries entries) {
  u8 spare[4 * kSplitBlocks + 3 * kVectorBytes];
  entries.rows = 1;
  for (int r = 0; r < rows.count; ++r, entries.to += entries.stride) {
    const i64 position = start + rows[r] / block_rows * plane.stride;
    entries.from = readable(plane, position & -8, bytes, spare), entries.first_bit = position & 7;
    decode_entries(plane, entries);
    if (entries.supers) entries.supers += entries.stride;
  }
}

}  // namespace

void decode_blocks(const QuantizedMatrix& matrix, const RowSet& rows, i64 k, i64 length,
                   i64 rows_ahead, const BlockRows& to) {
  const bool are_even = matrix.block_rows == 1 && rows.are_even();
  const auto decode = [&](const StoredPlane& plane, int shift, const float* supers,
                          float* target) TC_LAMBDA {
    const int bits = plane.format->bits;
    const i64 start = plane.position + (k >> shift) * bits, count = blocks_in(length, shift);
    const i64 first = start + rows.first * plane.stride, stride = rows.step * plane.stride;
    const i64 bytes = (count + kLanes) * bits / 8 + 16;
    const Entries entries = {plane.data + (first >> 3),
                             int(first & 7),
                             rows.count,
                             stride >> 3,
                             count,
                             rows_ahead * plane.stride >> 3,
                             supers,
                             matrix.super_shift - shift,
                             target,
                             to.stride};
    if (are_even && lie_in_place(plane, first, stride, rows.count, bytes)) {
      decode_entries(plane, entries);
    } else {
      decode_each_row(plane, rows, matrix.block_rows, start, bytes, entries);
    }
  };
  const auto decode_both = [&](const StoredPlane& plane, const StoredPlane& supers,
                               float* target) TC_LAMBDA {
    if (supers.data) decode(supers, matrix.super_shift, nullptr, to.supers);
    decode(plane, matrix.block_shift, supers.data ? to.supers : nullptr, target);
  };
  decode_both(matrix.scales, matrix.super_scales, to.scales);
  if (matrix.zeros.data) decode_both(matrix.zeros, matrix.super_offsets, to.zeros);
}

}  // namespace tc::TC_ISA
#endif
