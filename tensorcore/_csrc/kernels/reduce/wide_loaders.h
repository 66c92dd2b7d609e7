// Loaders into 64-bit lanes: `read(from, v)` gives vector v, for v < 4.
//
// Narrow values leave headroom in a double, so `kRun` rows can `join` by a plain add or multiply.
// Only their result needs the reducer's compensated or range-checked merge.
#pragma once

#include "kernels/reduce/row_blocks.h"

namespace tc::TC_ISA {

// Floats as doubles, and integers as their 64 bits.
template <class Stored>
struct WideLoader {
  using Code = Stored;
  static constexpr i64 kRun = 1;
  TC_INLINE WideLoader(const Rows&, const ReductionSettings&) {}
  TC_INLINE f64v read(const Code* from, int v) const {
    if constexpr (sizeof(Code) == 8) {
      return load<f64v>(from + v * kHalf);
    } else {
      return as_float(widen(from + v * kHalf));
    }
  }
};

// For Count, whose masks expect 32 bits in the high half.
struct HighWords : WideLoader<u32> {
  using WideLoader::WideLoader;
  TC_INLINE f64v read(const u32* from, int v) const {
    return as_float(widen(from + v * kHalf) << 32);
  }
};

struct Int32AsDoubles : WideLoader<i32> {
  using WideLoader::WideLoader;
  TC_INLINE f64v read(const i32* from, int v) const { return widen_to_doubles(from + v * kHalf); }
};

// These sums are exact. A norm's magnitudes have to be taken before them.
struct Int32Terms : Int32AsDoubles {
  static constexpr i64 kRun = kRowBlock;
  TC_INLINE Int32Terms(const Rows& rows, const ReductionSettings& settings)
      : Int32AsDoubles(rows, settings), keep(i64(settings.keep)) {}
  TC_INLINE f64v read(const i32* from, int v) const {
    return as_float(as_int(Int32AsDoubles::read(from, v)) & keep);
  }
  static TC_INLINE f64v join(f64v a, f64v b) { return a + b; }
  i64 keep;
};

// Half a row block of float32 factors cannot leave a double's range.
struct FloatFactors : WideLoader<float> {
  using WideLoader::WideLoader;
  static constexpr i64 kRun = kRowBlock / 2;
  static TC_INLINE f64v join(f64v a, f64v b) { return a * b; }
};

// Once inlined, the four reads of one address share a single decode.
template <class Loader>
struct DecodedFactors : FloatFactors {
  using Code = typename Loader::Code;
  TC_INLINE DecodedFactors(const Rows& rows, const ReductionSettings& settings)
      : FloatFactors(rows, settings), loader(*rows.format) {}
  TC_INLINE f64v read(const Code* from, int v) const {
    f32v decoded[2];
    loader(from, decoded[0], decoded[1]);
    return widened(decoded[v / 2], v % 2);
  }
  Loader loader;
};

}  // namespace tc::TC_ISA
