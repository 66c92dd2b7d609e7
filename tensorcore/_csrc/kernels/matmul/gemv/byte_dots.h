// The int8 NT GEMV, on the instruction sets that have a byte dot product.
#pragma once

#include "kernels/matmul/gemv/table.h"

namespace tc {

constexpr int kLongestByteDot = 8192;

struct ByteDotKernels {
  // Replaces kByteToInt16x2's kernel if the rows fit int8. Null without the instruction.
  GemvFunction dot;
};

TC_KERNEL_TABLE(ByteDotKernels, byte_dot_kernels)

}  // namespace tc
