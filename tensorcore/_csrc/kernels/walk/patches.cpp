#include "kernels/walk/runs.h"
#include "kernels/walk/table.h"
#include "kernels/zip.h"

namespace tc::TC_ISA {
namespace {

// Below this, a call to memcpy costs more than moving a row's values one by one.
constexpr i64 kShortRow = 8;
// Packed values are rearranged in containers, this many at a time.
constexpr i64 kUnpacked = 4096;

// Calls `visit(row, column, offset from the first value)`, with the nearer axis innermost.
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

// With a constant step, the compiler makes this of vector loads and shuffles.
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

// For values whose columns are runs. The last square of either axis overlaps the one before it.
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
      transpose(lines);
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

// Unpacks the runs that hold the patch's values, a block at a time, and gathers from those.
template <class Code>
TC_INLINE void gather_columns(const Patch& patch, const Unpacker<Code>& unpack, Code* tile) {
  constexpr i64 kBits = 8 * sizeof(Code);
  Code codes[kUnpacked];
  const i64 height = min<i64>(patch.rows, patch.columns < 16 ? kUnpacked / 16 : 64);
  const i64 width = kUnpacked / height;
  for (i64 row = 0; row < patch.rows; row += height) {
    for (i64 column = 0; column < patch.columns; column += width) {
      const i64 rows = min(height, patch.rows - row), columns = min(width, patch.columns - column);
      for (i64 i = 0; i < columns; ++i) {
        const i64 offset = row * patch.bits + (column + i) * patch.stride;
        unpack(patch.position + offset, rows, codes + i * rows);
      }
      gather_bytes({reinterpret_cast<u8*>(codes), 0, rows, kBits, columns, rows * kBits, kBits},
                   tile + row * patch.columns + column, patch.columns);
    }
  }
}

template <class Code>
TC_INLINE void gather_spaced(const Patch& patch, const Unpacker<Code>& unpack, Code* tile) {
  constexpr i64 kBits = 8 * sizeof(Code);
  Code codes[kUnpacked];
  const i64 step = patch.stride / patch.bits,
            width = kUnpacked / max<i64>(step, max<i64>(-step, 1));
  for (i64 row = 0; row < patch.rows; ++row) {
    for (i64 column = 0; column < patch.columns; column += width) {
      const i64 n = min(width, patch.columns - column), last = (n - 1) * step;
      const i64 lowest = min<i64>(last, 0);
      const i64 offset = row * patch.row_stride + column * patch.stride + lowest * patch.bits;
      unpack(patch.position + offset, __builtin_llabs(last) + 1, codes);
      gather_bytes({reinterpret_cast<u8*>(codes), -lowest * kBits, 1, 0, n, step * kBits, kBits},
                   tile + row * patch.columns + column, n);
    }
  }
}

template <class Code>
void gather_bits(const Patch patch, Code* tile) {
  constexpr i64 kShortest = Unpacker<Code>::kShortest, kWidestStep = 8;
  const i64 down = (patch.rows - 1) * patch.row_stride, along = (patch.columns - 1) * patch.stride;
  const Unpacker<Code> unpack(patch.data, patch.position + min<i64>(down, 0) + min<i64>(along, 0),
                              patch.position + max<i64>(down, 0) + max<i64>(along, 0) + patch.bits,
                              patch.bits);
  if (patch.stride == patch.bits && patch.columns >= kShortest) {
    for (i64 row = 0; row < patch.rows; ++row) {
      unpack(patch.position + row * patch.row_stride, patch.columns, tile + row * patch.columns);
    }
  } else if (patch.row_stride == patch.bits && patch.rows >= kShortest && patch.stride != 0) {
    gather_columns(patch, unpack, tile);
  } else if (patch.columns >= kShortest && patch.stride % patch.bits == 0 &&
             __builtin_llabs(patch.stride) <= kWidestStep * patch.bits) {
    gather_spaced(patch, unpack, tile);
  } else {
    for_each_value(patch.rows, patch.row_stride, patch.columns, patch.stride,
                   [&](i64 row, i64 column, i64 offset) TC_LAMBDA {
                     tile[row * patch.columns + column] =
                         Code(read_value(patch.data, patch.position + offset, patch.bits));
                   });
  }
}

// Values with gaps between them, which others may be writing. An atomic change is slow, so each
// aligned word gets one for all its values. The words at either end may not be wholly there.
template <class Code>
TC_INLINE void scatter_spaced(u8* data, i64 position, i64 stride, int bits, i64 n,
                              const Code* from) {
  const i64 lead = reinterpret_cast<uintptr_t>(data) % 8 * 8;
  const i64 first = position + lead, end = first + (n - 1) * stride + bits;
  const u64 ones = (u64(1) << bits) - 1;
  for (i64 i = 0, at = first; i < n;) {
    const i64 start = at & ~63;
    if (start < first || start + 64 > end || at + bits > start + 64) {
      write_bits(data, at - lead, bits, from[i++]);
      at += stride;
      continue;
    }
    u64 mask = 0, value = 0;
    for (; at + bits <= start + 64; ++i, at += stride) {
      mask |= ones << (at & 63);
      value |= u64(from[i]) << (at & 63);
    }
    u64* word = reinterpret_cast<u64*>(data + (start - lead) / 8);
    const u64 flips = (__atomic_load_n(word, __ATOMIC_RELAXED) ^ value) & mask;
    __atomic_fetch_xor(word, flips, __ATOMIC_RELAXED);
  }
}

template <class Code>
void scatter_bits(const Patch patch, const Code* tile) {
  const Packer<Code> pack(patch.data, patch.bits);
  const i64 columns = patch.columns;
  if (patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row) {
      pack(tile + row * columns, columns, patch.position + row * patch.row_stride);
    }
  } else if (patch.stride > patch.bits && patch.stride <= 32 && columns >= 4 * kShortRow) {
    for (i64 row = 0; row < patch.rows; ++row) {
      scatter_spaced(patch.data, patch.position + row * patch.row_stride, patch.stride, patch.bits,
                     columns, tile + row * columns);
    }
  } else {
    for_each_value(patch.rows, patch.row_stride, columns, patch.stride,
                   [&](i64 row, i64 column, i64 offset) TC_LAMBDA {
                     write_bits(patch.data, patch.position + offset, patch.bits,
                                tile[row * columns + column]);
                   });
  }
}

template <class Code>
TC_INLINE void gather_codes(Patch patch, void* tile) {
  // Rows that are all the same are gathered once, and then doubled.
  const i64 bytes = patch.rows * patch.columns * sizeof(Code);
  if (patch.row_stride == 0) patch.rows = 1;
  if (patch.bits == 8 * sizeof(Code)) {
    gather_bytes(patch, static_cast<Code*>(tile), patch.columns);
  } else if constexpr (sizeof(Code) <= 2) {
    gather_bits(patch, static_cast<Code*>(tile));
  }
  for (i64 done = patch.rows * patch.columns * sizeof(Code); done < bytes; done *= 2) {
    __builtin_memcpy(static_cast<u8*>(tile) + done, tile, min(done, bytes - done));
  }
}

void gather(const Patch* patch, void* tile) {
  if (patch->bits <= 8) return gather_codes<u8>(*patch, tile);
  if (patch->bits <= 16) return gather_codes<u16>(*patch, tile);
  if (patch->bits == 32) return gather_codes<u32>(*patch, tile);
  gather_codes<u64>(*patch, tile);
}

void scatter(const Patch* patch, const void* tile) {
  if (patch->bits < 8) return scatter_bits(*patch, static_cast<const u8*>(tile));
  if (patch->bits == 8) return scatter_bytes(*patch, static_cast<const u8*>(tile));
  if (patch->bits < 16) return scatter_bits(*patch, static_cast<const u16*>(tile));
  if (patch->bits == 16) return scatter_bytes(*patch, static_cast<const u16*>(tile));
  if (patch->bits == 32) return scatter_bytes(*patch, static_cast<const u32*>(tile));
  scatter_bytes(*patch, static_cast<const u64*>(tile));
}

void stream(void* to, const void* from, i64 bytes) {
  u8* target = static_cast<u8*>(to);
  const u8* source = static_cast<const u8*>(from);
  i64 done = min<i64>(-reinterpret_cast<uintptr_t>(to) % 64, bytes);
  if (done) __builtin_memcpy(target, source, done);
  for (; done + 64 <= bytes; done += 64) {
    for (i64 i = done; i < done + 64; i += kVectorBytes) {
      store_streaming(target + i, load<u8v>(source + i));
    }
  }
  if (done < bytes) __builtin_memcpy(target + done, source + done, bytes - done);
}

void publish() { finish_streaming(); }

}  // namespace

const WalkKernels walk_kernels = {gather, scatter, stream, publish};

}  // namespace tc::TC_ISA
