// The types into which a matmul's operands are decoded.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// A K-group is what one lane multiplies in one step: one value, or two int16 or four int8 that are
// consecutive along K. The first four types are their own accumulators; the packed ones accumulate
// in int32. Integer sums wrap.
enum ComputeType { kF32, kF64, kI32, kI64, kInt16x2, kInt8x4, kComputeTypeCount };

}  // namespace tc
