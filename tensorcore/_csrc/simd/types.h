// The vector types. The build sets TC_VECTOR_BYTES for each instruction set.
#pragma once

#include "shared/lanes.h"

namespace tc::TC_ISA {

constexpr int kVectorBytes = TC_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;  // of 32 bits

typedef i8 i8v __attribute__((vector_size(kVectorBytes)));
typedef u8 u8v __attribute__((vector_size(kVectorBytes)));
typedef i16 i16v __attribute__((vector_size(kVectorBytes)));
typedef u16 u16v __attribute__((vector_size(kVectorBytes)));
typedef i32 i32v __attribute__((vector_size(kVectorBytes)));
typedef u32 u32v __attribute__((vector_size(kVectorBytes)));
typedef i64 i64v __attribute__((vector_size(kVectorBytes)));
typedef u64 u64v __attribute__((vector_size(kVectorBytes)));
typedef float f32v __attribute__((vector_size(kVectorBytes)));
typedef double f64v __attribute__((vector_size(kVectorBytes)));
typedef u16 HalfVector __attribute__((vector_size(kVectorBytes / 2)));

// clang-format off
template <> struct Lanes<i8v> : LaneTypes<void, i8v, u8v, i8> {};
template <> struct Lanes<u8v> : LaneTypes<void, i8v, u8v, u8> {};
template <> struct Lanes<i16v> : LaneTypes<void, i16v, u16v, i16> {};
template <> struct Lanes<u16v> : LaneTypes<void, i16v, u16v, u16> {};
template <> struct Lanes<f32v> : LaneTypes<f32v, i32v, u32v, float> {};
template <> struct Lanes<i32v> : LaneTypes<f32v, i32v, u32v, i32> {};
template <> struct Lanes<u32v> : LaneTypes<f32v, i32v, u32v, u32> {};
template <> struct Lanes<f64v> : LaneTypes<f64v, i64v, u64v, double> {};
template <> struct Lanes<i64v> : LaneTypes<f64v, i64v, u64v, i64> {};
template <> struct Lanes<u64v> : LaneTypes<f64v, i64v, u64v, u64> {};
// clang-format on

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(Scalar<V>);

// For vectors of any length.
template <class V>
TC_INLINE V lane_numbers() {
  V numbers = {};
  for (unsigned lane = 0; lane < sizeof numbers / sizeof numbers[0]; ++lane) numbers[lane] = lane;
  return numbers;
}

// These lanes of `a` and `b`, numbered through both.
template <int... kLane, class V>
TC_INLINE V shuffle(V a, V b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, kLane...);
#else  // GCC 11
  return __builtin_shuffle(a, b, decltype(a == b){kLane...});
#endif
}

// No address in a tensor is assumed to be aligned.
template <class V>
TC_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
TC_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

TC_INLINE f32v to_float(i32v x) { return __builtin_convertvector(x, f32v); }
TC_INLINE i32v to_int(f32v x) { return __builtin_convertvector(x, i32v); }

}  // namespace tc::TC_ISA
