// The large operand of a GEMV, read one step at a time.
#pragma once

#include "kernels/matmul/operands/code_readers.h"
#include "kernels/matmul/gemv/table.h"

namespace tc::TC_ISA {

// One run of the weights.
struct Run {
  const u8* data;
  int first_bit;
  i64 first_scale;

  Run() = default;
  TC_INLINE Run(const GemvCall& call, i64 index) {
    const i64 position = call.position + index * call.run_stride;
    data = call.data + (position >> 3), first_bit = position & 7;
    first_scale = index * call.scale_stride;
  }
};

// What one pass over the weights prefetches. Several passes each take a share, so that memory is
// busy during all of them.
struct Lookahead {
  const u8* start;
  i64 stride;
  i64 step_bytes;

  TC_INLINE Lookahead(const GemvCall& call, int step_values, i64 pass, i64 passes)
      : stride(call.upcoming_stride),
        step_bytes((u32(step_values * call.upcoming_bits) - 1) / u32(8 * passes) + 1) {
    start = call.upcoming + pass * (call.length / step_values) * step_bytes;
  }

  TC_INLINE void operator()(i64 run, i64 step) const {
    __builtin_prefetch(start + run * stride + step * step_bytes, 0, 2);
  }
};

// Whether a step's codes still lack their scale. Offsets are added to each weight first: summing
// them apart would lose the digits of the weights in which the offset cancels the scaled code.
template <Scaling kScaling>
constexpr bool kScalesLate = kScaling == kScaled || kScaling == kZeroPoints;

// A reader and the block scales. No block ends inside a step, or else inside a lane's codes.
template <class R, Scaling kScaling>
class Weights {
 public:
  using V = typename R::Vector;

  // The values of one step are `codes * scale * unit()`, with no `scale` unless kScalesLate.
  struct Step {
    V codes[R::kVectors];
    V scale;

    TC_INLINE V scaled(int v) const { return kScalesLate<kScaling> ? codes[v] * scale : codes[v]; }
  };

  TC_INLINE explicit Weights(const GemvCall& call)
      : reader_(call.codes),
        call_(call),
        step_bytes_(R::kStep / 8 * call.codes.format->bits),
        block_of_lane_(lane_numbers<i32v>() * R::kWays >> min(call.block_shift, 31)) {}

  TC_INLINE Scalar<V> unit() const { return reader_.unit(); }

  TC_INLINE Step read(const Run& run, i64 step) const {
    const u8* from = address(run, step);
    if (kReadsAnyWidth<R> && __builtin_expect(from >= call_.tail, 0)) {
      from = call_.padded_tail + (from - call_.tail);
    }
    return decode(run, from, step);
  }

  // The last n values of a run, fewer than a step. The other lanes are finite.
  TC_INLINE Step read_last(const Run& run, i64 step, int n) const {
    const u8* from = address(run, step);
    if constexpr (kReadsAnyWidth<R>) {
      return first_values(read(run, step), n);
    } else if constexpr (R::kVectors == 1) {
      Step last = {};
      last.codes[0] = V(load_first(from, (n * R::kBits + 31) / 32));
      return last;
    } else {
      u8 bytes[2 * kVectorBytes] = {};
      __builtin_memcpy(bytes, from, (n * R::kBits + 7 + run.first_bit) / 8);
      const Step last = decode(run, bytes, step);
      if constexpr (kScaling != kUnscaled && R::kWays > 1) return first_values(last, n);
      return last;
    }
  }

 private:
  // Lanes past the end have picked up the next run's codes and scales, which may not be finite.
  TC_INLINE Step first_values(Step step, int n) const {
    const i32v firsts = lane_numbers<i32v>() * R::kWays;
    for (int v = 0; v < R::kVectors; ++v) {
      step.codes[v] = firsts + v * (R::kWays > 1 ? 1 : kLanes) < n ? step.codes[v] : V{};
    }
    if constexpr (R::kWays > 1) step.scale = firsts < n ? step.scale : V{};
    return step;
  }

  TC_INLINE const u8* address(const Run& run, i64 step) const {
    return run.data + step * (kReadsAnyWidth<R> ? step_bytes_ : R::kBytes);
  }

  TC_INLINE Step decode(const Run& run, const u8* from, i64 step) const {
    Step found = {};
    reader_(from, run.first_bit, found.codes);
    if constexpr (kScaling != kUnscaled) {
      const i64 block = run.first_scale + ((call_.skipped + step * R::kStep) >> call_.block_shift);
      found.scale = per_lane(call_.scales + block);
      if constexpr (kScaling == kZeroPoints) {
        const f32v zero = per_lane(call_.zeros_or_offsets + block);
        for (V& codes : found.codes) codes -= zero;
      } else if constexpr (kScaling == kOffsets) {
        const f32v offset = per_lane(call_.zeros_or_offsets + block);
        if (__builtin_expect(call_.has_exact_products, 1)) {
          for (V& codes : found.codes) codes = fma(codes, found.scale, offset);
        } else {
          for (V& codes : found.codes) codes = codes * found.scale + offset;
        }
      }
    }
    return found;
  }

  TC_INLINE f32v per_lane(const float* from) const {
    return R::kWays == 1 ? splat<f32v>(*from) : pick(from, block_of_lane_);
  }

  R reader_;
  const GemvCall call_;
  i64 step_bytes_;
  i32v block_of_lane_;
};

constexpr int kAnyM = INT32_MAX;
constexpr Isa kNarrowerIsa = kVectorBytes == 64 ? kAvx2 : kGeneric;

template <class R>
constexpr GemvKernel table_row(GemvFunction multiply, int max_m) {
  const int min_block = R::kWays > 1 || R::kStep < kMinScaleBlock ? kMinScaleBlock : R::kStep;
  return {multiply, R::kStep, R::kWays, max_m, min_block, R::kVectors > 1, kReadsAnyWidth<R>};
}

}  // namespace tc::TC_ISA
