// A panel's row of sums for each of kPanelRows rows fills three quarters of the registers.
#pragma once

#include "kernels/matmul/multiply_add.h"

namespace tc::TC_ISA {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanelBytes = kPanelVectors * kVectorBytes;

}  // namespace tc::TC_ISA
