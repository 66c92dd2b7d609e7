// Comes before every kernel. This folder holds all that only a GPU's compiler can read.
#pragma once

// The most threads in a block; then, if registers are short, the blocks wanted on a multiprocessor.
#define TC_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
// A function of access.h or convert.h. Inlining lets a kernel's formats fold its branches away.
#define TC_COMMON __forceinline__

// The shared headers name the C library as GCC does.
#define __builtin_inf() __builtin_bit_cast(double, 0x7ff0000000000000)
#define __builtin_inff() __builtin_bit_cast(float, 0x7f800000)
#define __builtin_nan(payload) __builtin_bit_cast(double, 0x7ff8000000000000)
#define __builtin_nanf(payload) __builtin_bit_cast(float, 0x7fc00000)
#define __builtin_acos ::acos
#define __builtin_acosh ::acosh
#define __builtin_asin ::asin
#define __builtin_asinh ::asinh
#define __builtin_atan ::atan
#define __builtin_atan2 ::atan2
#define __builtin_atanh ::atanh
#define __builtin_ceil ::ceil
#define __builtin_ceilf ::ceilf
#define __builtin_cos ::cos
#define __builtin_cosh ::cosh
#define __builtin_erf ::erf
#define __builtin_erfc ::erfc
#define __builtin_exp ::exp
#define __builtin_expm1 ::expm1
#define __builtin_floor ::floor
#define __builtin_floorf ::floorf
#define __builtin_fma ::fma
#define __builtin_fmaf ::fmaf
#define __builtin_fmod ::fmod
#define __builtin_hypot ::hypot
#define __builtin_log ::log
#define __builtin_log10 ::log10
#define __builtin_log1p ::log1p
#define __builtin_log2 ::log2
#define __builtin_memcpy ::memcpy
#define __builtin_pow ::pow
#define __builtin_rint ::rint
#define __builtin_rintf ::rintf
#define __builtin_sin ::sin
#define __builtin_sinh ::sinh
#define __builtin_sqrt ::sqrt
#define __builtin_sqrtf ::sqrtf
#define __builtin_tan ::tan
#define __builtin_tanh ::tanh
#define __builtin_trunc ::trunc
#define __builtin_truncf ::truncf
