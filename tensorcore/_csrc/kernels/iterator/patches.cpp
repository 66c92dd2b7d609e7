#include "kernels/iterator/packed.h"
#include "kernels/iterator/whole_bytes.h"

namespace tc::TC_ISA {
namespace {

// Calls `visit(index in the tile, position)` for a patch that lists its columns.
template <class Visit>
TC_INLINE void for_each_listed(const Patch patch, Visit visit) {
  for (i64 column = 0; column < patch.columns; ++column) {
    const i64 first = patch.position + patch.offsets[column];
#pragma GCC unroll 4
    for (i64 row = 0; row < patch.rows; ++row) {
      visit(row * patch.columns + column, first + row * patch.row_stride);
    }
  }
}

template <class Code>
void gather_listed(const Patch patch, Code* tile) {
  const bool packed = patch.bits != 8 * sizeof(Code);
  for_each_listed(patch, [&](i64 i, i64 at) TC_LAMBDA {
    store(tile + i, packed ? Code(read_value(patch.data, at, patch.bits))
                           : load<Code>(patch.data + (at >> 3)));
  });
}

template <class Code>
TC_INLINE void gather_codes(Patch patch, void* tile) {
  if (patch.offsets) return gather_listed(patch, static_cast<Code*>(tile));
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

template <class Code>
TC_INLINE void scatter_codes(const Patch patch, const void* codes) {
  const Code* tile = static_cast<const Code*>(codes);
  const bool packed = patch.bits != 8 * sizeof(Code);
  if (patch.offsets) {
    for_each_listed(patch, [&](i64 i, i64 at) TC_LAMBDA {
      if (packed) return write_bits(patch.data, at, patch.bits, tile[i]);
      store(patch.data + (at >> 3), load<Code>(tile + i));
    });
  } else if (!packed) {
    scatter_bytes(patch, tile);
  } else if constexpr (sizeof(Code) <= 2) {
    scatter_bits(patch, tile);
  }
}

void scatter(const Patch* patch, const void* tile) {
  if (patch->bits <= 8) return scatter_codes<u8>(*patch, tile);
  if (patch->bits <= 16) return scatter_codes<u16>(*patch, tile);
  if (patch->bits == 32) return scatter_codes<u32>(*patch, tile);
  scatter_codes<u64>(*patch, tile);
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

const IteratorKernels iterator_kernels = {gather, scatter, stream, publish};

}  // namespace tc::TC_ISA
