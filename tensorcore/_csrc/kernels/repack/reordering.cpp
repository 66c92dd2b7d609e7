#include "kernels/repack/table.h"
#include "simd/vector.h"

namespace tc::TC_ISA {
namespace {

// A cache line of each of the result's rows is written at once.
constexpr int kTileWords = 16;

constexpr int kVectors = kStripColumns / kLanes;

// The source's rows are often a power of two apart, and would evict each other from the cache.
void copy_strip(const FieldGather& job, i64 first_column, i64 width, u32* strip) {
  for (i64 row = 0; row < job.rows; ++row) {
    const u8* source = job.words + 4 * (row * job.columns + first_column);
    u32* target = strip + row * kStripColumns;
    if (width == kStripColumns) {
      __builtin_memcpy(target, source, 4 * kStripColumns);
    } else {
      __builtin_memset(target, 0, 4 * kStripColumns);
      __builtin_memcpy(target, source, 4 * width);
    }
  }
}

void store_transposed(const u32* tile, i64 width, int words, u32* result, i64 row_words) {
  for (i64 column = 0; column < width; ++column, result += row_words) {
    if (words == kTileWords) {
      for (int at = 0; at < kTileWords; ++at) result[at] = tile[at * kStripColumns + column];
    } else {
      for (int at = 0; at < words; ++at) result[at] = tile[at * kStripColumns + column];
    }
  }
}

void gather_strip(const FieldGather* given, i64 first_column, u32* strip) {
  const FieldGather job = *given;
  const i64 left = job.columns - first_column, width = left < kStripColumns ? left : kStripColumns;
  const i64 row_words = (job.count * job.bits + 31) / 32;
  const u32 mask = (1u << job.bits) - 1;
  copy_strip(job, first_column, width, strip);

  u32 tile[kTileWords * kStripColumns];
  u32* result = job.result + first_column * row_words;
  u32v pending[kVectors] = {};
  int filled_bits = 0, filled_words = 0;
  for (i64 at = 0; at < job.count; ++at) {
    const i64 bit = job.indices[at] * job.bits;
    const int shift = bit & 31;
    const u32* source = strip + (bit >> 5) * kStripColumns;
    u32v fields[kVectors];
    for (int v = 0; v < kVectors; ++v) fields[v] = load<u32v>(source + v * kLanes) >> shift;
    if (shift + job.bits > 32) {
      source += kStripColumns;
      for (int v = 0; v < kVectors; ++v)
        fields[v] |= load<u32v>(source + v * kLanes) << (32 - shift);
    }
    for (int v = 0; v < kVectors; ++v) pending[v] |= (fields[v] & mask) << filled_bits;
    filled_bits += job.bits;
    if (filled_bits < 32) continue;

    filled_bits -= 32;
    for (int v = 0; v < kVectors; ++v) {
      store(tile + filled_words * kStripColumns + v * kLanes, pending[v]);
      pending[v] = (fields[v] & mask) >> (job.bits - filled_bits);
    }
    if (++filled_words == kTileWords) {
      store_transposed(tile, width, kTileWords, result, row_words);
      result += kTileWords;
      filled_words = 0;
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    store(tile + filled_words * kStripColumns + v * kLanes, pending[v]);
  }
  store_transposed(tile, width, filled_words + (filled_bits > 0), result, row_words);
}

void swap_nibbles(const u8* __restrict source, u8* __restrict result, i64 count) {
  for (i64 at = 0; at < count; ++at) result[at] = u8(source[at] << 4 | source[at] >> 4);
}

}  // namespace

constexpr RepackKernels repack_kernels = {gather_strip, swap_nibbles};

}  // namespace tc::TC_ISA
