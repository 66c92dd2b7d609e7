// Adds values to sums of 64 bits.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

struct Adders {
  void (*add)(void* sums, const void* values, i64 n);
  // Adds each row of values, in order, to the row of sums at its position, and marks that row.
  void (*add_rows)(void* sums, u8* touched, const i64* positions, const void* values, i64 rows,
                   i64 width);
};

// By the type of the values.
struct AddAtKernels {
  Adders float32, float64, int64;
  // Adds in float32, with n rounded up to a vector. Meanwhile it prefetches `ahead`, at `bits` a
  // value.
  void (*add_floats)(void* sums, const void* values, i64 n, const u8* ahead, int bits);
};

TC_KERNEL_TABLE(AddAtKernels, add_at_kernels)

}  // namespace tc
