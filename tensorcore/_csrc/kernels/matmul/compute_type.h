// What the factors of a matrix product are decoded into.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// A word is what one lane multiplies in one step: one value, or in a pair two int16 and in a quad
// four bytes, which follow each other in depth. The first four are also the types of sums; pairs
// and quads are summed in int32. Integer sums wrap.
enum Carrier { kF32, kF64, kI32, kI64, kPairs, kQuads, kCarrierCount };

}  // namespace tc
