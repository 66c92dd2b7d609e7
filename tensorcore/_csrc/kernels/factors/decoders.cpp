// Many runs in one call, for the common formats. The values come out in order.
#include "kernels/packing.h"
#include "kernels/readers.h"

namespace tc::TC_ISA {
namespace {

// Short runs end before the processor's own prefetching has started.
constexpr int kRunsAhead = 4;

// `decode(from, mid_byte, to)` turns `kStep` codes of `kBits` into values of `kSize` bytes.
template <int kBits, int kStep, int kSize, class Decoder>
TC_INLINE void decode_runs(const Runs* given, u8* to, i64 to_stride, Decoder decode) {
  const Runs runs = *given;
  const i64 ahead = kRunsAhead * runs.stride / 8, steps = (runs.length + kStep - 1) / kStep;
  for (i64 run = 0; run < runs.count; ++run, to += to_stride) {
    const i64 position = runs.position + run * runs.stride;
    const u8* from = runs.data + (position >> 3);
#pragma GCC unroll 2
    for (i64 step = 0; step < steps; ++step, from += kStep * kBits / 8) {
      __builtin_prefetch(from + ahead);
      decode(from, position & 7, to + step * kStep * kSize);
    }
    // Pairs and quads end on a whole word.
    if (kSize < 4 && runs.length * kSize % 4) {
      u8* last = to + runs.length * kSize / 4 * 4;
      store(last, load<u32>(last) & ((1u << runs.length * kSize % 4 * 8) - 1));
    }
  }
}

template <class R>
void by_reader(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  static_assert(R::kWays == 1);
  const R reader(*codes);
  decode_runs<R::kBits, R::kStep, R::kVectors * kVectorBytes / R::kStep>(
      runs, to, to_stride, [&](const u8* from, bool, u8* at) TC_LAMBDA {
        typename R::Vector values[R::kVectors];
        reader(from, false, values);
        for (int v = 0; v < R::kVectors; ++v)
          store(at + v * kVectorBytes, values[v] * reader.unit());
      });
}

void bfloat16(const Codes*, const Runs* runs, u8* to, i64 to_stride) {
  decode_runs<16, 2 * kLanes, 4>(runs, to, to_stride, [](const u8* from, bool, u8* at) TC_LAMBDA {
    const u16* codes = reinterpret_cast<const u16*>(from);
    store(at, widen(codes) << 16);
    store(at + kVectorBytes, widen(codes + kLanes) << 16);
  });
}

void short_pairs(const Codes*, const Runs* runs, u8* to, i64 to_stride) {
  decode_runs<16, 2 * kLanes, 2>(runs, to, to_stride, [](const u8* from, bool, u8* at) TC_LAMBDA {
    store(at, pinned(load<u8v>(from)));
  });
}

void byte_quads(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8 offset = u8(codes->offset);
  decode_runs<8, kVectorBytes, 1>(runs, to, to_stride, [&](const u8* from, bool, u8* at) TC_LAMBDA {
    store(at, load<u8v>(from) + offset);
  });
}

#if TC_HAS_HALF
TC_INLINE u8v codes_in_order(const u8* from, bool mid_byte) {
  if (!mid_byte) return unpack_nibbles(from);
  return u8v((widen_bytes(from) >> 4 | widen_bytes(from + 1) << 8) & 0x0f0f);
}

void nibble_floats(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8v lows = load_table(codes->table->low), highs = load_table(codes->table->high);
  // Segment s of result j comes from word j of segment s, and two results share each 32-bit lane.
  const u8v place = lane_numbers<u8v>() % 16;
  const u8v alternating = (place & 8) | (place & 1) << 2 | (place & 6) >> 1;
  decode_runs<4, kVectorBytes, 4>(
      runs, to, to_stride, [&](const u8* from, bool mid_byte, u8* at) TC_LAMBDA {
        const u8v dealt = lookup(deal_words(codes_in_order(from, mid_byte)), alternating);
        u8v first = lookup(lows, dealt), second = lookup(highs, dealt);
        interleave(first, second);
        f32v values[4];
        split_bfloat16(u32v(first), values[0], values[1]);
        split_bfloat16(u32v(second), values[2], values[3]);
        for (int v = 0; v < 4; ++v) store(at + v * kVectorBytes, values[v]);
      });
}

template <int kSize>
void nibble_integers(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8v table =
      load_table(reinterpret_cast<const u8*>(codes->table->integers)) + u8(codes->offset);
  decode_runs<4, kVectorBytes, kSize>(
      runs, to, to_stride, [&](const u8* from, bool mid_byte, u8* at) TC_LAMBDA {
        store(at, lookup(table, codes_in_order(from, mid_byte)));
        if constexpr (kSize == 2) {
          store(at + kVectorBytes, widen_signed_bytes(at + kVectorBytes / 2));
          store(at, widen_signed_bytes(at));
        }
      });
}

// Codes of any width under 8 bits, from any bit: each lane of V picks the two bytes that hold its
// code, and shifts the code to its top. `finish(codes, to)` stores their values.
template <class V, class Finish>
TC_INLINE void decode_packed(int bits, const Runs* given, u8* to, i64 to_stride, Finish finish) {
  using T = Scalar<V>;
  constexpr int kCount = kLanesOf<V>, kWidth = 8 * sizeof(T);
  const Runs runs = *given;
  const i64 ahead = kRunsAhead * runs.stride / 8;
  // A segment of 16-bit lanes loads its own eight codes; one of 32-bit lanes sees all.
  const V lanes = lane_numbers<V>() & T(sizeof(T) == 2 ? 7 : 15);
  constexpr u8 kPowers[16] = {128, 64, 32, 16, 8, 4, 2, 1};
  for (i64 run = 0; run < runs.count; ++run, to += to_stride) {
    const i64 position = runs.position + run * runs.stride;
    const u8* from = runs.data + (position >> 3);
    const V starts = lanes * T(bits) + T(position & 7);
    const u8v bytes = u8v((starts >> 3) * 0x101 + 0x100);
    const V factors = (V(lookup(load_table(kPowers), u8v(starts & 7))) & 0xff)
                      << (kWidth - 7 - bits);
#pragma GCC unroll 2
    for (i64 i = 0; i < runs.length; i += kCount, from += kCount / 8 * bits) {
      __builtin_prefetch(from + ahead);
      const u8v window = sizeof(T) == 2 ? load_segments(from, bits) : load_table(from);
      finish(V(lookup(window, bytes)) * factors, to + 4 * i);
    }
  }
}

void packed_floats(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const Float8Reader reader(*codes);
  const int spare = 5 - codes->format->exponent_bits;
  decode_packed<i16v>(codes->format->bits, runs, to, to_stride, [&](i16v top, u8* at) TC_LAMBDA {
    f32v values[2];
    reader.from_fields(top >> spare, values);
    for (int v = 0; v < 2; ++v) store(at + v * kVectorBytes, values[v] * reader.unit());
  });
}

void packed_integers(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const int bits = codes->format->bits;
  const i32 kept = codes->format->is_signed ? -1 : (1 << bits) - 1;
  decode_packed<i32v>(bits, runs, to, to_stride, [&](i32v top, u8* at) TC_LAMBDA {
    store(at, to_float(top >> (32 - bits) & kept));
  });
}

constexpr Decode float16 = by_reader<Float16Reader>, float8 = by_reader<Float8Reader>;
constexpr Decode nibble_pairs = nibble_integers<2>, nibble_quads = nibble_integers<1>;
#else
constexpr Decode float16 = nullptr, float8 = nullptr, packed_floats = nullptr,
                 packed_integers = nullptr;
constexpr Decode nibble_floats = nullptr, nibble_pairs = nullptr, nibble_quads = nullptr;
#endif

}  // namespace

const Decoders decoders = {{nullptr, nullptr, nullptr, nullptr, nullptr, bfloat16, float16, float8,
                            by_reader<ByteReader>, nibble_floats, by_reader<BytePairReader>,
                            nibble_pairs, short_pairs, byte_quads, nibble_quads, packed_floats,
                            packed_integers}};

}  // namespace tc::TC_ISA
