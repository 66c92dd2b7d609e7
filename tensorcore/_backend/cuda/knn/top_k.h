// A top-k buffer: a query's nearest rows so far, sorted, in global memory. One warp keeps it.
// `topk` uses registers instead, since its buffers need not outlast one launch.
#pragma once

#include "runtime/access.h"
#include "cast/convert.h"

namespace tc::cuda {

// A rank is a float64 score as an integer of the same order, with NaN after every number.
constexpr u64 kUnranked = ~u64(0), kNanRank = kUnranked - 1, kTopBit = u64(1) << 63;

TC_INLINE u64 rank_of(double score) {
  const u64 bits = as_uint(score + 0);
  return score != score ? kNanRank : bits & kTopBit ? ~bits : bits | kTopBit;
}

TC_INLINE double score_of(u64 rank) { return as_float(rank & kTopBit ? rank ^ kTopBit : ~rank); }

struct Neighbour {
  u64 rank;
  u64 index;  // an id, which is signed

  TC_INLINE bool operator<(const Neighbour& other) const {
    return rank < other.rank || (rank == other.rank && i64(index) < i64(other.index));
  }
};

// Each warp takes one of `splits` ranges of one query's columns, and has its own buffer.
struct Share {
  i64 query, buffer, begin, end;
};

TC_INLINE Share share_of(i64 queries, i64 splits, i64 columns) {
  // A block of rows is short enough for 32 bits, whose division needs no subroutine.
  const u32 warp = u32(thread_number() / kWarp), step = u32(splits) * kWarp;
  const i64 query = warp % u32(queries), split = warp / u32(queries);
  const i64 length = (u32(columns) + step - 1) / step * kWarp;
  return {query, query * splits + split, split * length, min((split + 1) * length, columns)};
}

// Every lane of a warp makes each call. Empty slots hold all ones.
class TopKBuffer {
 public:
  TC_INLINE TopKBuffer(u64* ranks, u64* indices, i64 buffer, int k)
      : ranks_(ranks + buffer * k), indices_(indices + buffer * k), k_(k), last_(at(k - 1)) {}

  TC_INLINE Neighbour last() const { return last_; }

  TC_INLINE void offer(Neighbour own, bool is_offered) {
    u32 waiting = __ballot_sync(kWholeWarp, is_offered && own < last_);
    while (waiting != 0) {
      const int lane = __ffs(waiting) - 1;
      insert({__shfl_sync(kWholeWarp, own.rank, lane), __shfl_sync(kWholeWarp, own.index, lane)});
      waiting &= (waiting - 1) & __ballot_sync(kWholeWarp, own < last_);
    }
  }

 private:
  TC_INLINE Neighbour at(int place) const { return {ranks_[place], indices_[place]}; }

  // From the back, shifts the entries that rank after the new one by one slot.
  TC_INLINE void insert(Neighbour added) {
    for (int top = k_ - 1; top >= 0; top -= kWarp) {
      const int place = top - int(threadIdx.x % kWarp);
      const bool changes = place >= 0 && added < at(place);
      Neighbour taken = added;
      if (changes && place > 0 && added < at(place - 1)) taken = at(place - 1);
      __syncwarp();
      if (changes) ranks_[place] = taken.rank, indices_[place] = taken.index;
      if (__ballot_sync(kWholeWarp, changes) != kWholeWarp) break;
    }
    __syncwarp();
    last_ = at(k_ - 1);
  }

  u64* ranks_;
  u64* indices_;
  int k_;
  Neighbour last_;
};

}  // namespace tc::cuda
