// How the values of a reduction or a scan reach its reducers, and how results reach the output.
#pragma once

#include "cast/convert.h"
#include "runtime/words.h"

namespace tc::cuda {

// How eight words lie in memory, wherever they start.
enum Access {
  kAnywhere,
  kAligned,  // each on its own boundary
  kPacked,   // as one aligned run
};

struct Reading {
  Format format;
  Codec cast;  // that the values go through first
  Codec carrier;
  int columns;  // neighbouring results, whose codes are loaded as one word
  Access access;
};

struct Writing {
  Format result;
  Codec target;
  bool packs;  // whether the results of a full span are one aligned run
};

// Up to eight values of a result. Their places are bits of the output, or else their indices.
struct Span {
  i64 bit;
  i64 step;
  i64 place;
  i64 place_step;
  int count;
};

TC_INLINE Run load_span(const u8* data, const Span& span, const Reading& reading) {
  const int bits = reading.format.bits * reading.columns;
  const u8* at = data + (span.bit >> 3);
  if (reading.access == kPacked && span.count == kRun) return load_packed_run(at, bits);
  const bool aligned = reading.access != kAnywhere && bits % 8 == 0;
  Run run{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i >= span.count) continue;
    run.codes[i] = aligned ? load_word(at + i * (span.step >> 3), bits)
                           : load_code(data, span.bit + i * span.step, bits);
  }
  return run;
}

TC_INLINE bool is_e4m3fn(const Format& format) {
  return format.bits == 8 && format.exponent_bits == 4 && format.mantissa_bits == 3 &&
         format.bias == 7 && format.specials == kFn;
}

template <class T>
TC_INLINE T carried(u64 word, int column, const Reading& reading) {
  const u64 code = word >> column * reading.format.bits & low_bits(reading.format.bits);
  // The hardware decodes these two in half the instructions. It drops only the sign of a NaN.
  const Format& seen = reading.cast.format;
  if (sizeof(T) == 4 && seen.kind == kFloat) {
    if (is_ieee(seen, 5, 2)) return value_of<T>(code_of(from_float16(u16(code << 8))));
    if (kConvertsE4m3 && is_e4m3fn(seen)) return value_of<T>(code_of(from_e4m3fn(u8(code))));
  }
  const u64 cast = convert(code, reading.format, reading.cast, 0);
  return value_of<T>(convert(cast, reading.cast.format, reading.carrier, 0));
}

// The output is new, so its values are aligned. If the target raises, nothing is written but
// `misfit`: the first index in the output that does not fit, then the result at `wanted`.
struct Writer {
  u8* data;
  RandomBits random_bits;
  u64* overflowed;
  i64 wanted;

  TC_INLINE u64 narrowed(u64 result, i64 place, const Writing& writing) const {
    const i64 index = i64(u64(place) / u32(writing.target.format.bits));
    const u32 word = writing.target.rounding == kStochastic ? random_word(random_bits, index) : 0;
    const u64 code = convert(result, writing.result, writing.target, word);
    if (writing.target.overflow != kRaise) return code;
    if (code != 0) atomicMin(overflowed, u64(index));
    if (index == wanted) overflowed[1] = result;
    return code;
  }

  TC_INLINE void store(u64 code, i64 place, const Writing& writing) const {
    const int bits = writing.target.format.bits;
    if (writing.target.overflow == kRaise) return;
    if (bits % 8 == 0) return store_word(data + (place >> 3), bits, code);
    store_code(data, place, bits, code);
  }

  // `result_at` is called once for each value of the span, in order.
  template <class ResultAt>
  TC_INLINE void write(const Span& span, const Writing& writing, ResultAt result_at) const {
    Run run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i >= span.count) continue;
      run.codes[i] = narrowed(result_at(i), span.place + i * span.place_step, writing);
    }
    if (writing.packs && span.count == kRun && writing.target.overflow != kRaise) {
      return store_packed_run(data + (span.place >> 3), writing.target.format.bits, run);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < span.count) store(run.codes[i], span.place + i * span.place_step, writing);
    }
  }
};

}  // namespace tc::cuda
