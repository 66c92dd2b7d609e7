#include "kernels/matmul/gemv/byte_dots.h"

#include "kernels/matmul/gemv/weights.h"

namespace tc::TC_ISA {
namespace {

constexpr int kRuns = 4;

// Returns the sum of the values.
TC_INLINE i32 narrow_row(const u8* pairs, i64 length, i8v* to) {
  i32v sum = {};
  for (i64 i = 0; i < length; i += kVectorBytes, pairs += 2 * kVectorBytes, ++to) {
    *to = i8v(narrow(load<u16v>(pairs) & 0xff, load<u16v>(pairs + kVectorBytes) & 0xff));
    sum = dot_quads(splat<u8v>(1), *to, sum);
  }
  return add_lanes<i32>(sum);
}

// The weights take the instruction's left side. If their sign is not that side's, flipping the top
// bit moves them all by 128, which the sum of a row takes back.
template <int kRows>
void dot_rows(const ThinProduct& product, i64 first_row) {
  const int moved = (product.codes.format->is_signed ? 128 : 0) + kLeastLeftByte;
  const u8v flip = splat<u8v>(u8(moved));
  i8v rows[kRows][kLongestByteDot / kVectorBytes];
  i32 excess[kRows];
  for (int i = 0; i < kRows; ++i) {
    const u8* row = product.rows + (first_row + i) * product.row_stride;
    excess[i] = moved * narrow_row(row, product.length, rows[i]);
  }
  const Lookahead prefetch(product, kVectorBytes, first_row / 2, (product.row_count + 1) / 2);
  const i64 steps = product.length / kVectorBytes, rest = product.length % kVectorBytes;

  for (i64 first = 0; first < product.runs; first += kRuns) {
    const u8* runs[kRuns];
    for (int j = 0; j < kRuns; ++j) runs[j] = Run(product, min(first + j, product.runs - 1)).data;
    i32v sums[kRows][kRuns] = {};
    const auto add = [&](int j, u8v codes, i64 step) TC_LAMBDA {
      for (int i = 0; i < kRows; ++i) {
        sums[i][j] = pinned(dot_quads(codes ^ flip, rows[i][step], sums[i][j]));
      }
    };
    for (i64 step = 0; step < steps; ++step) {
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        prefetch(first + j, step);
        add(j, load<u8v>(runs[j] + step * kVectorBytes), step);
      }
    }
    if (rest) {
      u8v last[kRuns] = {};
      for (int j = 0; j < kRuns; ++j) {
        __builtin_memcpy(&last[j], runs[j] + steps * kVectorBytes, rest);
      }
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) add(j, last[j], steps);
    }
    TC_UNROLL
    for (int i = 0; i < kRows; ++i) {
      i32* to = reinterpret_cast<i32*>(product.sums + (first_row + i) * product.sums_stride);
      TC_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        if (first + j < product.runs) to[first + j] += add_lanes<i32>(sums[i][j]) - excess[i];
      }
    }
  }
}

void dot(const ThinProduct* given) {
  const ThinProduct product = *given;
  i64 row = 0;
  for (; row + 2 <= product.row_count; row += 2) dot_rows<2>(product, row);
  if (row < product.row_count) dot_rows<1>(product, row);
}

}  // namespace

const ByteDotKernels byte_dot_kernels = {kHasByteDot ? dot : nullptr};

}  // namespace tc::TC_ISA
