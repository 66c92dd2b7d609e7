// Loaders into 32-bit lanes: each decodes two vectors of consecutive values.
#pragma once

#include "kernels/small_float.h"
#include "shared/float_codec.h"

namespace tc::TC_ISA {

template <class Stored, class Vector>
struct PlainLoader {
  using Code = Stored;
  using V = Vector;
  TC_INLINE explicit PlainLoader(const Format&) {}
  TC_INLINE void operator()(const Code* from, V& first, V& second) const {
    first = load<V>(from);
    second = load<V>(from + kLanes);
  }
};

using FloatLoader = PlainLoader<float, f32v>;
using IntegerLoader = PlainLoader<i32, i32v>;

template <class Stored>
struct ByteLoader {
  using Code = Stored;
  using V = i32v;
  TC_INLINE explicit ByteLoader(const Format& format) : ceiling(i32(format.highest)) {}
  TC_INLINE void operator()(const Code* from, V& first, V& second) const {
    first = value(widen(from));
    second = value(widen(from + kLanes));
  }
  // Any byte but 0 is a true bool.
  TC_INLINE V value(V code) const { return Code(-1) < 0 ? code : min(code, splat<V>(ceiling)); }
  i32 ceiling;
};

// Signed integers under 8 bits, one to a byte.
struct SmallIntegerLoader {
  using Code = u8;
  using V = i32v;
  TC_INLINE explicit SmallIntegerLoader(const Format& format) : lowest(i32(format.lowest)) {}
  TC_INLINE void operator()(const u8* from, V& first, V& second) const {
    first = (widen(from) ^ -lowest) + lowest;
    second = (widen(from + kLanes) ^ -lowest) + lowest;
  }
  i32 lowest;
};

struct Bfloat16Loader : PlainLoader<u16, f32v> {
  using PlainLoader::PlainLoader;
  TC_INLINE void operator()(const u16* from, V& first, V& second) const {
    first = decode_bfloat16(widen(from));
    second = decode_bfloat16(widen(from + kLanes));
  }
};

#if TC_HAS_HALF
struct Float16Loader : PlainLoader<u16, f32v> {
  using PlainLoader::PlainLoader;
  TC_INLINE void operator()(const u16* from, V& first, V& second) const {
    first = widen_halves(from);
    second = widen_halves(from + kLanes);
  }
};

struct SmallFloatLoader {
  using Code = u8;
  using V = f32v;
  TC_INLINE explicit SmallFloatLoader(const Format& format) : decode(format) {}
  TC_INLINE void operator()(const u8* from, V& first, V& second) const {
    decode(widen_bytes(from), first, second);
  }
  SmallFloatDecoder decode;
};
#endif

}  // namespace tc::TC_ISA
