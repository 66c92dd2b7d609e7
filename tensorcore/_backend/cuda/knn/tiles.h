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
#pragma unroll
  for (int turn = 0; turn < kTileRows * kColumns / kThreads; ++turn) {
    const u32 entry = turn * kThreads + threadIdx.x;
    const int tile_row = stored.is_column_major ? threadIdx.x % kTileRows : entry / kColumns;
    const int at = stored.is_column_major ? entry / kTileRows : threadIdx.x % kColumns;
    const i64 row = first_row + tile_row;
    if (at < columns && row < rows) tile[tile_row][at] = load(row, at);
  }
}

}  // namespace tc::cuda
