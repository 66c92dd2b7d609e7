// Packed float32 blocks again as pairs of bfloat16, where their sums will have the same bits.
//
// A pair has its first value in the high half, which `dot_bfloat16` adds first. So only flushing
// could tell it from two steps in float32. A bfloat16 from 2^-56 up is a multiple of 2^-63; the
// product of two, and any sum of those, is then a multiple of 2^-126, and never subnormal.
#pragma once

#include "kernels/matmul/gemm/panel_shape.h"

#if TC_BF16
namespace tc::TC_ISA {

struct Bfloat16Arithmetic {
  using Vector = f32v;
  static TC_INLINE f32v multiply_add(f32v a, f32v b, f32v sum) {
    return pinned(dot_bfloat16(as_uint(a), as_uint(b), sum));
  }
};

// Checks that each float32 is exact in bfloat16, finite, and zero or at least 2^-56.
class PairCheck {
 public:
  TC_INLINE u32v operator()(u32v word) {
    const u32v magnitude = word & Ieee<f32v>::kMagnitude;
    bits_ |= word;
    below_least_ = min(below_least_, magnitude - 1);  // zero wraps to the top
    greatest_ = max(greatest_, magnitude);
    return word;
  }

  TC_INLINE bool has_failed() const {
    constexpr u32 kLeast = (127 - 56) << 23, kInfinity = Ieee<f32v>::kInfinity;
    return any((bits_ << 16 != 0) | (below_least_ < kLeast - 1) | (greatest_ >= kInfinity));
  }

 private:
  u32v bits_ = {}, below_least_ = ~u32v{}, greatest_ = {};
};

inline bool pair_rows(const u8* from, i64 stride, i64 rows, i64 k_groups, u8* to, i64 to_stride) {
  PairCheck check;
  const auto join = [&](u8v first, u8v second) TC_LAMBDA {
    const u64v a = u64v(check(u32v(first))), b = u64v(check(u32v(second)));
    return narrow(i64v(a | a >> 48), i64v(b | b >> 48));
  };
  for (; rows > 0; --rows, from += stride, to += to_stride) {
    i64 i = 0;
    for (; i + 2 * kLanes <= k_groups; i += 2 * kLanes) {
      store(to + 2 * i, join(load<u8v>(from + 4 * i), load<u8v>(from + 4 * i + kVectorBytes)));
    }
    if (const int rest = int(k_groups - i)) {
      store(to + 2 * i, join(load_first(from + 4 * i, min(rest, kLanes)),
                             load_first(from + 4 * i + kVectorBytes, max(rest - kLanes, 0))));
    }
    if (check.has_failed()) return false;
  }
  return true;
}

inline bool pair_panels(const u8* from, i64 columns, i64 k_groups, u8* to) {
  PairCheck check;
  for (; columns > 0; columns -= kPanelBytes / 4, from += k_groups * kPanelBytes) {
    // A last panel's spare columns hold anything.
    u32v kept[kPanelVectors];
    for (int j = 0; j < kPanelVectors; ++j) {
      kept[j] = u32v(lane_numbers<i32v>() + j * kLanes < i32(columns));
    }
    for (i64 group = 0; group < k_groups; group += 2, to += kPanelBytes) {
      TC_UNROLL
      for (int j = 0; j < kPanelVectors; ++j) {
        const u8* at = from + group * kPanelBytes + j * kVectorBytes;
        const u32v second = group + 1 < k_groups ? load<u32v>(at + kPanelBytes) : u32v{};
        store(to + j * kVectorBytes,
              check(load<u32v>(at) & kept[j]) | check(second & kept[j]) >> 16);
      }
    }
    if (check.has_failed()) return false;
  }
  return true;
}

}  // namespace tc::TC_ISA
#endif
