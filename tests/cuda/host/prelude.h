// The twin of the GPU's prelude.
#pragma once

#include "intrinsics.h"

// A kernel's own zeroed data is taken to be its shared memory.
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define TC_KERNEL(...) extern "C" void

// Compiled once, into the machine, which makes each kernel quick to compile.
#ifndef TC_COMMON
#define TC_COMMON extern inline __attribute__((gnu_inline))
#endif

// A constant, as the launch supplies it.
struct Slot {
  template <class T>
  __attribute__((no_sanitize_thread)) T as() const {
    return T(word);
  }
  __attribute__((no_sanitize_thread)) double real() const {
    return __builtin_bit_cast(double, word);
  }
  int64_t word;
};

extern const Slot* slots;  // never defined: a constant's type is that of an expression in it
extern void* constants[];

template <class... Parameters>
__attribute__((no_sanitize_thread)) void call_kernel(void (*kernel)(Parameters...),
                                                     void** arguments) {
  // A braced list is evaluated in order, unlike a call's arguments.
  struct Call {
    __attribute__((no_sanitize_thread)) Call(void (*kernel)(Parameters...),
                                             const Parameters&... values) {
      kernel(values...);
    }
  };
  Call{kernel, *static_cast<const Parameters*>(*arguments++)...};
}

// Ends with zero.
template <class... Parameters>
const int* parameter_sizes(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}
