// The register tile: kPanelRows x kPanelVectors accumulators fill three quarters of the registers.
#pragma once

#include "kernels/matmul/multiply_add.h"

namespace tc::TC_ISA {

constexpr int kPanelRows = 6, kPanelVectors = kRegisters / 8;
constexpr int kPanelBytes = kPanelVectors * kVectorBytes;

}  // namespace tc::TC_ISA
