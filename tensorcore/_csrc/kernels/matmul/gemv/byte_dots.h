// Thin products of bytes, on the sets that multiply four of them in one step.
#pragma once

#include "kernels/matmul/gemv/table.h"

namespace tc {

constexpr int kLongestByteDot = 8192;

struct ByteDotKernels {
  // Stands in for the dot of kBytePairReader if the rows fit int8. Null without the instruction.
  ThinKernel dot;
};

TC_KERNEL_TABLE(ByteDotKernels, byte_dot_kernels)

}  // namespace tc
