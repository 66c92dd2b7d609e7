// The steps of a fused function that the elementwise and cast kernels do not provide.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// kRoot is the square root of the left operand. The last three are only for the second operation of
// a pair, which may take the first one's result on its right, or be absent.
enum Arithmetic {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRoot,
  kSubtractFrom,
  kDivideInto,
  kNothing
};

// `(x first y) second z` in float32, rounded after each. Input k advances only if bit k of `moving`
// is set, and is otherwise a block of copies of one value. A result that `streams` past the caches
// starts on a cache line.
using PairKernel = void (*)(const void* const* inputs, int moving, void* result, i64 n,
                            bool streams);

// Reduces each of `rows` adjacent rows to 64 bits. Only the squares read `centres`.
using RowKernel = void (*)(const void* values, i64 rows, i64 columns, const double* centres,
                           void* results);

// Repeats each of `rows` codes `copies` times, and may write a block more.
using Repeat = void (*)(const void* codes, i64 rows, i64 copies, void* to);

// In the order of `Method` in _backend/plans/fuse.py.
enum RowMethod {
  kRowSum,
  kRowWideSum,
  kRowSquares,
  kRowProduct,
  kRowMin,
  kRowMax,
  kRowIntegerSum,
  kRowIntegerProduct,
  kRowIntegerMin,
  kRowIntegerMax,
  kRowQuickSum,
  kRowQuickSquares,
  kRowMethodCount,
};

struct FuseKernels {
  PairKernel pairs[kSubtractFrom][kNothing + 1];
  RowKernel reduce[kRowMethodCount][2];  // for values of 32 and of 64 bits
  Repeat repeat[4];                      // by log2 of a code's bytes
};

TC_KERNEL_TABLE(FuseKernels, fuse_kernels)

}  // namespace tc
