// Gathers and scatters patches (strided 2-D blocks) of values of whole bytes.
#pragma once

#include "kernels/iterator/table.h"
#include "kernels/zip.h"

namespace tc::TC_ISA {
namespace {

// Below this, a call to memcpy costs more than moving a row's values one by one.
constexpr i64 kShortRow = 8;

// Calls `visit(row, column, offset from the first value)`, with the smaller stride innermost.
template <class Visit>
TC_INLINE void for_each_value(i64 rows, i64 row_stride, i64 columns, i64 stride, Visit visit) {
  const bool by_column = columns < kShortRow ||
                         (row_stride != 0 && __builtin_llabs(row_stride) < __builtin_llabs(stride));
  if (by_column && rows >= kShortRow) {
    for (i64 column = 0; column < columns; ++column) {
#pragma GCC unroll 4
      for (i64 row = 0; row < rows; ++row) visit(row, column, row * row_stride + column * stride);
    }
    return;
  }
  for (i64 row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (i64 column = 0; column < columns; ++column) {
      visit(row, column, row * row_stride + column * stride);
    }
  }
}

// With a constant step, the compiler turns this into vector loads and shuffles.
template <int kStep, class Code>
__attribute__((noinline)) void gather_row(const u8* __restrict from, i64 n, Code* __restrict to) {
  for (i64 i = 0; i < n; ++i) store(to + i, load<Code>(from + i * kStep * i64(sizeof(Code))));
}

template <class Code>
using RowGatherer = void (*)(const u8* from, i64 n, Code* to);

template <class Code>
TC_INLINE RowGatherer<Code> row_gatherer(i64 stride) {
  constexpr i64 kBits = 8 * sizeof(Code);
  if (stride == -kBits) return gather_row<-1, Code>;
  if (stride == 0) return gather_row<0, Code>;
  if (stride == kBits) return gather_row<1, Code>;
  if (stride == 2 * kBits) return gather_row<2, Code>;
  if (stride == 3 * kBits) return gather_row<3, Code>;
  if (stride == 4 * kBits) return gather_row<4, Code>;
  return nullptr;
}

template <class Code>
constexpr int kSide = 16 / sizeof(Code);

// Transposes contiguous columns, in squares. The last square of each axis overlaps the one before.
template <class Code>
void gather_squares(const u8* first, i64 rows, i64 columns, i64 stride, Code* tile, i64 pitch) {
  typedef Code Line __attribute__((vector_size(16)));
  constexpr int kN = kSide<Code>;
  for (i64 j = 0; j < columns; j += kN) {
    for (i64 i = 0; i < rows; i += kN) {
      const i64 row = min(i, rows - kN), column = min(j, columns - kN);
      const u8* from = first + column * stride + row * sizeof(Code);
      Code* to = tile + row * pitch + column;
      Line lines[kN];
#pragma GCC unroll 16
      for (int k = 0; k < kN; ++k, from += stride) lines[k] = load<Line>(from);
      transpose(lines, [](Line& a, Line& b) TC_LAMBDA {
        const Line first = zip<0>(a, b);
        b = zip<1>(a, b), a = first;
      });
#pragma GCC unroll 16
      for (int k = 0; k < kN; ++k, to += pitch) store(to, lines[k]);
    }
  }
}

// The tile's rows are `pitch` containers apart.
template <class Code>
void gather_bytes(const Patch patch, Code* tile, i64 pitch) {
  const u8* first = patch.data + patch.position / 8;
  const i64 rows = patch.rows, row_stride = patch.row_stride / 8, columns = patch.columns;
  if (patch.stride == patch.bits && columns * sizeof(Code) > 8 * kVectorBytes) {
    for (i64 row = 0; row < rows; ++row) {
      __builtin_memcpy(tile + row * pitch, first + row * row_stride, columns * sizeof(Code));
    }
  } else if (const auto gatherer = row_gatherer<Code>(patch.stride);
             gatherer && columns >= kShortRow) {
    for (i64 row = 0; row < rows; ++row) {
      gatherer(first + row * row_stride, columns, tile + row * pitch);
    }
  } else if (patch.row_stride == patch.bits && min(rows, columns) >= kSide<Code>) {
    gather_squares(first, rows, columns, patch.stride / 8, tile, pitch);
  } else {
    for_each_value(rows, row_stride, columns, patch.stride / 8,
                   [&](i64 row, i64 column, i64 offset) TC_LAMBDA {
                     store(tile + row * pitch + column, load<Code>(first + offset));
                   });
  }
}

template <class Code>
void scatter_bytes(const Patch patch, const Code* tile) {
  u8* first = patch.data + patch.position / 8;
  const i64 row_stride = patch.row_stride / 8, columns = patch.columns;
  if (columns >= kShortRow && patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row, tile += columns) {
      __builtin_memcpy(first + row * row_stride, tile, columns * sizeof(Code));
    }
  } else {
    for_each_value(patch.rows, row_stride, columns, patch.stride / 8,
                   [&](i64 row, i64 column, i64 offset) TC_LAMBDA {
                     store(first + offset, load<Code>(tile + row * columns + column));
                   });
  }
}

}  // namespace
}  // namespace tc::TC_ISA
