// A tile's random words, and the standard variates made from them.
#pragma once

#include "kernels/random/table.h"
#include "kernels/transform.h"
// The shared templates call the vector layer's functions, so they are included after it.
#include "shared/distributions.h"

namespace tc::TC_ISA {

template <class T>
struct alignas(64) Tile {
  T values[kSamplerTile];

  template <class V>
  TC_INLINE V at(i64 i) const {
    return load_lanes<V, T>(values, i);
  }
};

class Draws {
 public:
  Draws(const Sampling& sampling, i64 start, i64 n)
      : sampling_(sampling), random_bits_(sampling.random_bits), start_(start), n_(n) {}

  Draws in_plane(u64 plane) const {
    Draws other = *this;
    other.random_bits_.domain += plane;
    return other;
  }

  void words(Tile<u32>& to) const {
    sampling_.fill_random_bits(&random_bits_, start_, n_, to.values);
  }

  void words(Tile<u64>& to) const {
    Tile<u32> high, low;
    words(high);
    in_plane(kLowWords).words(low);
    generate<u64>(to.values, whole_blocks(),
                  [&](i64 i) TC_LAMBDA { return high.at<u64v>(i) << 32 | low.at<u64v>(i); });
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

  // Fills the first `width` values of each block.
  template <class F, class Word>
  void to_exponentials(const Tile<Word>& bits, int width, Tile<Scalar<F>>& to) const {
    Int<F> any_far{};
    for (i64 block = 0; block < n_; block += kBlock) {
#pragma GCC unroll 2
      for (i64 i = block; i < block + width; i += kLanesOf<F>) {
        const Uint<F> word = bits.template at<Uint<F>>(i);
        store(to.values + i, standard_exponential(word));
        any_far |= is_in_tail(word);
      }
    }
    if (!any(any_far)) return;
    Tile<Scalar<F>> fresh;
    in_plane(kFurtherOut).exponentials<F>(fresh);
    for (i64 i = 0; i < whole_blocks(); ++i) {
      if (is_in_tail(bits.values[i])) to.values[i] = tail_value(fresh.values[i]);
    }
  }

  const Sampling& sampling_;
  RandomBits random_bits_;
  i64 start_;
  i64 n_;
};

// Whether `holds(i)` for each value's parameters. If not, it sets `refused`.
template <class Holds>
TC_INLINE bool accepts(const Sampling& sampling, i64 n, Holds holds) {
  i64 failures = __atomic_load_n(sampling.refused, __ATOMIC_RELAXED);
  for (i64 i = 0; i < (sampling.varies ? n : 1); ++i) failures += !holds(i);
  if (failures) __atomic_store_n(sampling.refused, 1, __ATOMIC_RELAXED);
  return !failures;
}

}  // namespace tc::TC_ISA
