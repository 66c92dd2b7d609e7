// Packs blocks as pairs of bfloat16, where their sums will have the same bits as in float32.
//
// A pair has its first value in the high half, which `dot_bfloat16` adds first. So only flushing
// could tell it from two steps in float32. A bfloat16 from 2^-56 up is a multiple of 2^-63; the
// product of two, and any sum of those, is then a multiple of 2^-126, and never subnormal.
#pragma once

#include "kernels/matmul/gemm/panel_shape.h"
#include "kernels/matmul/gemm/table.h"

#if TC_BF16
namespace tc::TC_ISA {

struct Bfloat16Arithmetic {
  using Vector = f32v;
  static TC_INLINE f32v multiply_add(f32v a, f32v b, f32v sum) {
    return pinned(dot_bfloat16(as_uint(a), as_uint(b), sum));
  }
};

// Checks that each value is exact in bfloat16, finite, and zero or at least 2^-56. V has the bits
// of float32 or of bfloat16.
template <class V>
class PairCheck {
  using T = Scalar<V>;
  static constexpr int kFraction = 8 * sizeof(T) - 9;

 public:
  TC_INLINE V operator()(V word) {
    const V magnitude = word & T(T(-1) >> 1);
    bits_ |= word;
    below_least_ = min(below_least_, magnitude - 1);  // zero wraps to the top
    greatest_ = max(greatest_, magnitude);
    return word;
  }

  TC_INLINE bool has_failed() const {
    constexpr T kLeast = (127 - 56) << kFraction, kInfinity = 255 << kFraction;
    const V dropped = bits_ & T((1 << (kFraction - 7)) - 1);
    const auto failed = (dropped != 0) | (below_least_ < T(kLeast - 1)) | (greatest_ >= kInfinity);
    return any(i32v(failed) != 0);
  }

 private:
  V bits_ = {}, below_least_ = ~V{}, greatest_ = {};
};

inline bool pair_rows(const u8* from, i64 stride, i64 rows, i64 k_groups, u8* to, i64 to_stride) {
  PairCheck<u32v> check;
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
  PairCheck<u32v> check;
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

// Up to a vector of stored bfloat16, and then zeros.
TC_INLINE u16v load_values(const u8* from, i64 count) {
  if (count >= 2 * kLanes) return load<u16v>(from);
  u16v values = {};
  if (count > 0) __builtin_memcpy(&values, from, 2 * count);
  return values;
}

inline bool pair_stored_rows(const Runs* runs, u8* to, i64 to_stride) {
  PairCheck<u16v> check;
  const i64 length = runs->length, stride = runs->stride >> 3;
  const u8* from = runs->data + (runs->position >> 3);
  for (i64 rows = runs->count; rows > 0; --rows, from += stride, to += to_stride) {
    for (i64 i = 0; i < length; i += 2 * kLanes) {
      // Short rows end before the hardware prefetcher has started.
      __builtin_prefetch(from + 4 * stride + 2 * i);
      const u32v pairs = u32v(check(load_values(from + 2 * i, length - i)));
      store(to + 2 * i, pairs << 16 | pairs >> 16);
    }
  }
  return !check.has_failed();
}

inline bool pair_stored_panels(const Runs* runs, u8* to) {
  PairCheck<u16v> check;
  const i64 count = runs->count, length = runs->length, stride = runs->stride >> 3;
  const i64 panel_stride = (count + 1) / 2 * kPanelBytes;
  const u8* from = runs->data + (runs->position >> 3);
  for (i64 k = 0; k < count; k += 2, from += 2 * stride, to += kPanelBytes) {
    for (i64 i = 0; i < length; i += 2 * kLanes) {
      __builtin_prefetch(from + 8 * stride + 2 * i), __builtin_prefetch(from + 9 * stride + 2 * i);
      const u16v rows[2] = {
          check(load_values(from + 2 * i, length - i)),
          check(load_values(from + stride + 2 * i, k + 1 < count ? length - i : 0))};
      u8* at = to + 4 * i / kPanelBytes * panel_stride + 4 * i % kPanelBytes;
      TC_UNROLL
      for (int half = 0; half < 2; ++half) {
        const auto widened = [&](int row) TC_LAMBDA {
          return u32v(widen(reinterpret_cast<const u16*>(rows + row) + half * kLanes));
        };
        store(at + half * kVectorBytes, widened(0) << 16 | widened(1));
      }
    }
  }
  return !check.has_failed();
}

}  // namespace tc::TC_ISA
#endif
