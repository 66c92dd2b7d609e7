#include "kernels/walk/packed.h"
#include "kernels/walk/whole_bytes.h"

namespace tc::TC_ISA {
namespace {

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
