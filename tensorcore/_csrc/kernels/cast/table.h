// The steps that a conversion between two formats is made of.
#pragma once

#include "kernels/dispatch.h"

namespace tc {

// Maps n values, each in a container of 1, 2, 4 or 8 bytes. `codec` describes the side that is
// not a plain machine type. `random_bits` has a 32-bit word per value under kStochastic.
using Step = void (*)(const Codec* codec, const void* from, void* to, i64 n,
                      const u32* random_bits);

// An array index is log2 of the container's bytes, unless it says otherwise.
struct ConversionKernels {
  Step extend_byte;  // a signed integer of under 8 bits, to int8
  Step wrap_byte;    // any byte, wrapped to an integer of under 8 bits
  Step integer_to_i32[2];
  Step integer_to_f32[2];
  Step i32_to_i64;
  Step u32_to_i64;
  Step float_to_f32[2];
  Step float_to_f64;  // from codes in int32
  Step bfloat16_to_f32;
  Step float16_to_f32;      // null without the hardware, as are the next two
  Step small_float_to_f32;  // for the formats of 8 bits or fewer that are a scaled float16
  Step f32_to_float16;

  Step i32_to_f32;
  Step i32_to_f64;
  Step i64_to_f64[2];  // by whether the source is unsigned
  Step f32_to_f64;
  Step f64_to_f32;
  Step f64_to_f32_odd;

  Step f32_to_bfloat16;
  Step f32_to_float_nearest[2];
  Step f32_to_float[2];
  Step bfloat16_to_small_float;  // null without byte shuffles, as is the next
  Step float16_to_small_float;
  Step f64_to_float;  // codes in int32
  Step saturate_f32;
  Step saturate_f64;
  Step f32_to_integer[3];
  Step f64_to_integer[2];  // into 4 bytes, into 8
  Step i32_to_integer[3];
  Step i64_to_integer[2][2];  // by whether the source is unsigned; into 4 bytes, into 8
  Step codes_to_i32[2];
  Step i32_to_codes[2];
  Step nonzero_32;  // to bool
  Step nonzero_64;  // to int32
};

TC_KERNEL_TABLE(ConversionKernels, conversion_kernels)

}  // namespace tc
