#include "kernels/packing.h"
#include "kernels/walk/table.h"

namespace tc::TC_ISA {
namespace {

// Below this, a call to memcpy costs more than moving a row's values one by one.
constexpr i64 kShortRow = 8;

// Calls `visit(index in the tile, offset from the first value)`, with the nearer axis innermost.
template <class Visit>
TC_INLINE void for_each_value(i64 rows, i64 row_stride, i64 columns, i64 stride, Visit visit) {
  const bool by_column = columns < kShortRow ||
                         (row_stride != 0 && __builtin_llabs(row_stride) < __builtin_llabs(stride));
  if (by_column && rows >= kShortRow) {
    for (i64 column = 0; column < columns; ++column) {
#pragma GCC unroll 4
      for (i64 row = 0; row < rows; ++row) {
        visit(row * columns + column, row * row_stride + column * stride);
      }
    }
    return;
  }
  for (i64 row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (i64 column = 0; column < columns; ++column) {
      visit(row * columns + column, row * row_stride + column * stride);
    }
  }
}

template <class Code>
void gather_bytes(Patch patch, Code* tile) {
  const u8* first = patch.data + patch.position / 8;
  const i64 row_stride = patch.row_stride / 8, columns = patch.columns;
  if (columns >= kShortRow && patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row, tile += columns) {
      __builtin_memcpy(tile, first + row * row_stride, columns * sizeof(Code));
    }
  } else if (columns >= kShortRow && patch.stride == 0) {
    for (i64 row = 0; row < patch.rows; ++row, tile += columns) {
      const Code code = load<Code>(first + row * row_stride);
      for (i64 column = 0; column < columns; ++column) store(tile + column, code);
    }
  } else {
    for_each_value(patch.rows, row_stride, columns, patch.stride / 8,
                   [&](i64 i, i64 offset)
                       TC_LAMBDA { store(tile + i, load<Code>(first + offset)); });
  }
}

template <class Code>
void scatter_bytes(Patch patch, const Code* tile) {
  u8* first = patch.data + patch.position / 8;
  const i64 row_stride = patch.row_stride / 8, columns = patch.columns;
  if (columns >= kShortRow && patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row, tile += columns) {
      __builtin_memcpy(first + row * row_stride, tile, columns * sizeof(Code));
    }
  } else {
    for_each_value(patch.rows, row_stride, columns, patch.stride / 8,
                   [&](i64 i, i64 offset)
                       TC_LAMBDA { store(first + offset, load<Code>(tile + i)); });
  }
}

template <class Code>
void gather_bits(Patch patch, Code* tile) {
  if (patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row, tile += patch.columns) {
      unpack(patch.data, patch.position + row * patch.row_stride, patch.bits, patch.columns, tile);
    }
    return;
  }
  for_each_value(patch.rows, patch.row_stride, patch.columns, patch.stride,
                 [&](i64 i, i64 offset) TC_LAMBDA {
                   tile[i] = Code(read_value(patch.data, patch.position + offset, patch.bits));
                 });
}

template <class Code>
void scatter_bits(Patch patch, const Code* tile) {
  if (patch.stride == patch.bits) {
    for (i64 row = 0; row < patch.rows; ++row, tile += patch.columns) {
      pack(tile, patch.columns, patch.bits, patch.data, patch.position + row * patch.row_stride);
    }
    return;
  }
  for_each_value(patch.rows, patch.row_stride, patch.columns, patch.stride,
                 [&](i64 i, i64 offset) TC_LAMBDA {
                   write_bits(patch.data, patch.position + offset, patch.bits, tile[i]);
                 });
}

void gather(const Patch* patch, void* tile) {
  if (patch->bits < 8) return gather_bits(*patch, static_cast<u8*>(tile));
  if (patch->bits == 8) return gather_bytes(*patch, static_cast<u8*>(tile));
  if (patch->bits < 16) return gather_bits(*patch, static_cast<u16*>(tile));
  if (patch->bits == 16) return gather_bytes(*patch, static_cast<u16*>(tile));
  if (patch->bits == 32) return gather_bytes(*patch, static_cast<u32*>(tile));
  gather_bytes(*patch, static_cast<u64*>(tile));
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
