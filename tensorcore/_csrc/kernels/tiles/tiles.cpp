#include "kernels/tiles/table.h"
#include "simd/vector.h"
// The shared templates come after the vector words that they use.
#include "shared/philox.h"

namespace tc::TC_ISA {
namespace {

void fill_noise(const Noise* noise, i64 start, i64 n, u32* words) {
  constexpr int kCounters = kNoiseGroup / 4, kVectors = kCounters / kLanes;
  u32v lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  for (i64 done = 0; done < n; done += kNoiseGroup) {
    const u64 first = noise->first + u64(start + done) / 4;
    u32v counters[kVectors][4];
    for (int v = 0; v < kVectors; ++v) {
      counters[v][0] = lane + u32(first + v * kLanes);
      counters[v][1] = splat<u32v>(u32(first >> 32));
      counters[v][2] = splat<u32v>(u32(noise->domain));
      counters[v][3] = splat<u32v>(u32(noise->domain >> 32));
    }
    philox(counters, noise->key);
    for (int v = 0; v < kVectors; ++v) {
      for (int w = 0; w < 4; ++w) store(words + done + w * kCounters + v * kLanes, counters[v][w]);
    }
  }
}

// A shuffle gives zero for a negative index. Row r holds the table's row r xor the one before,
// so the rows at or below a code's own row xor to its entry.
template <int kRows>
TC_INLINE u8v look_up_rows(const u8v* rows, u8v code) {
  u8v found = lookup(rows[0], code);
  for (int row = 1; row < kRows; ++row) found ^= lookup(rows[row], code -= 16);
  return found;
}

template <int kRows>
void look_up_by_shuffles(const u8* table, const u8* codes, u8* to, i64 n) {
  u8v rows[kRows];
  for (int row = 0; row < kRows; ++row) {
    rows[row] = load_table(table + 16 * row);
    if (row % 8) rows[row] ^= load_table(table + 16 * row - 16);
  }
  for (i64 i = 0; i < n; i += kVectorBytes) {
    const u8v code = load<u8v>(codes + i);
    if constexpr (kRows <= 8) {
      store(to + i, look_up_rows<kRows>(rows, code));
    } else {
      const u8v low = look_up_rows<8>(rows, code & 127),
                high = look_up_rows<8>(rows + 8, code & 127);
      store(to + i, as_int(code) < 0 ? high : low);
    }
  }
}

void look_up(const u8* table, int bits, const u8* codes, u8* to, i64 n) {
  if constexpr (kHasByteShuffle) {
    if (bits <= 4) return look_up_by_shuffles<1>(table, codes, to, n);
    if (bits <= 6) return look_up_by_shuffles<4>(table, codes, to, n);
    if (bits == 7) return look_up_by_shuffles<8>(table, codes, to, n);
    look_up_by_shuffles<16>(table, codes, to, n);
  } else {
    for (i64 i = 0; i < n; ++i) to[i] = table[codes[i]];
  }
}

}  // namespace

const TileKernels tile_kernels = {fill_noise, look_up};

}  // namespace tc::TC_ISA
