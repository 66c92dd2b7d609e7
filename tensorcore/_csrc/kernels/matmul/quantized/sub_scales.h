// Unpacks one span's sub-scales or sub-offsets: integers of up to 8 bits, from 16 packed bytes.
#pragma once

#include "kernels/matmul/quantized/planes.h"

namespace tc::TC_ISA {

constexpr int kSpanSteps = kSpan / (4 * kVectorBytes);  // when a lane has 16 values
constexpr int kSubScaleBytes = 16;

// For step i, gives 32-bit lane j the sub-scale numbered `(order[j] + i * kLanes) >> shift`. If V
// has 16-bit lanes, both halves get it. Each is shifted to the top of its lane, and then down.
template <class V, bool kIsSigned>
class SubScalePicker {
  static constexpr int kBits = 8 * sizeof(Scalar<V>);

 public:
  TC_INLINE SubScalePicker(int bits, i32v order, int shift) {
    for (int i = 0; i < kSpanSteps; ++i) {
      const i32v starts = ((order + i * kLanes) >> shift) * bits;
      const i32v shifts = kBits - bits - (starts & 7);
      bytes_[i] = u8v((starts >> 3) * 0x01010101 + (kBits == 16 ? 0x01000100 : 0x03020100));
      up_[i] = V(kBits == 16 ? splat<i32v>(0x10001) << shifts : shifts);
    }
    down_ = pinned(splat<V>(Scalar<V>(kBits == 16 ? 1 << bits : kBits - bits)));
  }

  // AVX2 cannot shift 16-bit lanes by different counts, but it can multiply them.
  TC_INLINE V operator()(u8v packed, int i) const {
    const auto picked = as_uint(V(lookup(packed, bytes_[i])));
    if constexpr (kBits == 16) {
      const u16v top = picked * u16v(up_[i]);
      return kIsSigned ? multiply_high(V(top), down_) : V(multiply_high(top, u16v(down_)));
    } else {
      const u32v top = picked << u32v(up_[i]);
      return kIsSigned ? V(top) >> down_ : V(top >> u32v(down_));
    }
  }

 private:
  u8v bytes_[kSpanSteps];
  V up_[kSpanSteps], down_;
};

// A SubScalePicker<i16v, true> in half the instructions, for int8 and a span of two steps.
class SignedBytePicker {
 public:
  TC_INLINE SignedBytePicker(int, i32v order, int shift)
      : bytes_(u8v(((order >> shift) | (order + kLanes) >> shift << 8) * 0x10001)) {}

  TC_INLINE i16v operator()(u8v packed, int i) const {
    return multiply_byte_pairs(u8v(splat<u16v>(i ? 0x100 : 1)), i8v(lookup(packed, bytes_)));
  }

 private:
  u8v bytes_;
};

}  // namespace tc::TC_ISA
