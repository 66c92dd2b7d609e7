// Copies some columns of some rows to shared memory, with loads that coalesce in either layout.
#pragma once

#include "knn/distances.h"

namespace tc::cuda {

constexpr int kThreads = 256, kColumns = 16;

// The odd column keeps the tile's rows in different banks.
template <int kTileRows>
using Tile = u64[kTileRows][kColumns + 1];

// Stores `load(row, at)` for each of the tile's rows below `rows`, and each `at` below `columns`.
template <int kTileRows, class Load>
TC_INLINE void fill_tile(Tile<kTileRows>& tile, i64 rows, const Stored& stored, i64 first_row,
                         int columns, Load load) {
  constexpr int kTurns = kTileRows * kColumns / kThreads, kAtOnce = kTurns < 8 ? kTurns : 8;
  const auto row_of = [&](u32 turn) {
    return stored.is_column_major ? threadIdx.x % kTileRows
                                  : (turn * kThreads + threadIdx.x) / kColumns;
  };
  const auto column_of = [&](u32 turn) {
    return stored.is_column_major ? (turn * kThreads + threadIdx.x) / kTileRows
                                  : threadIdx.x % kColumns;
  };
  if (columns < kColumns || first_row + kTileRows > rows) {
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row = row_of(turn), at = column_of(turn);
      if (at < columns && first_row + row < rows) tile[row][at] = load(first_row + row, at);
    }
    return;
  }
  // With no test between a whole tile's loads, several are in flight at once.
#pragma unroll 1
  for (int first = 0; first < kTurns; first += kAtOnce) {
    u64 loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      loaded[i] = load(first_row + row_of(first + i), column_of(first + i));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) tile[row_of(first + i)][column_of(first + i)] = loaded[i];
  }
}

}  // namespace tc::cuda
