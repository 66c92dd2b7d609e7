// The kernels of the elementwise operations.
#pragma once

#include "kernels/dispatch.h"
#include "shared/op_traits.h"

namespace tc {

// Each kernel's parameters are the result's Format.
struct OpKernels {
  const char* name;                    // null ends a list
  int cost;                            // per value, relative to an addition
  TileKernel by_domain[kDomainCount];  // null where the operation has none
  TileKernel on_small_floats;          // for the formats that are a scaled float16; mostly null
  int most_mantissa_bits;              // of the formats that `on_small_floats` rounds correctly
};

struct ElementwiseKernels {
  const OpKernels* ops;  // in the order of shared/op_table.h
  // condition ? x : y, on codes. Indexed by log2 of the container's bytes.
  TileKernel where[4];
};

TC_KERNEL_TABLE(ElementwiseKernels, elementwise_kernels)

}  // namespace tc
