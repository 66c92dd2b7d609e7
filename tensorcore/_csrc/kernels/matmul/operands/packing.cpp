#include "kernels/matmul/operands/table.h"
#include "kernels/transform.h"
#include "shared/precision.h"
#include "simd/products.h"

namespace tc::TC_ISA {
namespace {

void round_values(float* values, i64 n, OperandRounding rounding) {
  const auto apply = [&](auto function) TC_LAMBDA {
    for (i64 i = 0; i < n; i += kLanes) store(values + i, function(load<f32v>(values + i)));
  };
  switch (rounding) {
    case kUnrounded:
      return;
    case kTf32:
      return apply([](f32v x) TC_LAMBDA { return round_to_tf32(x); });
    case kBfloat16:
      return apply([](f32v x) TC_LAMBDA { return round_to_bfloat16(x); });
    case kBig:
      return apply([](f32v x) TC_LAMBDA { return big_part(x); });
    case kSmall:
      return apply([](f32v x) TC_LAMBDA { return small_part(x); });
    case kBigAndSmall:
      return apply([](f32v x) TC_LAMBDA { return big_part(x) + small_part(x); });
    case kFiniteBig:
      return apply([](f32v x) TC_LAMBDA { return has_finite_value(x) ? big_part(x) : f32v{}; });
  }
}

template <class V>
void multiply(void* values, i64 n, double scale) {
  using T = Scalar<V>;
  transform<T, V, T>(values, values, n, [&](V x) TC_LAMBDA { return x * T(scale); });
}

// An offset is added to the rounded product.
template <Scaling kScaling, class V>
TC_INLINE V scaled(V code, V scale, V zero_or_offset) {
  if constexpr (kScaling == kZeroPoints) return (code - zero_or_offset) * scale;
  return kScaling == kOffsets ? code * scale + zero_or_offset : code * scale;
}

// One run, with a scale for each value or blocks of any length. `zeros` may be offsets.
template <class V, Scaling kScaling, class T = Scalar<V>>
TC_INLINE void rescale_run(T* values, i64 n, const T* scales, const T* zeros, i64 block,
                           i64 skipped) {
  constexpr int kStep = kLanesOf<V>;
  constexpr bool kHasZeros = kScaling != kScaled;
  const auto apply = [&](i64 i, V scale, V zero) TC_LAMBDA {
    store(values + i, scaled<kScaling>(load<V>(values + i), scale, zero));
  };
  if (block == 1) {
    for (i64 i = 0; i < n; i += kStep) {
      apply(i, load<V>(scales + i), kHasZeros ? load<V>(zeros + i) : V{});
    }
    return;
  }
  const bool aligned = (block | skipped) % (2 * kStep) == 0;
  for (i64 i = 0, which = 0, end = block - skipped; i < n; ++which, end += block) {
    const T scale = scales[which], zero = kHasZeros ? zeros[which] : 0;
    const i64 stop = min(end, n);
    for (; aligned && i < stop; i += 2 * kStep) {
      apply(i, splat<V>(scale), splat<V>(zero));
      apply(i + kStep, splat<V>(scale), splat<V>(zero));
    }
    for (; i + kStep <= stop; i += kStep) apply(i, splat<V>(scale), splat<V>(zero));
#pragma GCC unroll 1
    for (; i < stop; ++i) values[i] = pinned(scaled<kScaling>(values[i], scale, zero));
  }
}

// For blocks that end inside a vector. Which block each lane is in is the same for all runs, so it
// is worked out once.
template <Scaling kScaling>
TC_INLINE void rescale_by_lane(const Rescaling& work) {
  const int period = int(min<i64>(work.block, kLanes));
  const i64 whole = kLanes / work.block, rest = kLanes % work.block;
  const f32v centres = to_float(lane_numbers<i32v>()) + 0.5f;
  const float reciprocal = 1.0f / period;
  for (i64 i = 0, which = 0, remaining = work.block - work.skipped; i < work.length; i += kLanes) {
    const i32v block = to_int((centres + float(period - min<i64>(remaining, period))) * reciprocal);
    u8* at = work.values + 4 * i;
    i64 scale = 4 * which;
#pragma GCC unroll 2
    for (i64 run = 0; run < work.count; ++run, at += work.stride, scale += work.scale_stride) {
      const auto per_lane = [&](const u8* from) TC_LAMBDA {
        return pick(reinterpret_cast<const float*>(from + scale), block);
      };
      const f32v zero = kScaling == kScaled ? f32v{} : per_lane(work.zeros_or_offsets);
      store(at, scaled<kScaling>(load<f32v>(at), per_lane(work.scales), zero));
    }
    const bool crosses = remaining <= rest;
    which += whole + crosses, remaining += (work.block & -i64(crosses)) - rest;
  }
}

template <class V, Scaling kScaling>
void rescale_runs(const Rescaling* given) {
  using T = Scalar<V>;
  const Rescaling work = *given;
  // `pick` reaches half as many blocks as there are lanes.
  const bool can_pick = sizeof(T) == 4 && work.block > 1 + work.skipped % 2;
  if (can_pick && (work.block | work.skipped) % (2 * kLanes) && work.block < work.length) {
    return rescale_by_lane<kScaling>(work);
  }
  for (i64 run = 0; run < work.count; ++run) {
    const i64 at = run * work.scale_stride;
    rescale_run<V, kScaling>(reinterpret_cast<T*>(work.values + run * work.stride), work.length,
                             reinterpret_cast<const T*>(work.scales + at),
                             reinterpret_cast<const T*>(work.zeros_or_offsets + at), work.block,
                             work.skipped);
  }
}

template <class V>
void rescale(const Rescaling* work) {
  // Offsets are only ever added in float32.
  if (work->scaling == kOffsets) return rescale_runs<f32v, kOffsets>(work);
  (work->scaling == kScaled ? rescale_runs<V, kScaled> : rescale_runs<V, kZeroPoints>)(work);
}

void rescale_dense(const Rescaling* given) {
  Rescaling work = *given;
  if (work.length == 1) work.block = 1, work.skipped = 0;
  if (work.skipped == 0 && work.length % work.block == 0) work.length *= work.count, work.count = 1;
  const int shift = __builtin_ctzll(work.block);
  const bool can_pick = work.block >> shift == 1 && work.skipped % kLanes == 0;
  const i64 whole = can_pick ? work.length & -kLanes : 0;
  const i32v block_of_lane = lane_numbers<i32v>() >> min(shift, 31);
  for (i64 run = 0; run < work.count; ++run) {
    float* values = reinterpret_cast<float*>(work.values + run * work.stride);
    const float* scales = reinterpret_cast<const float*>(work.scales + run * work.scale_stride);
    for (i64 i = 0; i < whole; i += kLanes) {
      const float* first = scales + ((work.skipped + i) >> shift);
      const f32v scale = shift ? pick(first, block_of_lane) : load<f32v>(first);
      store(values + i, load<f32v>(values + i) * scale);
    }
    i64 i = whole, which = can_pick ? (work.skipped + whole) >> shift : 0;
    for (; i < work.length; ++which) {
      const i64 stop = min((which + 1) * work.block - work.skipped, work.length);
#pragma GCC unroll 1
      for (; i < stop; ++i) values[i] = pinned(values[i] * scales[which]);
    }
  }
}

void look_up(float* values, i64 n, const float* codebook, int bits) {
  for (i64 i = 0; i < n; i += kLanes) {
    // The lanes past the end may hold anything.
    const u32v codes = u32v(to_int(load<f32v>(values + i))) & ((1 << bits) - 1);
    if (bits <= 4) {
      store(values + i, lookup_floats(codebook, codes));
    } else {
      for (int lane = 0; lane < kLanes; ++lane) values[i + lane] = codebook[codes[lane]];
    }
  }
}

template <class Part>
TC_INLINE i32v integer_bits(const float* from, IntegerMap map) {
  return (to_int(load<f32v>(from) * map.scale) + map.offset) & i32(Part(-1));
}

void join_along(const float* from, i64 n, int group, IntegerMap map, void* to) {
  if (group == 2) {
    generate<u16>(to, n, [&](i64 i) TC_LAMBDA { return integer_bits<u16>(from + i, map); });
  } else {
    generate<u8>(to, n, [&](i64 i) TC_LAMBDA { return integer_bits<u8>(from + i, map); });
  }
}

template <class Part>
TC_INLINE void join_runs(const float* from, i64 stride, i64 n, IntegerMap map, i32* to) {
  for (i64 i = 0; i < n; i += kLanes) {
    i32v groups = {};
    for (int part = 0; part < int(4 / sizeof(Part)); ++part) {
      groups |= integer_bits<Part>(from + part * stride / 4 + i, map)
                << int(8 * sizeof(Part) * part);
    }
    store(to + i, groups);
  }
}

void join_across(const float* from, i64 stride, i64 n, int group, IntegerMap map, void* to) {
  if (group == 2) return join_runs<u16>(from, stride, n, map, static_cast<i32*>(to));
  join_runs<u8>(from, stride, n, map, static_cast<i32*>(to));
}

// Takes one segment from each of a vector's worth of rows.
template <class V>
TC_INLINE void transpose_tile(const u8* from, i64 from_stride, u8* to, i64 to_stride) {
  constexpr int kWords = 16 / sizeof(Scalar<V>);
  V rows[kWords];
  for (int i = 0; i < kWords; ++i) {
    rows[i] = V(load_segments(from + i * from_stride, kWords * from_stride));
  }
  if constexpr (kWords == 4) {
    interleave(rows[0], rows[2]);
    interleave(rows[1], rows[3]);
    interleave(rows[2], rows[3]);
  }
  interleave(rows[0], rows[1]);
  for (int i = 0; i < kWords; ++i) store(to + i * to_stride, rows[i]);
}

template <class V>
void transpose(const u8* from, i64 from_stride, i64 rows, i64 columns, u8* to, i64 to_stride) {
  using T = Scalar<V>;
  constexpr int kSize = sizeof(T), kRows = kLanesOf<V>, kColumns = 16 / kSize;
  if (rows < kRows || columns < kColumns) {
    for (i64 row = 0; row < rows; ++row) {
      for (i64 column = 0; column < columns; ++column) {
        store(to + column * to_stride + row * kSize,
              load<T>(from + row * from_stride + column * kSize));
      }
    }
    return;
  }
  // The last tile each way overlaps the one before it.
  for (i64 i = 0; i < rows; i += kRows) {
    const i64 row = min(i, rows - kRows);
    for (i64 j = 0; j < columns; j += kColumns) {
      const i64 column = min(j, columns - kColumns);
      // Prefetches one cache line of the next rows for each that is read here.
      for (int k = 0; k < kRows / 4; ++k) {
        __builtin_prefetch(from + (row + kRows + j / kColumns % 4 * (kRows / 4) + k) * from_stride +
                               column * kSize,
                           0, 2);
      }
      transpose_tile<V>(from + row * from_stride + column * kSize, from_stride,
                        to + column * to_stride + row * kSize, to_stride);
    }
  }
}

void copy_rows(const u8* from, i64 from_stride, i64 rows, i64 bytes, u8* to, i64 to_stride) {
  for (; rows > 0; --rows, from += from_stride, to += to_stride) {
    i64 i = 0;
    for (; i + kVectorBytes <= bytes; i += kVectorBytes) store(to + i, pinned(load<u8v>(from + i)));
    if (i < bytes) store(to + i, load_first(from + i, int(bytes - i) / 4));
  }
}

template <class T, int kWays, bool kUndo>
void deinterleave_steps(T* values, i64 n) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  for (; n > 0; n -= kWays * kCount, values += kWays * kCount) {
    T old[kWays * kCount];
    __builtin_memcpy(old, values, sizeof old);
    for (int lane = 0; lane < kCount; ++lane) {
      for (int way = 0; way < kWays; ++way) {
        const int natural = lane * kWays + way, deinterleaved = way * kCount + lane;
        values[kUndo ? natural : deinterleaved] = old[kUndo ? deinterleaved : natural];
      }
    }
  }
}

void deinterleave(void* values, i64 n, int size, int ways, bool undo) {
  if (size == 2) return deinterleave_steps<u16, 4, false>(static_cast<u16*>(values), n);
  const auto two = undo ? deinterleave_steps<u32, 2, true> : deinterleave_steps<u32, 2, false>;
  const auto four = undo ? deinterleave_steps<u32, 4, true> : deinterleave_steps<u32, 4, false>;
  const auto eight = undo ? deinterleave_steps<u32, 8, true> : deinterleave_steps<u32, 8, false>;
  (ways == 2 ? two : ways == 4 ? four : eight)(static_cast<u32*>(values), n);
}

// An unscaled code is from 2^-24 to 2^17, and a K-split has at most 2^13 terms.
bool has_headroom(const float* values, i64 n) {
  constexpr i32 kLeast = (127 - 102) << 23, kMost = (127 + 97) << 23;
  const auto lacks = [](i32v bits) TC_LAMBDA {
    bits &= INT32_MAX;
    return (bits > kMost) | ((bits < kLeast) & (bits > 0));
  };
  const i64 whole = n & -kLanes;
  i32v found = lacks(i32v(load_first(values + whole, int(n - whole))));
  for (i64 i = 0; i < whole; i += kLanes) found |= lacks(load<i32v>(values + i));
  return !any(found);
}

}  // namespace

const OperandKernels operand_kernels = {
    .round_values = round_values,
    .multiply = {multiply<f32v>, multiply<f64v>},
    .rescale = {rescale<f32v>, rescale<f64v>},
    .look_up = look_up,
    .join_along = join_along,
    .join_across = join_across,
    .rescale_dense = rescale_dense,
    .transpose = {transpose<u32v>, transpose<u64v>},
    .copy_rows = copy_rows,
    .deinterleave = deinterleave,
    .has_headroom = has_headroom,
};

}  // namespace tc::TC_ISA
