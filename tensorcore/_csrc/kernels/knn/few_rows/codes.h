// The two kinds of integer codes that rows and queries are rounded to. For each, `multiply` starts
// a vector of rows' sums with the first group of columns, and `multiply_add` takes the others.
#pragma once

#include "kernels/knn/centring.h"
#include "kernels/knn/few_rows/table.h"
#include "kernels/knn/kth_bound.h"

namespace tc::TC_ISA {

// int16, scaled to a fixed length.
struct ShortCodes {
  using Sums = i32v;
  static constexpr int kGroup = 2;         // the columns in 32 bits
  static constexpr bool kAreTight = true;  // whether they leave about k candidates
  static constexpr float kLength = 32000;

  static TC_INLINE RowCodes of(const PackedRows& rows) { return rows.shorts; }

  static TC_INLINE Sums multiply(i32v query, i32v row, const i32*) {
    return multiply_pairs(i16v(query), i16v(row));
  }
  static TC_INLINE Sums multiply_add(i32v query, i32v row, Sums sums) {
    return Int16x2Arithmetic::multiply_add(query, row, sums);
  }
  static TC_INLINE i32v total(Sums sums) { return sums; }

  // A bound on |a.z / (step gain) - the codes' dot product|. Each code moves by at most a half, and
  // the last term covers the roundings in float32.
  static TC_INLINE float error(i64 width) { return sqrt(double(width)) * kLength + width + 4096; }

  static TC_INLINE void round(const float* values, i64 width, float scale, i32* to) {
    const f32v factor = splat<f32v>(scale), rounder = splat<f32v>(kRounder);
    for (i64 i = 0; i < width; i += 2 * kLanes, to += kLanes) {
      const i32v first = as_int(fma(load<f32v>(values + i), factor, rounder));
      const i32v second = as_int(fma(load<f32v>(values + i + kLanes), factor, rounder));
      store(to, narrow(first & 0xffff, second & 0xffff));
    }
  }
};

// Bytes, for instruction sets with no byte dot product. There they multiply twice as fast as int16
// if their sums are never widened on the way. Each lane has two 16-bit sums: of the first two
// columns in every four, and of the last two. A sum may wrap, so long as its final value fits, and
// so the lengths of a row's and a query's halves multiply to under 2^15.
struct ByteCodes {
  using Sums = i16v;
  static constexpr int kGroup = 4;
  static constexpr bool kAreTight = false;
  // Queries are unsigned. With these peaks, two products cannot saturate 16 bits.
  static constexpr int kQueryOffset = 128;
  static constexpr float kQueryPeak = 127, kRowPeak = 64;
  static constexpr float kRowHalf = 160, kRowLength = 227;  // the most, before rounding

  static TC_INLINE RowCodes of(const PackedRows& rows) { return rows.bytes; }

  static TC_INLINE Sums multiply(i32v query, i32v row, const i32* starts) {
    return load<Sums>(starts) + multiply_byte_pairs(u8v(query), i8v(row));
  }
  static TC_INLINE Sums multiply_add(i32v query, i32v row, Sums sums) {
    return pinned(sums) + multiply_byte_pairs(u8v(query), i8v(row));
  }
  static TC_INLINE i32v total(Sums sums) { return multiply_pairs(sums, splat<i16v>(1)); }

  static TC_INLINE float query_half(i64 width) {
    const float growth = sqrt(float(width / 2 + 1)) / 2 + 1;  // of a half, by rounding
    return 32767 / (kRowHalf + growth) - growth;
  }

  // As for ShortCodes, from the lengths of what rounding lost: a.z - a'.z' = (a - a').z + a'.(z -
  // z').
  static TC_INLINE float error(float query_length, float query_loss, float row_loss) {
    return (query_loss * kRowLength + (query_length + query_loss) * row_loss) * 1.01f + 1;
  }

  // The largest scale that keeps each half's length, and each value, within these.
  static TC_INLINE float scale(const float* values, i64 width, float half, float peak) {
    f32v squares[2] = {}, peaks[2] = {};
    for (i64 i = 0; i < width; i += 2 * kLanes) {
      for (int j = 0; j < 2; ++j) {
        const f32v value = load<f32v>(values + i + j * kLanes);
        squares[j] = fma(value, value, squares[j]), peaks[j] = max(fabs(value), peaks[j]);
      }
    }
    const f32v both = squares[0] + squares[1];
    const f32v first = lane_numbers<i32v>() % 4 < 2 ? both : f32v{};
    const float longer = sqrt(max(add_lanes<float>(first), add_lanes<float>(both - first)));
    const float largest = -least_lane(-max(peaks[0], peaks[1]))[0];
    return 1 / max(max(longer / half, largest / peak), kShortest);
  }

  // Returns the length of what was lost, in steps.
  static TC_INLINE float round(const float* values, i64 width, float scale, int offset, i32* to) {
    const f32v factor = splat<f32v>(scale), rounder = splat<f32v>(kRounder + offset);
    f32v lost[4] = {};
    for (i64 i = 0; i < width; i += 4 * kLanes, to += kLanes) {
      i32v bytes[4];
      for (int j = 0; j < 4; ++j) {
        const f32v value = load<f32v>(values + i + j * kLanes);
        const f32v rounded = fma(value, factor, rounder),
                   rest = fma(value, factor, rounder - rounded);
        bytes[j] = as_int(rounded) & 0xff, lost[j] = fma(rest, rest, lost[j]);
      }
      store(to, narrow(bytes[0], bytes[1], bytes[2], bytes[3]));
    }
    return sqrt(add_lanes<float>((lost[0] + lost[1]) + (lost[2] + lost[3])));
  }

  // What a row's two sums start at, to cancel the queries' offset.
  static TC_INLINE i32 start(const i32* row, i64 width) {
    u16 sums[2] = {};
    for (i64 i = 0; i < width; ++i) {
      sums[i % 4 / 2] -= kQueryOffset * reinterpret_cast<const i8*>(row)[i];
    }
    return load<i32>(sums);
  }
};

}  // namespace tc::TC_ISA
