// Looks up codes of 8 bits or fewer in a table of results, by byte shuffles.
#pragma once

#include "kernels/elementwise/tiles/table.h"
#include "kernels/zip.h"

namespace tc::TC_ISA {
namespace {

typedef u8 Row __attribute__((vector_size(16)));

TC_INLINE void add_step(Plane& plane, int row, Row change) {
  u64 halves[2];
  store(halves, change);
  if ((halves[0] | halves[1]) == 0) return;
  store(plane.starts[plane.steps], Row{} + u8(16 * row));
  store(plane.changes[plane.steps++], change);
}

void prepare_plane(const u8* entries, int bits, Plane& plane) {
  const auto shape = [&](int row) { return load<Row>(entries + 16 * row) ^ entries[16 * row]; };
  for (int row = 0; row < 16; ++row) plane.bases[row] = entries[16 * row];
  plane.steps = 0;
  if (bits <= 4) return store(plane.bases, load<Row>(entries));
  for (int row = 0; row < 8 && 16 * row >> bits == 0; ++row) {
    add_step(plane, row, shape(row) ^ (row ? shape(row - 1) : Row{}));
  }
  plane.shared_steps = plane.steps;
  const auto gap = [&](int row) { return row < 0 ? Row{} : shape(row) ^ shape(row + 8); };
  for (int row = 0; row < 8 && bits == 8; ++row) add_step(plane, row, gap(row) ^ gap(row - 1));
}

// A shuffle gives zero for a negative index, so a step changes only the codes from its start on.
template <int kVectors>
TC_INLINE void look_up_plane(const Plane& plane, const u8* codes, u8v (&found)[kVectors]) {
  u8v indices[kVectors];
  const auto take_steps = [&](int step, int stop) TC_LAMBDA {
#pragma GCC unroll 1
    for (; step < stop; ++step) {
      const u8v start = load_table(plane.starts[step]), change = load_table(plane.changes[step]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) found[v] ^= lookup(change, indices[v] - start);
    }
  };
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const u8v code = load<u8v>(codes + v * kVectorBytes);
    found[v] = lookup(load_table(plane.bases), u8v(u16v(code) >> 4) & 15);
    indices[v] = code & 127;
  }
  take_steps(0, plane.shared_steps);
  if (plane.steps == plane.shared_steps) return;
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    indices[v] = u8v(max(load<i8v>(codes + v * kVectorBytes) ^ i8(-128), splat<i8v>(-1)));
  }
  take_steps(plane.shared_steps, plane.steps);
}

// `find(plane, codes, found)` looks up several vectors of codes in one plane.
template <int kWidth, int kVectors, class Find>
TC_INLINE void look_up_vectors(const u8* codes, u8* to, Find find) {
  for (int line = 0; line < kVectors * kVectorBytes; line += 64) {
    __builtin_prefetch(codes + line + 4096);
  }
  u8v low[kVectors], high[kVectors];
  find(0, codes, low);
  if constexpr (kWidth == 2) find(1, codes, high);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v, to += kWidth * kVectorBytes) {
    if constexpr (kWidth == 1) {
      store(to, low[v]);
    } else {
      store(to, zip<0>(low[v], high[v]));
      store(to + kVectorBytes, zip<1>(low[v], high[v]));
    }
  }
}

template <int kWidth>
void look_up_by_shuffles(const CodeTable& table, const u8* codes, u8* to, i64 n) {
  constexpr int kInBlock = kBlock / kVectorBytes;
  if (table.bits <= 4) {
    const u8v rows[] = {load_table(table.planes[0].bases),
                        load_table(table.planes[kWidth - 1].bases)};
    const auto find = [&](int plane, const u8* from, auto& found) TC_LAMBDA {
      for (int v = 0; v < kInBlock; ++v) {
        found[v] = lookup(rows[plane], load<u8v>(from + v * kVectorBytes));
      }
    };
    for (i64 i = 0; i < n; i += kBlock) {
      look_up_vectors<kWidth, kInBlock>(codes + i, to + kWidth * i, find);
    }
    return;
  }
  const auto find = [&](int plane, const u8* from, auto& found)
                        TC_LAMBDA { look_up_plane(table.planes[plane], from, found); };
  i64 i = 0;
  for (; i + 4 * kVectorBytes <= n; i += 4 * kVectorBytes) {
    look_up_vectors<kWidth, 4>(codes + i, to + kWidth * i, find);
  }
  for (; i < n; i += kBlock) look_up_vectors<kWidth, kInBlock>(codes + i, to + kWidth * i, find);
}

int prepare_table(CodeTable* table) {
  if constexpr (!kHasByteShuffle) return 0;
  int steps = 0;
  for (int byte = 0; byte < table->width; ++byte) {
    u8 entries[256];
    for (int code = 0; code < 256; ++code) {
      entries[code] = table->width == 1 ? table->entries[code] : table->entries[2 * code + byte];
    }
    prepare_plane(entries, table->bits, table->planes[byte]);
    steps += table->planes[byte].steps;
  }
  return steps;
}

void look_up(const CodeTable* table, const u8* codes, u8* to, i64 n) {
  if constexpr (kHasByteShuffle) {
    if (table->width == 1) return look_up_by_shuffles<1>(*table, codes, to, n);
    look_up_by_shuffles<2>(*table, codes, to, n);
  } else if (table->width == 1) {
    for (i64 i = 0; i < n; ++i) to[i] = table->entries[codes[i]];
  } else {
    for (i64 i = 0; i < n; ++i) store(to + 2 * i, load<u16>(table->entries + 2 * codes[i]));
  }
}

void pair_codes(const u8* low, const u8* high, int bits, u8* to, i64 n) {
  for (i64 i = 0; i < n; i += kVectorBytes) {
    store(to + i, load<u16v>(low + i) | load<u16v>(high + i) << bits);
  }
}

}  // namespace
}  // namespace tc::TC_ISA
