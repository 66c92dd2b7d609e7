// The reducer of a fused function's variances and norms, whose centre is already the mean.
#pragma once

#include "shared/reducers.h"

namespace tc::TC_ISA {

template <class D>
struct SquaredDeviations : ReducerBase<D, 1> {
  TC_INLINE State<D, 1> lift(D x, Place<D> place) const {
    return {(x - place.centre) * (x - place.centre)};
  }
};

}  // namespace tc::TC_ISA
