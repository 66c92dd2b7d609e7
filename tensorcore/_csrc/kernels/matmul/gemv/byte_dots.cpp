// The NT GEMV of int8 by int8.
#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

constexpr int kMaxK = 8192, kAheadBytes = 1024;

// Returns the sum of the values.
TC_INLINE i32 narrow_row(const u8* shorts, i64 length, i8v* to) {
  i32v sum = {};
  for (i64 i = 0; i < length; i += kVectorBytes, shorts += 2 * kVectorBytes, ++to) {
    *to = i8v(narrow(load<u16v>(shorts) & 0xff, load<u16v>(shorts + kVectorBytes) & 0xff));
    sum = dot_int8x4(splat<u8v>(1), *to, sum);
  }
  return add_lanes<i32>(sum);
}

// The weights are the instruction's first operand. If their signedness differs from it, flipping
// the top bit adds or subtracts 128, which is corrected by 128 * the sum of the row.
//
// A lone row waits on memory. So it reads eight streams at once, each of several runs end to end.
template <int kRows, bool kAlone = false>
void dot_rows(const GemvCall& call, i64 first_row) {
  constexpr int kRuns = kAlone ? 8 : 4;
  const i64 groups = (call.runs + kRuns - 1) / kRuns, gap = kAlone ? groups : 1;
  const int moved = (call.codes.format->is_signed ? 128 : 0) + kLeastLhsByte;
  const u8v flip = splat<u8v>(u8(moved));
  i8v rows[kRows][kMaxK / kVectorBytes];
  i32 excess[kRows];
  for (int i = 0; i < kRows; ++i) {
    const u8* row = call.rows + (first_row + i) * call.row_stride;
    excess[i] = moved * narrow_row(row, call.length, rows[i]);
  }
  const Lookahead prefetch(call, kVectorBytes, first_row / 2, (call.row_count + 1) / 2);
  const i64 steps = call.length / kVectorBytes, rest = call.length % kVectorBytes;
  // A last, partial step overlaps the one before it, and there the rows are zero.
  const i64 last_step = call.length - kVectorBytes;
  for (int i = 0; i < kRows && steps && rest; ++i) {
    const i8v values = load<i8v>(reinterpret_cast<const u8*>(rows[i]) + last_step);
    rows[i][steps] = lane_numbers<i8v>() >= i8(kVectorBytes - rest) ? values : i8v{};
  }

  for (i64 group = 0; group < groups; ++group) {
    const i64 first = kAlone ? group : group * kRuns;
    const u8* runs[kRuns];
    for (int j = 0; j < kRuns; ++j) runs[j] = Run(call, min(first + j * gap, call.runs - 1)).data;
    i32v sums[kRows][kRuns] = {};
    const auto add = [&](int j, u8v codes, i64 step) TC_LAMBDA {
      for (int i = 0; i < kRows; ++i) {
        sums[i][j] = pinned(dot_int8x4(codes ^ flip, rows[i][step], sums[i][j]));
      }
    };
    for (i64 step = 0; step < steps; ++step) {
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        if (kAlone) __builtin_prefetch(runs[j] + step * kVectorBytes + kAheadBytes);
        if (!kAlone) prefetch(first + j, step);
        add(j, load<u8v>(runs[j] + step * kVectorBytes), step);
      }
    }
    if (rest && steps) {
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) add(j, load<u8v>(runs[j] + last_step), steps);
    } else if (rest) {
      u8v last[kRuns] = {};
      for (int j = 0; j < kRuns; ++j) __builtin_memcpy(&last[j], runs[j], rest);
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) add(j, last[j], steps);
    }
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      i32* to = reinterpret_cast<i32*>(call.sums + (first_row + i) * call.sums_stride);
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        const i64 run = first + j * gap;
        if (run < call.runs) to[run] += add_lanes<i32>(sums[i][j]) - excess[i];
      }
    }
  }
}

void dot(const GemvCall* given) {
  const GemvCall call = *given;
  if (call.row_count == 1) return dot_rows<1, true>(call, 0);
  i64 row = 0;
  for (; row + 2 <= call.row_count; row += 2) dot_rows<2>(call, row);
  if (row < call.row_count) dot_rows<1>(call, row);
}

}  // namespace

const ByteDotKernels byte_dot_kernels = {kHasByteDot ? dot : nullptr, kMaxK};

}  // namespace tc::TC_ISA
