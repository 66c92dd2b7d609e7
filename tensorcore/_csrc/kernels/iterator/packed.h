// Gathers and scatters patches (strided 2-D blocks) of values that share bytes.
#pragma once

#include "kernels/iterator/runs.h"
#include "kernels/iterator/whole_bytes.h"

namespace tc::TC_ISA {
namespace {

// Packed values are rearranged in containers, this many at a time.
constexpr i64 kUnpacked = 4096;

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

// Each segment of a vector takes a line of kRows values from a column, and 16 such vectors are
// transposed. `read(position)` gives one, and `row_of(lines, row)` a row of the result.
// A line's read may run into the next column, so the last is left to a plain loop.
template <int kRows, class Read, class RowOf>
TC_INLINE void transpose_lines(const Patch& patch, u8* tile, Read read, RowOf row_of) {
  const i64 rows = min<i64>(patch.rows, kRows), columns = patch.columns - 1;
  for (i64 j = 0; j < columns; j += kVectorBytes) {
    for (i64 i = 0; i < patch.rows; i += kRows) {
      const i64 row = min(i, patch.rows - rows), column = min(j, columns - kVectorBytes);
      i64 position = patch.position + row * patch.bits + column * patch.stride;
      u8v lines[16];
#pragma GCC unroll 16
      for (int k = 0; k < 16; ++k, position += patch.stride) lines[k] = read(position);
      transpose(lines, [](u8v& a, u8v& b) TC_LAMBDA { interleave(a, b); });
      u8* to = tile + row * patch.columns + column;
#pragma GCC unroll 32
      for (int k = 0; k < kRows; ++k, to += patch.columns) {
        if (k < rows) store(to, row_of(lines, k));
      }
    }
  }
  for (i64 row = 0; row < patch.rows; ++row) {
    const i64 position = patch.position + row * patch.bits + columns * patch.stride;
    tile[row * patch.columns + columns] = u8(read_value(patch.data, position, patch.bits));
  }
}

TC_INLINE bool has_long_columns(const Patch& patch) {
  return kHasByteShuffle && patch.row_stride == patch.bits && patch.rows > 1 &&
         patch.columns > kVectorBytes && patch.stride >= 17 * 8;
}

// For values of under 8 bits, whose columns are runs that lie far enough apart to hold a line.
void gather_long_columns(const Patch patch, u8* tile) {
  const auto bytes = [&](i64 position) TC_LAMBDA {
    return u16v(load_segments(patch.data + (position >> 3), 2 * patch.stride));
  };
  if (patch.bits == 4 && (patch.position | patch.stride) % 4 == 0) {
    // These are transposed as they are, two rows to a byte.
    const auto read = [&](i64 at) TC_LAMBDA {
      return u8v(at & 4 ? (bytes(at) >> 4 & 0x0f0f) | (bytes(at + 4) << 4 & 0xf0f0) : bytes(at));
    };
    return transpose_lines<32>(patch, tile, read, [](const u8v* lines, int row) TC_LAMBDA {
      return u16v(lines[row / 2]) >> (row % 2 * 4) & 0x0f0f;
    });
  }
  SegmentUnpacker unpackers[8];
  for (int bit = 0; bit < 8; ++bit) unpackers[bit] = SegmentUnpacker(patch.bits, bit);
  transpose_lines<16>(
      patch, tile, [&](i64 at) TC_LAMBDA { return unpackers[at & 7](u8v(bytes(at))); },
      [](const u8v* lines, int row) TC_LAMBDA { return lines[row]; });
}

// Values that each lie at the same place in a byte, as ml_dtypes' do.
TC_INLINE bool is_one_per_byte(const Patch& patch) {
  return (patch.stride | patch.row_stride) % 8 == 0 && (patch.position & 7) + patch.bits <= 8;
}

void gather_one_per_byte(Patch patch, u8* tile) {
  const int shift = patch.position & 7;
  const u8 ones = u8((1 << patch.bits) - 1);
  patch.position -= shift, patch.bits = 8;
  gather_bytes(patch, tile, patch.columns);
  for (i64 i = 0, n = patch.rows * patch.columns; i < n; ++i) tile[i] = tile[i] >> shift & ones;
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
  if constexpr (sizeof(Code) == 1) {
    if (has_long_columns(patch)) return gather_long_columns(patch, tile);
    if (is_one_per_byte(patch)) return gather_one_per_byte(patch, tile);
  }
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

// Scatters values with gaps between them, which other threads may be writing. Atomics are slow, so
// each aligned word gets one for all its values. The first and last words may be partly unmapped.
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
    u64* word = reinterpret_cast<u64*>(data + (start - lead) / 8);
    const auto write = [&](u64 value, u64 mask) TC_LAMBDA {
      const u64 flips = (__atomic_load_n(word, __ATOMIC_RELAXED) ^ value) & mask;
      __atomic_fetch_xor(word++, flips, __ATOMIC_RELAXED);
    };
    if (const int shift = at & 63; stride == 8 && shift + bits <= 8) {
      for (; at - shift + 64 <= end; i += 8, at += 64) {
        write(load<u64>(from + i) << shift, ones * 0x0101010101010101 << shift);
      }
      continue;
    }
    u64 mask = 0, value = 0;
    for (; at + bits <= start + 64; ++i, at += stride) {
      mask |= ones << (at & 63);
      value |= u64(from[i]) << (at & 63);
    }
    write(value, mask);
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

}  // namespace
}  // namespace tc::TC_ISA
