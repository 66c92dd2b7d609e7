// The traits of an elementwise functor: its arity, the types that it takes, and its cost.
#pragma once

#include "shared/format.h"

namespace tc {

// The types that a kernel reads and writes. The 16-bit floats are computed as float32.
enum Domain { kU8, kI8, kU16, kI16, kU32, kI32, kU64, kI64, kF32, kF64, kBf16, kF16, kDomainCount };

constexpr int kBytes = 1 << kU8;
constexpr int kWideIntegers = 1 << kU32 | 1 << kI32 | 1 << kU64 | 1 << kI64;
constexpr int kIntegers = kWideIntegers | kBytes | 1 << kI8 | 1 << kU16 | 1 << kI16;
constexpr int kFloats = 1 << kF32 | 1 << kF64;
constexpr int kNumbers = kIntegers | kFloats;
// Kernels that also decode and encode, for operations cheaper than the two casts.
constexpr int kFused = 1 << kBf16 | 1 << kF16;

template <int kInputs, int kDomainBits, int kRelativeCost = 1>
struct Op {
  static constexpr int kArity = kInputs, kDomains = kDomainBits, kCost = kRelativeCost;
  static constexpr bool kPredicate = false;
  // Whether float32 values are given to the functor in float64 lanes.
  static constexpr bool kWide = false;
  // Whether float64 values go one at a time to its `exact` instead.
  static constexpr bool kScalarDoubles = false;

  Format format;  // of the result
};

// Gives a comparison's mask, which is stored as bool.
template <int kInputs, int kDomainBits>
struct Predicate : Op<kInputs, kDomainBits> {
  static constexpr bool kPredicate = true;
};

// Vector code for float32, and the C library for float64.
template <int kInputs, bool kWideLanes = false>
struct Function : Op<kInputs, kFloats, 4> {
  static constexpr bool kWide = kWideLanes, kScalarDoubles = true;
};

}  // namespace tc
