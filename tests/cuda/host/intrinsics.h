// CUDA's built-in functions, as its programming guide describes them.
#pragma once

#include "machine.h"

#define HOST_UNCHECKED inline __attribute__((no_sanitize_thread, noinline))

inline void __syncthreads() { host::block_barrier(); }
inline void __syncwarp(unsigned mask = 0xffffffff) { host::warp_barrier(mask); }

template <class T>
HOST_UNCHECKED T value_in_lane(unsigned mask, T value, int lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves a machine type");
  uint64_t word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  __builtin_memcpy(&value, host::exchange(mask, word) + lane, sizeof value);
  return value;
}

HOST_UNCHECKED int own_lane() { return threadIdx.x % 32; }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return value_in_lane(mask, value, (own_lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = own_lane(), other = lane ^ flip;
  return value_in_lane(mask, value, other / width > lane / width ? lane : other);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = own_lane();
  return value_in_lane(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int lane = own_lane();
  return value_in_lane(mask, value, unsigned(lane % width) >= delta ? lane - delta : lane);
}

HOST_UNCHECKED unsigned __ballot_sync(unsigned mask, int vote) {
  const uint64_t* votes = host::exchange(mask, vote != 0);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane]) << lane;
  return ballot;
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
struct Same {
  using Type = T;
};

#define HOST_ATOMIC(name, updated, ...)                                                    \
  template <class T>                                                                       \
  HOST_UNCHECKED T name(T* address, __VA_ARGS__ typename Same<T>::Type value) {            \
    static_assert(T(0.5) == 0 && sizeof(T) >= 4, "only integer atomics are reproducible"); \
    host::check_atomic(address, sizeof(T), 0);                                             \
    const T old = *address, next = updated;                                                \
    host::check_atomic(address, sizeof(T), uint64_t(old ^ next));                          \
    return *address = next, old;                                                           \
  }

HOST_ATOMIC(atomicAdd, old + value)
HOST_ATOMIC(atomicAnd, old& value)
HOST_ATOMIC(atomicOr, old | value)
HOST_ATOMIC(atomicXor, old ^ value)
HOST_ATOMIC(atomicMin, value < old ? value : old)
HOST_ATOMIC(atomicMax, value > old ? value : old)
HOST_ATOMIC(atomicExch, value)
HOST_ATOMIC(atomicCAS, old == expected ? value : old, typename Same<T>::Type expected, )

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= uint8_t(bytes >> 8 * (selector >> 4 * i & 7)) << 8 * i;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t(high) << 32 | low) >> (shift & 31));
}
