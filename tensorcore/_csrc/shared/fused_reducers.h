// The reducers that only fused functions use.
#pragma once

#include "shared/reducers.h"

namespace tc::TC_ISA {

// For variances and norms. The centre is already the mean.
template <class D>
struct SquaredDeviations : ReducerBase<D, 1> {
  TC_INLINE State<D, 1> lift(D x, Place<D> place) const {
    return {(x - place.centre) * (x - place.centre)};
  }
};

// A product without its power of two, so that a segment's cannot leave the range.
template <class D>
struct ProductSignificand : Product<D> {
  TC_INLINE D finish(State<D, 2> s, D) const {
    Int<D> exponent = {};
    return Product<D>::significand(s[0], exponent);
  }
};

}  // namespace tc::TC_ISA
