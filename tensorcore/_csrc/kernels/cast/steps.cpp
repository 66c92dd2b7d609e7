#include "kernels/cast/short_encoders.h"
#include "kernels/cast/table.h"
#include "kernels/small_float.h"
#include "kernels/transform.h"
#include "shared/float_codec.h"
#include "shared/integer_codec.h"

namespace tc::TC_ISA {
namespace {

// Loads each value's random word into the top bits of its lane.
template <class U>
TC_INLINE U load_random_bits(const Codec& codec, const u32* random_bits, i64 i) {
  if (codec.rounding != kStochastic) return U{};
  return load_lanes<U, u32>(random_bits, i) << (Ieee<U>::kBits - 32);
}

// Each branch inlines `body` with one more condition known to the compiler, so the loops of the
// common cases have no branches inside.
template <class Body>
TC_INLINE void for_known_sign(const Codec& codec, Body body) {
  if (codec.format.is_signed && codec.format.specials != kFnuz) return body();
  body();
}

template <class Body>
TC_INLINE void for_known_modes(const Codec& codec, Body body) {
  if (codec.overflow != kRaise) {
    if (codec.rounding == kNearestEven) return body();
    if (codec.rounding == kTowardZero) return body();
    if (codec.rounding == kStochastic) return body();
  }
  body();
}

template <class Function>
TC_INLINE void transform_bytes(const void* from, void* to, i64 n, Function function) {
#pragma GCC unroll 2
  for (i64 i = 0; i < n; i += kVectorBytes) {
    store(static_cast<u8*>(to) + i, function(load_lanes<u8v, u8>(from, i)));
  }
}

void extend_byte(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const u8 sign_bit = u8(-codec->format.lowest);
  transform_bytes(from, to, n, [&](u8v code) TC_LAMBDA { return (code ^ sign_bit) - sign_bit; });
}

void wrap_byte(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const u8 ones = u8((1 << codec->format.bits) - 1);
  transform_bytes(from, to, n, [&](u8v value) TC_LAMBDA { return value & ones; });
}

template <class In, class Signed, bool kToFloat>
void decode_integer(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const Format format = codec->format;
  const auto finish = [](i32v value)
                          TC_LAMBDA { return kToFloat ? as_int(to_float(value)) : value; };
  if (format.is_signed && format.bits == 8 * sizeof(In)) {
    return transform<Signed, i32v, i32>(from, to, n, finish);
  }
  const i32 sign_bit = i32(-format.lowest), ceiling = format.kind == kBool ? 1 : 0xffff;
  transform<In, i32v, i32>(from, to, n, [&](i32v code) TC_LAMBDA {
    return finish(format.is_signed ? (code ^ sign_bit) - sign_bit
                                   : min(code, splat<i32v>(ceiling)));
  });
}

template <class In, class V, class Out>
void resize(const Codec*, const void* from, void* to, i64 n, const u32*) {
  transform<In, V, Out>(from, to, n, [](V x) TC_LAMBDA { return x; });
}

template <class In, class F>
void decode_float(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  transform<In, Int<F>, Scalar<F>>(from, to, n, FloatDecoder<F>(codec->format));
}

void bfloat16_to_f32(const Codec*, const void* from, void* to, i64 n, const u32*) {
  transform<u16, i32v, float>(from, to, n, [](i32v x) TC_LAMBDA { return decode_bfloat16(x); });
}

void f32_to_bfloat16(const Codec*, const void* from, void* to, i64 n, const u32*) {
  transform<float, f32v, u16>(from, to, n, [](f32v x) TC_LAMBDA { return encode_bfloat16(x); });
}

#if TC_HAS_HALF
void float16_to_f32(const Codec*, const void* from, void* to, i64 n, const u32*) {
  const u16* halves = static_cast<const u16*>(from);
  generate_from<u16, float>(from, to, n, [&](i64 i) TC_LAMBDA { return widen_halves(halves + i); });
}

void small_float_to_f32(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const Format format = codec->format;
  const auto loop = [&]() TC_LAMBDA {
    const SmallFloatDecoder decode(format);
    for (i64 i = 0; i < n; i += 2 * kLanes) {
      __builtin_prefetch(static_cast<const u8*>(from) + i + 2048);
      f32v first, second;
      decode(widen_bytes(static_cast<const u8*>(from) + i), first, second);
      store(static_cast<float*>(to) + i, first);
      store(static_cast<float*>(to) + i + kLanes, second);
    }
  };
  if (format.specials == kFinite) return loop();
  if (format.specials == kFn) return loop();
  loop();
}

void f32_to_float16(const Codec*, const void* from, void* to, i64 n, const u32*) {
  for (i64 first = 0; first < n; first += 4 * kLanes) {
    prefetch<f32v, float>(from, first);
    for (i64 i = first; i < first + 4 * kLanes; i += kLanes) {
      narrow_to_halves(static_cast<u16*>(to) + i, load_lanes<f32v, float>(from, i));
    }
  }
}
#else
constexpr Step float16_to_f32 = nullptr, small_float_to_f32 = nullptr, f32_to_float16 = nullptr;
#endif

void i32_to_f32(const Codec*, const void* from, void* to, i64 n, const u32*) {
  transform<i32, i32v, float>(from, to, n, [](i32v x) TC_LAMBDA { return to_float(x); });
}

void i32_to_f64(const Codec*, const void* from, void* to, i64 n, const u32*) {
  const i32* values = static_cast<const i32*>(from);
  generate_from<i32, double>(from, to, n,
                             [&](i64 i) TC_LAMBDA { return widen_to_doubles(values + i); });
}

template <class V>
void i64_to_f64(const Codec* codec, const void* from, void* to, i64 n, const u32* random_bits) {
  const Rounding mode = codec->format.bits == 64 ? codec->rounding : kToOdd;
  generate_from<i64, double>(from, to, n, [&](i64 i) TC_LAMBDA {
    const u64v words = load_random_bits<u64v>(*codec, random_bits, i);
    return wide_integer_to_float(load_lanes<V, i64>(from, i), mode, words);
  });
}

// Rounds to odd: truncates, and sets the last bit if inexact. A second rounding, to at least two
// bits fewer, then gives the same result as a single rounding.
void f64_to_f32_odd(const Codec*, const void* from, void* to, i64 n, const u32*) {
  constexpr int kHalf = kLanes / 2;
  generate_from<double, i32>(from, to, n, [&](i64 i) TC_LAMBDA {
    const f64v a = load_lanes<f64v, double>(from, i), b = load_lanes<f64v, double>(from, i + kHalf);
    float nearest[kLanes];
    store(nearest, narrow(a, b));
    const f64v near_a = widen(nearest), near_b = widen(nearest + kHalf);
    const i32v too_far = narrow(i64v(fabs(near_a) > fabs(a)), i64v(fabs(near_b) > fabs(b)));
    const i32v inexact = narrow(i64v(near_a != a), i64v(near_b != b));
    return (load<i32v>(nearest) + too_far) | (inexact & 1);
  });
}

template <class Out>
void encode_nearest(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const Codec known = *codec;
  for_known_sign(known, [&]() TC_LAMBDA {
    transform<float, f32v, Out>(from, to, n, NearestEncoder<f32v>(known));
  });
}

template <int kSourceMantissa>
void encode_short(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const Codec known = *codec;
  const auto loop = [&]() TC_LAMBDA {
    const ShortFloatEncoder<kSourceMantissa> encoder(known);
    const auto at = [&](i64 i) TC_LAMBDA { return encoder(load_lanes<u16v, u16>(from, i)); };
    for (i64 i = 0; i < n; i += kVectorBytes) {
      for (int line = 0; line < 2 * kVectorBytes; line += 64) {
        __builtin_prefetch(static_cast<const u8*>(from) + 2 * i + line + 4096);
      }
      store(static_cast<u8*>(to) + i, narrow(at(i), at(i + kVectorBytes / 2)));
    }
  };
  for_known_sign(known, loop);
}

template <template <class> class Encoder, class F, class Out>
void encode(const Codec* codec, const void* from, void* to, i64 n, const u32* random_bits) {
  const Codec known = *codec;
  const auto loop = [&]() TC_LAMBDA {
    const Encoder<F> encoder(known);
    generate_from<Scalar<F>, Out>(from, to, n, [&](i64 i) TC_LAMBDA {
      return encoder(load_lanes<F, Scalar<F>>(from, i),
                     load_random_bits<Uint<F>>(known, random_bits, i));
    });
  };
  if constexpr (sizeof(Scalar<F>) == 4) return for_known_modes(known, loop);
  loop();
}

template <class F>
void saturate(const Codec*, const void* from, void* to, i64 n, const u32*) {
  const F largest = as_float(splat<Int<F>>(Ieee<F>::kInfinity - 1));
  transform<Scalar<F>, F, Scalar<F>>(from, to, n,
                                     [&](F x) TC_LAMBDA { return max(-largest, min(largest, x)); });
}

template <class V, class Out>
void narrow_integer(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  transform<Scalar<V>, V, Out>(from, to, n, IntegerNarrower<V>(*codec));
}

template <class I, class Out>
void nonzero(const Codec* codec, const void* from, void* to, i64 n, const u32*) {
  const Scalar<I> mask = codec->format.kind == kFloat ? Ieee<I>::kMagnitude : -1;
  transform<Scalar<I>, I, Out>(from, to, n,
                               [&](I x) TC_LAMBDA { return one_if<I>((x & mask) != 0); });
}

}  // namespace

const ConversionKernels conversion_kernels = {
    .extend_byte = extend_byte,
    .wrap_byte = wrap_byte,
    .integer_to_i32 = {decode_integer<u8, i8, false>, decode_integer<u16, i16, false>},
    .integer_to_f32 = {decode_integer<u8, i8, true>, decode_integer<u16, i16, true>},
    .i32_to_i64 = resize<i32, i64v, i64>,
    .u32_to_i64 = resize<u32, i64v, i64>,
    .float_to_f32 = {decode_float<u8, f32v>, decode_float<u16, f32v>},
    .float_to_f64 = decode_float<u32, f64v>,
    .bfloat16_to_f32 = bfloat16_to_f32,
    .float16_to_f32 = float16_to_f32,
    .small_float_to_f32 = small_float_to_f32,
    .f32_to_float16 = f32_to_float16,
    .i32_to_f32 = i32_to_f32,
    .i32_to_f64 = i32_to_f64,
    .i64_to_f64 = {i64_to_f64<i64v>, i64_to_f64<u64v>},
    .f32_to_f64 = resize<float, f64v, double>,
    .f64_to_f32 = resize<double, f64v, float>,
    .f64_to_f32_odd = f64_to_f32_odd,
    .f32_to_bfloat16 = f32_to_bfloat16,
    .f32_to_float_nearest = {encode_nearest<u8>, encode_nearest<u16>},
    .f32_to_float = {encode<FloatEncoder, f32v, u8>, encode<FloatEncoder, f32v, u16>},
    .bfloat16_to_small_float = kHasByteShuffle ? encode_short<7> : nullptr,
    .float16_to_small_float = kHasByteShuffle ? encode_short<10> : nullptr,
    .f64_to_float = encode<FloatEncoder, f64v, u32>,
    .saturate_f32 = saturate<f32v>,
    .saturate_f64 = saturate<f64v>,
    .f32_to_integer = {encode<ShortIntegerEncoder, f32v, u8>,
                       encode<ShortIntegerEncoder, f32v, u16>, encode<IntegerEncoder, f32v, u32>},
    .f64_to_integer = {encode<IntegerEncoder, f64v, u32>, encode<IntegerEncoder, f64v, u64>},
    .i32_to_integer = {narrow_integer<i32v, u8>, narrow_integer<i32v, u16>,
                       narrow_integer<i32v, u32>},
    .i64_to_integer = {{narrow_integer<i64v, u32>, narrow_integer<i64v, u64>},
                       {narrow_integer<u64v, u32>, narrow_integer<u64v, u64>}},
    .codes_to_i32 = {resize<u8, i32v, i32>, resize<u16, i32v, i32>},
    .i32_to_codes = {resize<i32, i32v, u8>, resize<i32, i32v, u16>},
    .nonzero_32 = nonzero<i32v, u8>,
    .nonzero_64 = nonzero<i64v, u32>,
};

}  // namespace tc::TC_ISA
