// What the processor can run, and its floating-point mode.
#pragma once

#include "kernels/dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tc {

inline bool processor_has(Isa isa) {
#if defined(__x86_64__)
  // These also check that the system saves the registers. Every AVX2 processor has F16C.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (isa == kAvx2) return avx2;
  if (isa == kAvx512) return avx512;
  if (isa == kAvx512Vnni) return avx512_vnni;
  if (isa == kAvx512Bf16) return avx512_vnni && __builtin_cpu_supports("avx512bf16");
  if (isa == kAvx2Vnni) {
    // Clang 14's __builtin_cpu_supports has no name for this one.
    u32 eax, ebx, ecx, edx;
    return avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
  }
#elif defined(__linux__)
  if (isa == kNeon) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
  return isa == kGeneric;
}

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
