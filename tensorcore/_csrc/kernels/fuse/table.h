// The steps of a fused function that the elementwise and cast kernels do not provide.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// An operation of a chain. Its left operand is the result so far, but for kSubtractFrom and
// kDivideInto its right one. kRoot ignores its other operand.
enum Arithmetic {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRoot,
  kSubtractFrom,
  kDivideInto,
};

// `((input 0 . input 1) . input 2) ...` in float32, rounded after each operation. Input k advances
// only if bit k of `moving` is set, and is otherwise a block of copies of one value. A result that
// `streams` past the caches starts on a cache line. Meanwhile n floats are prefetched from `ahead`,
// unless that is null.
using ChainKernel = void (*)(const void* const* inputs, int moving, void* result, i64 n,
                             bool streams, const u8* ahead);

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
  kRowSignificand,
  kRowMethodCount,
};

struct FuseKernels {
  ChainKernel chains[39];                // in the order of CHAINS in _backend/cpu/fuse/schedule.py
  RowKernel reduce[kRowMethodCount][2];  // for values of 32 and of 64 bits
  Repeat repeat[4];                      // by log2 of a code's bytes
};

TC_KERNEL_TABLE(FuseKernels, fuse_kernels)

}  // namespace tc
