// How a table of kernels, compiled once per instruction set, is found at run time.
#pragma once

#include "shared/format.h"

namespace tc {

// An extension, such as kAvx2Vnni, comes straight after the set that it extends.
enum Isa { kGeneric, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kAvx512Bf16, kNeon, kIsaCount };

// Kernels round n up to a multiple of kBlock values, and read and write that many.
constexpr int kBlock = 64;

// What the tile loop applies: n values of each input give n results. `start` is the row-major
// index of the first, if the job asked to keep that order. The result may be one of the inputs.
using TileKernel = void (*)(const void* const* inputs, void* result, i64 n, i64 start,
                            const void* parameters);

}  // namespace tc

// Declares each set's table `name`, and `name(isa)`, which returns one. A table must need no
// code to initialise it, since that code would run on processors that lack its set.
//
// The symbols are weak, so the address of one that was not compiled is null. That is how an
// extension comes to use its base's table.
// clang-format off
#define TC_KERNEL_TABLE(Table, name)                                                      \
  namespace generic { extern const Table name __attribute__((weak)); }                    \
  namespace avx2 { extern const Table name __attribute__((weak)); }                       \
  namespace avx2_vnni { extern const Table name __attribute__((weak)); }                  \
  namespace avx512 { extern const Table name __attribute__((weak)); }                     \
  namespace avx512_vnni { extern const Table name __attribute__((weak)); }                \
  namespace avx512_bf16 { extern const Table name __attribute__((weak)); }                \
  namespace neon { extern const Table name __attribute__((weak)); }                       \
  static inline const Table* name(Isa isa) {                                              \
    const Table* const tables[kIsaCount] = {                                              \
        &generic::name, &avx2::name, &avx2_vnni::name, &avx512::name, &avx512_vnni::name, \
        &avx512_bf16::name, &neon::name};                                                 \
    int set = isa;                                                                        \
    while (set > 0 && !tables[set]) --set;                                                \
    return tables[set];                                                                   \
  }
// clang-format on
