// Loading the values of a reduction or a scan, and storing its results.
#pragma once

#include "cast/convert.h"
#include "runtime/words.h"

namespace tc::cuda {

// How eight words lie in memory, wherever they start.
enum Access {
  kAnywhere,
  kAligned,     // each on its own boundary
  kContiguous,  // as one contiguous, aligned run
};

struct Loading {
  Format format;
  Codec cast;  // applied before the conversion to the compute type
  Codec compute;
  int columns;  // neighbouring results, whose codes are loaded as one word
  Access access;
};

struct Storing {
  Format result;
  Codec target;
  bool contiguous;  // whether the results of a full slice are one aligned run
};

// Up to eight values of a result. `place` is a bit offset in the output, or else an index.
struct Slice {
  i64 bit;
  i64 step;
  i64 place;
  i64 place_step;
  int count;
};

TC_INLINE Run load_slice(const u8* data, const Slice& slice, const Loading& loading) {
  const int bits = loading.format.bits * loading.columns;
  const u8* at = data + (slice.bit >> 3);
  if (loading.access == kContiguous && slice.count == kRun) return load_packed_run(at, bits);
  const bool aligned = loading.access != kAnywhere && bits % 8 == 0;
  Run run{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i >= slice.count) continue;
    run.codes[i] = aligned ? load_word(at + i * (slice.step >> 3), bits)
                           : load_code(data, slice.bit + i * slice.step, bits);
  }
  return run;
}

TC_INLINE bool is_e4m3fn(const Format& format) {
  return format.bits == 8 && format.exponent_bits == 4 && format.mantissa_bits == 3 &&
         format.bias == 7 && format.specials == kFn;
}

template <class T>
TC_INLINE T decoded(u64 word, int column, const Loading& loading) {
  const u64 code = word >> column * loading.format.bits & low_bits(loading.format.bits);
  // The hardware decodes these two in half the instructions. It drops only the sign of a NaN.
  const Format& seen = loading.cast.format;
  if (sizeof(T) == 4 && seen.kind == kFloat) {
    if (is_ieee(seen, 5, 2)) return value_of<T>(code_of(from_float16(u16(code << 8))));
    if (kConvertsE4m3 && is_e4m3fn(seen)) return value_of<T>(code_of(from_e4m3fn(u8(code))));
  }
  const u64 cast = convert(code, loading.format, loading.cast, 0);
  return value_of<T>(convert(cast, loading.cast.format, loading.compute, 0));
}

// The output is new, so its values are aligned. If the target raises, nothing is written but
// `overflowed`: the first index in the output that overflows, then the result at `wanted`.
struct Storer {
  u8* data;
  RandomBits random_bits;
  u64* overflowed;
  i64 wanted;

  TC_INLINE u64 encoded(u64 result, i64 place, const Storing& storing) const {
    const i64 index = i64(u64(place) / u32(storing.target.format.bits));
    const u32 word = storing.target.rounding == kStochastic ? random_word(random_bits, index) : 0;
    const u64 code = convert(result, storing.result, storing.target, word);
    if (storing.target.overflow != kRaise) return code;
    if (code != 0) atomicMin(overflowed, u64(index));
    if (index == wanted) overflowed[1] = result;
    return code;
  }

  TC_INLINE void store(u64 code, i64 place, const Storing& storing) const {
    const int bits = storing.target.format.bits;
    if (storing.target.overflow == kRaise) return;
    if (bits % 8 == 0) return store_word(data + (place >> 3), bits, code);
    store_code(data, place, bits, code);
  }

  // `result_at` is called once for each value of the slice, in order.
  template <class ResultAt>
  TC_INLINE void write(const Slice& slice, const Storing& storing, ResultAt result_at) const {
    Run run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i >= slice.count) continue;
      run.codes[i] = encoded(result_at(i), slice.place + i * slice.place_step, storing);
    }
    if (storing.contiguous && slice.count == kRun && storing.target.overflow != kRaise) {
      return store_packed_run(data + (slice.place >> 3), storing.target.format.bits, run);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < slice.count) store(run.codes[i], slice.place + i * slice.place_step, storing);
    }
  }
};

}  // namespace tc::cuda
