// Reads rows of a quantized matrix's planes, never past the end of their storage.
#pragma once

#include "kernels/matmul/multiply_add.h"
#include "kernels/matmul/quantized/table.h"
#include "simd/block_products.h"

namespace tc::TC_ISA {

// K is taken in splits of at most this length, so that buffers fit on the stack.
constexpr int kSplit = 8192, kSplitBlocks = kSplit >> kShortestBlock;

TC_INLINE i64 whole_steps(i64 n, i64 step) { return (n + step - 1) / step; }
TC_INLINE i64 blocks_in(i64 length, int shift) { return ((length - 1) >> shift) + 1; }

// `count` evenly spaced rows. Those that would lie past `last` repeat it.
struct RowSet {
  i64 first, step, last;
  int count;

  TC_INLINE i64 operator[](int i) const { return min(first + i * step, last); }
  TC_INLINE bool are_even() const { return first + (count - 1) * step <= last; }
};

// Whether `count` runs of `bytes` bytes, the first from this bit, are whole bytes apart and within
// the plane's storage.
TC_INLINE bool lie_in_place(const StoredPlane& plane, i64 position, i64 stride, int count,
                            i64 bytes) {
  return stride % 8 == 0 &&
         (max(position, position + (count - 1) * stride) >> 3) + bytes <= plane.bytes;
}

// Copies `bytes` bytes from any bit of a plane, with zeros past the end of its storage. Writes
// whole vectors.
void copy_bits(const StoredPlane& plane, i64 position, i64 bytes, u8* to);

// The address of this bit's byte, with `bytes` bytes that may be read from `early` bytes before
// it: in place if that is possible, and else in `spare`.
TC_INLINE const u8* readable(const StoredPlane& plane, i64 position, i64 bytes, u8* spare,
                             int early = 0) {
  const i64 first = (position >> 3) - early;
  if (position % 8 == 0 && first >= 0 && first + bytes <= plane.bytes) {
    return plane.data + first + early;
  }
  copy_bits(plane, position, bytes - early, spare + early);
  return spare + early;
}

// Where to put the decoded blocks of each row. Rows end with zeros, up to a whole vector.
struct BlockRows {
  float* scales;
  float* zeros;   // zero points or offsets
  float* supers;  // scratch
  i64 stride;     // in floats
};

// Decodes the blocks of `length` values from k, which is a multiple of a power of two that is at
// least `length`. Prefetches the same of the rows that lie `rows_ahead` further on.
void decode_blocks(const QuantizedMatrix& matrix, const RowSet& rows, i64 k, i64 length,
                   i64 rows_ahead, const BlockRows& to);

// Lane i gets `entries[(first + i) >> shift]`, where `first` is a multiple of the lanes. The count
// is pinned, since Intel shifts faster by a count in each lane.
class Spreader {
 public:
  TC_INLINE Spreader(i64 first, int shift)
      : Spreader(first, lane_numbers<i32v>() + i32(first), shift) {}

  // For a loop that counts `first + i` in a vector, which saves a broadcast.
  TC_INLINE Spreader(i64 first, i32v lanes, int shift)
      : index_(lanes >> pinned(splat<i32v>(shift))), start_(first >> shift & -kLanes) {}

  TC_INLINE f32v operator()(const float* entries) const {
    return permute(load<f32v>(entries + start_), index_);
  }

 private:
  i32v index_;
  i64 start_;
};

// Turns four vectors, whose segments each hold four words of a row, into four vectors that hold one
// word of every row. Segment s of vector i must be from row 4s + i.
TC_INLINE void transpose_segments(u32v* vectors) {
  interleave(vectors[0], vectors[2]);
  interleave(vectors[1], vectors[3]);
  interleave(vectors[0], vectors[1]);
  interleave(vectors[2], vectors[3]);
}

// Combines neighbouring lanes: those of `a`, and then those of `b`.
template <class V, class Combine>
TC_INLINE V fold_pairs(V a, V b, Combine combine) {
  return combine(V(narrow(i64v(a), i64v(b))), V(narrow(i64v(u64v(a) >> 32), i64v(u64v(b) >> 32))));
}

}  // namespace tc::TC_ISA
