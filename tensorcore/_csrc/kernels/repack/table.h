// From other tools' orders of codes to this library's.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

enum { kStripColumns = 32 };

// Field f of a column is at bit f * bits of its words. Row c of the result has the fields
// `indices` of column c, and zeros up to a whole word.
struct FieldGather {
  const u8* words;  // rows x columns of 32 bits, perhaps not aligned
  const i64* indices;
  u32* result;
  i64 rows, columns, count;
  int bits;
};

struct RepackKernels {
  // Fills the result's rows from `first_column` on. `strip` has room for rows x kStripColumns.
  void (*gather_strip)(const FieldGather* job, i64 first_column, u32* strip);
  void (*swap_nibbles)(const u8* source, u8* result, i64 count);
};

TC_KERNEL_TABLE(RepackKernels, repack_kernels)

}  // namespace tc
