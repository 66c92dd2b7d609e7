// The processor's floating-point mode, and its hint for a spin loop.
#pragma once

#include "shared/format.h"

namespace tc {

// Another library may have left flush-to-zero or a rounding mode on. `enter_default_float_mode`
// turns them off for this thread, and returns what `restore_float_mode` needs.
#if defined(__x86_64__)
inline u64 enter_default_float_mode() {
  constexpr u32 kDefault = 0x1f80, kStatusFlags = 0x3f;
  const u32 mode = __builtin_ia32_stmxcsr();
  if ((mode & ~kStatusFlags) == kDefault) return 0;
  __builtin_ia32_ldmxcsr(kDefault);
  return u64(1) << 32 | mode;
}

inline void restore_float_mode(u64 saved) {
  if (saved) __builtin_ia32_ldmxcsr(u32(saved));
}

inline void relax() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
inline u64 enter_default_float_mode() {
  u64 mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  if (mode) asm volatile("msr fpcr, xzr");
  return mode;
}

inline void restore_float_mode(u64 saved) {
  if (saved) asm volatile("msr fpcr, %0" : : "r"(saved));
}

inline void relax() { asm volatile("yield"); }
#else
#error "tensorcore builds for x86-64 and AArch64"
#endif

}  // namespace tc
