// A tile's random words, and the standard variates made from them.
#pragma once

#include "kernels/generators/table.h"
#include "kernels/transform.h"
// The shared templates come after the vector words that they use.
#include "shared/philox.h"
#include "shared/variates.h"

namespace tc::TC_ISA {

template <class T>
struct alignas(64) Tile {
  T values[kSamplerTile];

  template <class V>
  TC_INLINE V at(i64 i) const {
    return load_lanes<V, T>(values, i);
  }
};

// A call reserves one word for each value. Whatever more a value needs comes from the same counter
// with these added to its high half, so no value's draws depend on another tile's.
enum Plane : u64 {
  kLowWords = 1 << 8,
  kSpareWords = 1 << 9,
  kNextVariate = 1 << 10,
  kFurtherOut = 1 << 16,
  kNextAttempt = u64(1) << 32,
};

class Draws {
 public:
  Draws(const Sampling& sampling, i64 start, i64 n)
      : sampling_(sampling), noise_(sampling.noise), start_(start), n_(n) {}

  Draws in_plane(u64 plane) const {
    Draws other = *this;
    other.noise_.domain += plane;
    return other;
  }

  void words(Tile<u32>& to) const { sampling_.fill_noise(&noise_, start_, n_, to.values); }

  void words(Tile<u64>& to) const {
    Tile<u32> high, low;
    words(high);
    in_plane(kLowWords).words(low);
    generate<u64>(to.values, whole_blocks(),
                  [&](i64 i) TC_LAMBDA { return high.at<u64v>(i) << 32 | low.at<u64v>(i); });
  }

  // More bits for the rare value that needs them, without making a whole tile.
  u64 spare_word(i64 i, u64 attempt) const {
    const u64 index = noise_.first * 4 + start_ + i;
    const u64 domain = noise_.domain + kSpareWords + attempt * kNextAttempt;
    u32 counter[1][4] = {{u32(index), u32(index >> 32), u32(domain), u32(domain >> 32)}};
    philox(counter, noise_.key);
    return u64(counter[0][0]) << 32 | counter[0][1];
  }

  template <class F>
  void uniforms(Tile<Scalar<F>>& to) const {
    Tile<Scalar<Uint<F>>> bits;
    words(bits);
    generate<Scalar<F>>(to.values, n_, [&](i64 i) TC_LAMBDA {
      F rest;
      return open_unit_interval(bits.template at<Uint<F>>(i), rest);
    });
  }

  template <class F>
  void exponentials(Tile<Scalar<F>>& to) const {
    Tile<Scalar<Uint<F>>> bits;
    words(bits);
    to_exponentials<F>(bits, kBlock, to);
  }

  // The first half of a block gives radii, and the second half angles.
  template <class F>
  void normals(Tile<Scalar<F>>& to) const {
    constexpr int kHalf = kBlock / 2;
    Tile<Scalar<Uint<F>>> bits;
    words(bits);
    to_exponentials<F>(bits, kHalf, to);
    for (i64 block = 0; block < n_; block += kBlock) {
      for (i64 i = block; i < block + kHalf; i += kLanesOf<F>) {
        F x, y;
        standard_normals(to.template at<F>(i), bits.template at<Uint<F>>(i + kHalf), x, y);
        store(to.values + i, x);
        store(to.values + i + kHalf, y);
      }
    }
  }

 private:
  i64 whole_blocks() const { return (n_ + kBlock - 1) / kBlock * kBlock; }

  // Fills the first `width` values of each block. An exponential has no memory, so one that is
  // known to be past a point is that point plus a fresh one: the tail has no end and no gaps.
  template <class F, class Word>
  void to_exponentials(const Tile<Word>& bits, int width, Tile<Scalar<F>>& to) const {
    constexpr int kTailBits = 16, kShift = Ieee<F>::kBits - kTailBits;
    Int<F> any_far{};
    for (i64 block = 0; block < n_; block += kBlock) {
#pragma GCC unroll 2
      for (i64 i = block; i < block + width; i += kLanesOf<F>) {
        const Uint<F> word = bits.template at<Uint<F>>(i);
        store(to.values + i, standard_exponential(word));
        any_far |= word >> kShift == 0;
      }
    }
    if (!any(any_far)) return;
    Tile<Scalar<F>> fresh;
    in_plane(kFurtherOut).exponentials<F>(fresh);
    for (i64 i = 0; i < whole_blocks(); ++i) {
      if (bits.values[i] >> kShift == 0) to.values[i] = kTailBits * kLn2 + fresh.values[i];
    }
  }

  const Sampling& sampling_;
  Noise noise_;
  i64 start_;
  i64 n_;
};

// Whether `holds(i)` for each value's parameters. If not, it tells the caller of the job.
template <class Holds>
TC_INLINE bool accepts(const Sampling& sampling, i64 n, Holds holds) {
  i64 failures = __atomic_load_n(sampling.refused, __ATOMIC_RELAXED);
  for (i64 i = 0; i < (sampling.varies ? n : 1); ++i) failures += !holds(i);
  if (failures) __atomic_store_n(sampling.refused, 1, __ATOMIC_RELAXED);
  return !failures;
}

}  // namespace tc::TC_ISA
