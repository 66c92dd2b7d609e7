// Counts the bits that differ between many queries and a tile of rows, with a row in each lane.
#pragma once

#include "kernels/knn/distances/table.h"
#include "kernels/knn/wide_rows.h"

namespace tc::TC_ISA {

constexpr int kBitVectors = 2, kBitRows = kBitVectors * kLanes;
constexpr int kBitWords = 31;  // of 32 bits: each adds up to 8 to a count that is held in a byte
constexpr u32 kLowNibbles = 0x0f0f0f0f;

// Some words of kBitRows rows, transposed, and split into their low and high nibbles.
struct Nibbles {
  alignas(kVectorBytes) u32 halves[kBitWords][2][kBitRows];
  int words;

  TC_INLINE void fill(const u8* rows, i64 stride, int count) {
    for (int row = 0; row < kBitRows; ++row) {
      const u8* from = rows + min(row, count - 1) * stride;
      for (int i = 0; i < words; ++i) halves[i][0][row] = load<u32>(from + 4 * i);
    }
    for (int i = 0; i < words; ++i) {
      for (int row = 0; row < kBitRows; row += kLanes) {
        const u32v word = load<u32v>(halves[i][0] + row);
        store(halves[i][0] + row, word & kLowNibbles);
        store(halves[i][1] + row, word >> 4 & kLowNibbles);
      }
    }
  }

  TC_INLINE void count_differences(const u8* query, i32* counts) const {
    static constexpr u8 kOnes[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    const u8v ones = load_table(kOnes);
    u8v sums[kBitVectors] = {};
    for (int i = 0; i < words; ++i) {
      const u32v word = splat<u32v>(load<u32>(query + 4 * i));
      const u32v own[2] = {word & kLowNibbles, word >> 4 & kLowNibbles};
      TC_UNROLL
      for (int j = 0; j < kBitVectors; ++j) {
        sums[j] += lookup(ones, u8v(own[0] ^ load<u32v>(halves[i][0] + j * kLanes))) +
                   lookup(ones, u8v(own[1] ^ load<u32v>(halves[i][1] + j * kLanes)));
      }
    }
    TC_UNROLL
    for (int j = 0; j < kBitVectors; ++j) {
      const i16v pairs = multiply_byte_pairs(sums[j], splat<i8v>(1));
      store(counts + j * kLanes, multiply_pairs(pairs, splat<i16v>(1)));
    }
  }
};

// Each pair's count becomes its score.
inline void count_differing_bits(const Pairs pairs, i64 width) {
  const i64 words = (width + 31) / 32;
  Nibbles nibbles;
  for (i64 first = 0; first < pairs.row_count; first += kBitRows) {
    const int n = int(min<i64>(kBitRows, pairs.row_count - first));
    for (i64 done = 0; done < words; done += kBitWords) {
      nibbles.words = int(min<i64>(kBitWords, words - done));
      nibbles.fill(pairs.rows + first * pairs.row_stride + 4 * done, pairs.row_stride, n);
      for (i64 query = 0; query < pairs.query_count; ++query) {
        i32 counts[kBitRows];
        nibbles.count_differences(pairs.queries + query * pairs.query_stride + 4 * done, counts);
        double* scores = pairs.scores + query * pairs.row_count + first;
        int j = 0;
        for (; j + kWideLanes <= n; j += kWideLanes) {
          const f64v more = widen_to_doubles(counts + j);
          store(scores + j, done ? load<f64v>(scores + j) + more : more);
        }
        for (; j < n; ++j) scores[j] = (done ? scores[j] : 0) + counts[j];
      }
    }
  }
}

}  // namespace tc::TC_ISA
