// How a table of kernels, compiled once per instruction set, is found at run time.
#pragma once

#include "shared/format.h"

namespace tc {

enum Isa { kGeneric, kAvx2, kAvx512, kIsaCount };

// Kernels work on whole blocks: given n values, they read and write up to the next multiple.
constexpr int kBlock = 64;

// What the tile loop applies: n values of each input give n results. `start` is the row-major
// index of the first, if the job asked to keep that order. The result may be one of the inputs.
using TileKernel = void (*)(const void* const* inputs, void* result, i64 n, i64 start,
                            const void* parameters);

}  // namespace tc

// Declares the constant `name` of each set, and `name(isa)`, which picks one. A table must need no
// code to initialise it, since that code would run on processors that lack its set.
// clang-format off
#if defined(__x86_64__)
#define TC_KERNEL_TABLE(Table, name)                                                        \
  namespace generic { extern const Table name; }                                            \
  namespace avx2 { extern const Table name; }                                               \
  namespace avx512 { extern const Table name; }                                             \
  static inline const Table* name(Isa isa) {                                                \
    return isa == kAvx512 ? &avx512::name : isa == kAvx2 ? &avx2::name : &generic::name;    \
  }
#else
#define TC_KERNEL_TABLE(Table, name)                                                        \
  namespace generic { extern const Table name; }                                            \
  static inline const Table* name(Isa) { return &generic::name; }
#endif
// clang-format on
