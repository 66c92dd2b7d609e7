// Which features this processor has. setup.py lists those that each instruction set needs.
#pragma once

#include <string.h>

#include "shared/format.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace tc {

#if defined(__x86_64__)
// __builtin_cpu_supports would do, but Clang 14's has no F16C, LZCNT, MOVBE or AVX-VNNI.
enum CpuidRegister { kEax, kEbx, kEcx, kEdx };

struct Feature {
  const char* name;  // as in the compiler's -m flag
  u32 leaf, subleaf;
  CpuidRegister word;
  int bit;
  u32 state = 0;  // the bits of XCR0 that say that the system saves its registers
};

constexpr u32 kYmmState = 0x06, kZmmState = 0xe6;
constexpr Feature kOsxsave = {"osxsave", 1, 0, kEcx, 27};
constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"fma", 1, 0, kEcx, 12, kYmmState},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"xsave", 1, 0, kEcx, 26},
    {"avx", 1, 0, kEcx, 28, kYmmState},
    {"f16c", 1, 0, kEcx, 29, kYmmState},
    {"bmi", 7, 0, kEbx, 3},
    {"avx2", 7, 0, kEbx, 5, kYmmState},
    {"bmi2", 7, 0, kEbx, 8},
    {"avx512f", 7, 0, kEbx, 16, kZmmState},
    {"avx512dq", 7, 0, kEbx, 17, kZmmState},
    {"avx512cd", 7, 0, kEbx, 28, kZmmState},
    {"avx512bw", 7, 0, kEbx, 30, kZmmState},
    {"avx512vl", 7, 0, kEbx, 31, kZmmState},
    {"avx512vnni", 7, 0, kEcx, 11, kZmmState},
    {"avxvnni", 7, 1, kEax, 4, kYmmState},
    {"avx512bf16", 7, 1, kEax, 5, kZmmState},
    {"lzcnt", 0x80000001, 0, kEcx, 5},
};

inline bool in_cpuid(const Feature& feature) {
  u32 words[4];
  return __get_cpuid_count(feature.leaf, feature.subleaf, words, words + 1, words + 2, words + 3) &&
         (words[feature.word] >> feature.bit & 1);
}

__attribute__((target("xsave"))) inline u64 saved_state() {
  return in_cpuid(kOsxsave) ? __builtin_ia32_xgetbv(0) : 0;
}

inline bool is_present(const Feature& feature) {
  return in_cpuid(feature) && (!feature.state || (saved_state() & feature.state) == feature.state);
}
#else
struct Feature {
  const char* name;  // as in the compiler's __ARM_FEATURE_ macro
  int bit;           // of Linux's AT_HWCAP
};

constexpr Feature kFeatures[] = {{"crc32", 7}, {"atomics", 8}, {"qrdmx", 12}, {"dotprod", 20}};

#if defined(__linux__)
inline bool is_present(const Feature& feature) { return getauxval(AT_HWCAP) >> feature.bit & 1; }
#elif defined(__APPLE__)
// The M1, which is the first arm64 Mac, has them all.
inline bool is_present(const Feature&) { return true; }
#else
inline bool is_present(const Feature&) { return false; }
#endif
#endif

inline bool processor_has(const char* name) {
  for (const Feature& feature : kFeatures) {
    if (strcmp(feature.name, name) == 0) return is_present(feature);
  }
  return false;
}

}  // namespace tc
