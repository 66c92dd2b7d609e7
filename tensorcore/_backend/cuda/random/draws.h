// A thread's four random words, the standard variates made from them, and where its samples go.
//
// A block takes a tile, and each thread one Philox counter. COMPUTE_TYPE is the variates' float;
// double takes 64 random bits a value. The loaders A and B read the distribution's
// parameters, and TARGET is the format of the samples.
#pragma once

#include "elementwise/map.h"
#include "shared/distributions.h"

namespace tc::cuda {

using Real = COMPUTE_TYPE;
using Word = Uint<Real>;

constexpr int kWords = 4;
constexpr int kTileThreads = 256;
constexpr int kTile = kWords * kTileThreads;  // the CPU's, on which `truncated_normal` depends
constexpr int kGroupThreads = kRandomBitsGroup / kWords;

// Where in the tile this thread's word `w` belongs.
TC_INLINE int place_of(int w) {
  return threadIdx.x / kGroupThreads * kRandomBitsGroup + w * kGroupThreads +
         threadIdx.x % kGroupThreads;
}

class Draws {
 public:
  TC_INLINE Draws(const RandomBits& random_bits, i64 tile_start)
      : random_bits_(random_bits), start_(tile_start) {}

  TC_INLINE Draws in(u64 plane) const { return {in_plane(random_bits_, plane), start_}; }

  TC_INLINE void words(u32 (&to)[kWords]) const {
    const u64 number = random_bits_.first + u64(start_) / kWords + threadIdx.x,
              domain = random_bits_.domain;
    u32 counter[1][kWords] = {{u32(number), u32(number >> 32), u32(domain), u32(domain >> 32)}};
    philox(counter, random_bits_.key);
#pragma unroll
    for (int w = 0; w < kWords; ++w) to[w] = counter[0][w];
  }

  TC_INLINE void words(u64 (&to)[kWords]) const {
    u32 high[kWords], low[kWords];
    words(high);
    in(kLowWords).words(low);
#pragma unroll
    for (int w = 0; w < kWords; ++w) to[w] = u64(high[w]) << 32 | low[w];
  }

  TC_INLINE void uniforms(Real (&to)[kWords]) const {
    Word bits[kWords];
    words(bits);
    Real rest;
#pragma unroll
    for (int w = 0; w < kWords; ++w) to[w] = open_unit_interval(bits[w], rest);
  }

  TC_INLINE void exponentials(Real (&to)[kWords]) const {
    Word bits[kWords];
    words(bits);
    to_exponentials<kWords>(bits, to);
  }

  // The first two words give radii, and the last two angles.
  TC_INLINE void normals(Real (&to)[kWords]) const {
    Word bits[kWords];
    words(bits);
    to_exponentials<2>(bits, to);
#pragma unroll
    for (int w = 0; w < 2; ++w) standard_normals(to[w], bits[w + 2], to[w], to[w + 2]);
  }

 private:
  template <int kCount>
  TC_INLINE void to_exponentials(Word (&bits)[kWords], Real (&to)[kWords]) const {
    int depths[kCount] = {};
    int deepest = 0;
#pragma unroll 1
    while (any_in_tail<kCount>(bits)) {
      Word fresh[kWords];
      in(++deepest * kFurtherOut).words(fresh);
#pragma unroll
      for (int w = 0; w < kCount; ++w) {
        if (is_in_tail(bits[w])) bits[w] = fresh[w], depths[w] = deepest;
      }
    }
#pragma unroll
    for (int w = 0; w < kCount; ++w) to[w] = standard_exponential(bits[w]);
#pragma unroll 1
    for (; deepest > 0; --deepest) {
#pragma unroll
      for (int w = 0; w < kCount; ++w) {
        if (depths[w] >= deepest) to[w] = tail_value(to[w]);
      }
    }
  }

  template <int kCount>
  static TC_INLINE bool any_in_tail(const Word (&bits)[kWords]) {
    bool found = false;
#pragma unroll
    for (int w = 0; w < kCount; ++w) found |= is_in_tail(bits[w]);
    return found;
  }

  RandomBits random_bits_;
  i64 start_;
};

// A parameter's code for the sample with this row-major index, in the loader's `seen_as` format.
TC_INLINE u64 parameter(const View& view, const Loader& loader, i64 index) {
  const int bits = loader.format.bits;
  const u64 code = loader.by_value ? u64(view.offset) & low_bits(bits)
                                   : load_code(view.data, locate(view, index), bits);
  return convert(code, loader.format, loader.seen_as, 0);
}

// Parameters that travel by value have been checked already.
TC_INLINE bool passes(bool accepted, i32* refused) {
  if ((A.by_value && B.by_value) || accepted) return true;
  atomicOr(refused, 1);
  return false;
}

TC_INLINE u64 nearest_code(double x) { return encode(x, {TARGET, kNearestEven, kSaturate}, 0); }

// Writes this thread's samples. Those that share bytes are first gathered into runs, by their warp.
TC_INLINE void store_samples(const View& out, i64 tile_start, i64 size,
                             const u64 (&codes)[kWords]) {
  const int bits = TARGET.bits;
  if (bits % 8 == 0) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const i64 index = tile_start + place_of(w);
      if (index < size) store_code(out.data, out.offset + index * bits, bits, codes[w]);
    }
    return;
  }
  __shared__ u16 gathered[kTile];
#pragma unroll
  for (int w = 0; w < kWords; ++w) gathered[place_of(w)] = u16(codes[w]);
  __syncwarp();
  const int place = threadIdx.x * kWords;
  const i64 first = tile_start + place;
  if (place % kRun == 0 && first < size) {
    Run run;
#pragma unroll
    for (int j = 0; j < kRun; ++j) run.codes[j] = gathered[place + j];
    store_run(out, bits, first, int(min(size - first, i64(kRun))), run);
  }
  __syncwarp();
}

}  // namespace tc::cuda
