// An elementwise operation of shared/ as a functor of map.cu.
// OPERATION_FORMAT is the format of the operation's result.
#pragma once

#include "elementwise/operations.h"

namespace tc::cuda {

template <class Op, class T>
struct Elementwise {
  static constexpr int kArity = Op::kArity;

  TC_INLINE u64 operator()(u64 x, u64 y, u64 z, i64, const Parameters&) const {
    return Operation<Op, T>::of_codes(OPERATION_FORMAT, x, y, z);
  }
};

}  // namespace tc::cuda
