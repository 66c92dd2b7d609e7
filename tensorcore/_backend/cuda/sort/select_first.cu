// The k lowest keys of each part of each row, in order, with ties by the lower index.
//
// A warp takes one part. Its best entries so far stay sorted in registers, DEPTH to a lane, and the
// few values that beat the last of them are inserted one at a time. Codes of BITS bits become keys
// of the type KEY by LAYOUT. If `names` is given, it holds the index that each value stands for.
#include "shared/keys.h"
#include "runtime/words.h"

namespace tc::cuda {

constexpr int kMostDepth = 8;

struct Entry {
  KEY key;
  i32 index;  // within the part

  TC_INLINE bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

TC_INLINE Entry entry_of_lane(Entry entry, int lane) {
  return {__shfl_sync(kWholeWarp, entry.key, lane), __shfl_sync(kWholeWarp, entry.index, lane)};
}

// Entries that beat every value pad the front, so that the k-th is always the last lane's last.
struct TopKBuffer {
  Entry entries[kMostDepth];
  Entry last;
  int lane;

  TC_INLINE explicit TopKBuffer(int k) : last{KEY(-1), 0x7fffffff}, lane(threadIdx.x % kWarp) {
#pragma unroll
    for (int i = 0; i < kMostDepth; ++i) entries[i] = rank(i, k) < 0 ? Entry{0, -1} : last;
  }

  // A lane's own entries are the last DEPTH of its array.
  TC_INLINE int rank(int i, int k) const { return k - (kWarp - 1 - lane) * DEPTH - kMostDepth + i; }

  TC_INLINE void insert(Entry entry) {
    Entry before = entry_of_lane(entries[kMostDepth - 1], (lane + kWarp - 1) % kWarp);
    if (lane == 0) before = Entry{0, -1};
#pragma unroll
    for (int i = 0; i < kMostDepth; ++i) {
      if (i < kMostDepth - DEPTH) continue;
      const Entry own = entries[i];
      if (entry < own) entries[i] = entry < before ? before : entry;
      before = own;
    }
    last = entry_of_lane(entries[kMostDepth - 1], kWarp - 1);
  }

  TC_INLINE void offer(Entry own, bool exists) {
    for (u32 lanes; (lanes = __ballot_sync(kWholeWarp, exists && own < last)) != 0;) {
      const int chosen = kWarp - 1 - __clz(lanes);
      insert(entry_of_lane(own, chosen));
      exists = exists && lane != chosen;
    }
  }
};

TC_KERNEL(128, 4)
select_first(KEY* keys, i64* indices, Input rows, i64 length, i64 stride, const i64* names, int k,
             i64 parts, i64 warps) {
  const i64 warp = thread_number() / kWarp;
  if (warp >= warps) return;
  const i64 row = warp / parts, part = warp % parts;
  const i64 first = part * (length / parts) + min(part, length % parts);
  const int count = int(length / parts) + (part < length % parts);
  const i64 start = locate(rows, row) + first * stride;
  TopKBuffer best(k);
#pragma unroll 1
  for (int next = best.lane; next - best.lane < count; next += kRun * kWarp) {
    Run run{};
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const i64 bit = start + min(next + j * kWarp, count - 1) * stride;
      run.codes[j] =
          ALIGNED ? load_word(rows.data + (bit >> 3), BITS) : load_code(rows.data, bit, BITS);
    }
    KEY lowest = KEY(-1);
#pragma unroll
    for (u64& code : run.codes) {
      code = key_for_code<KEY>(KEY(code), LAYOUT);
      lowest = min(lowest, KEY(code));
    }
    if (__ballot_sync(kWholeWarp, Entry{lowest, next} < best.last) == 0) continue;
#pragma unroll 1
    for (int j = 0; j < kRun; ++j) {
      best.offer({KEY(run.codes[0]), next + j * kWarp}, next + j * kWarp < count);
      shift_run(run, 0);
    }
  }
#pragma unroll
  for (int i = 0; i < kMostDepth; ++i) {
    if (i < kMostDepth - DEPTH || best.rank(i, k) < 0) continue;
    const i64 place = warp * k + best.rank(i, k), index = first + best.entries[i].index;
    keys[place] = best.entries[i].key;
    indices[place] = names ? names[row * length + index] : index;
  }
}

}  // namespace tc::cuda
