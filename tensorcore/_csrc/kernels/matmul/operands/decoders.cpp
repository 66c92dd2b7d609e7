// Decodes many runs in one call, for formats of up to 16 bits. The values come out in order.
#include "kernels/matmul/operands/code_readers.h"
#include "kernels/packing.h"

namespace tc::TC_ISA {
namespace {

// Short runs end before the hardware prefetcher has started.
constexpr int kRunsAhead = 4;

// `decode(from, first_bit, to)` turns `kStep` codes into values of `kSize` bytes.
template <int kStep, int kSize, class Function>
TC_INLINE void decode_runs(i64 bits, const Runs* given, u8* to, i64 to_stride, Function decode) {
  const Runs runs = *given;
  const i64 ahead = kRunsAhead * runs.stride / 8, steps = (runs.length + kStep - 1) / kStep;
  for (i64 run = 0; run < runs.count; ++run, to += to_stride) {
    const i64 position = runs.position + run * runs.stride;
    const u8* from = runs.data + (position >> 3);
#pragma GCC unroll 2
    for (i64 step = 0; step < steps; ++step, from += kStep / 8 * bits) {
      __builtin_prefetch(from + ahead);
      decode(from, position & 7, to + step * kStep * kSize);
    }
    // The last K-group of int16x2 or int8x4 is padded with zeros.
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
  decode_runs<R::kStep, R::kVectors * kVectorBytes / R::kStep>(
      kReadsAnyWidth<R> ? codes->format->bits : R::kBits, runs, to, to_stride,
      [&](const u8* from, int first_bit, u8* at) TC_LAMBDA {
        typename R::Vector values[R::kVectors];
        reader(from, first_bit, values);
        for (int v = 0; v < R::kVectors; ++v)
          store(at + v * kVectorBytes, values[v] * reader.unit());
      });
}

void bfloat16(const Codes*, const Runs* runs, u8* to, i64 to_stride) {
  decode_runs<2 * kLanes, 4>(16, runs, to, to_stride, [](const u8* from, bool, u8* at) TC_LAMBDA {
    const u16* codes = reinterpret_cast<const u16*>(from);
    store(at, widen(codes) << 16);
    store(at + kVectorBytes, widen(codes + kLanes) << 16);
  });
}

void shorts_to_int16x2(const Codes*, const Runs* runs, u8* to, i64 to_stride) {
  decode_runs<2 * kLanes, 2>(16, runs, to, to_stride, [](const u8* from, bool, u8* at) TC_LAMBDA {
    store(at, pinned(load<u8v>(from)));
  });
}

void bytes_to_int8x4(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8 offset = u8(codes->offset);
  decode_runs<kVectorBytes, 1>(8, runs, to, to_stride, [&](const u8* from, bool, u8* at) TC_LAMBDA {
    store(at, load<u8v>(from) + offset);
  });
}

#if TC_HAS_HALF
TC_INLINE u8v codes_in_order(const u8* from, bool mid_byte) {
  if (!mid_byte) return unpack_nibbles(from);
  return u8v((widen_bytes(from) >> 4 | widen_bytes(from + 1) << 8) & 0x0f0f);
}

void nibble_floats(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8v lows = load_table(codes->table->bytes[2]), highs = load_table(codes->table->bytes[3]);
  // Segment s of result j comes from word j of segment s, and two results share each 32-bit lane.
  const u8v place = lane_numbers<u8v>() % 16;
  const u8v alternating = (place & 8) | (place & 1) << 2 | (place & 6) >> 1;
  decode_runs<kVectorBytes, 4>(
      4, runs, to, to_stride, [&](const u8* from, bool mid_byte, u8* at) TC_LAMBDA {
        const u8v deinterleaved =
            lookup(deinterleave_words(codes_in_order(from, mid_byte)), alternating);
        u8v first = lookup(lows, deinterleaved), second = lookup(highs, deinterleaved);
        interleave(first, second);
        f32v values[4];
        split_bfloat16(u32v(first), values[0], values[1]);
        split_bfloat16(u32v(second), values[2], values[3]);
        for (int v = 0; v < 4; ++v) store(at + v * kVectorBytes, values[v]);
      });
}

void codebook_nibbles(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const NibbleTable table = *codes->table;
  decode_runs<kVectorBytes, 4>(
      4, runs, to, to_stride, [&](const u8* from, bool mid_byte, u8* at) TC_LAMBDA {
        u8 bytes[kVectorBytes];
        store(bytes, codes_in_order(from, mid_byte));
        for (int v = 0; v < 4; ++v) {
          store(at + v * kVectorBytes,
                lookup_floats(table.values, u32v(widen(bytes + v * kLanes))));
        }
      });
}

template <int kSize>
void nibble_integers(const Codes* codes, const Runs* runs, u8* to, i64 to_stride) {
  const u8v table =
      load_table(reinterpret_cast<const u8*>(codes->table->integers)) + u8(codes->offset);
  decode_runs<kVectorBytes, kSize>(
      4, runs, to, to_stride, [&](const u8* from, bool mid_byte, u8* at) TC_LAMBDA {
        store(at, lookup(table, codes_in_order(from, mid_byte)));
        if constexpr (kSize == 2) {
          store(at + kVectorBytes, widen_signed_bytes(at + kVectorBytes / 2));
          store(at, widen_signed_bytes(at));
        }
      });
}

#endif

template <class R>
constexpr Decoder kRow = {by_reader<R>, kReadsAnyWidth<R> ? 16 : 0};

constexpr Decoders listed_decoders() {
  Decoders table = {};
  Decoder* decoder = table.by_reader;
  decoder[kBfloat16Reader] = {bfloat16, 0};
  decoder[kByteReader] = kRow<ByteReader>;
  decoder[kByteToInt16x2] = kRow<ByteToInt16x2>;
  decoder[kShortToInt16x2] = {shorts_to_int16x2, 0};
  decoder[kByteToInt8x4] = {bytes_to_int8x4, 0};
  decoder[kShortReader] = kRow<ShortReader>;
  decoder[kPowerReader] = kRow<PowerReader>;
#if TC_HAS_HALF
  decoder[kFloat16Reader] = kRow<Float16Reader>;
  decoder[kFloat8Reader] = kRow<Float8Reader>;
  decoder[kNibbleReader] = {nibble_floats, 16};
  decoder[kCodebookReader] = {codebook_nibbles, 16};
  decoder[kNibbleToInt16x2] = {nibble_integers<2>, 16};
  decoder[kNibbleToInt8x4] = {nibble_integers<1>, 16};
  decoder[kIntegerCodes] = kRow<IntegerCodes>;
  decoder[kCodesToInt16x2] = kRow<CodesToInt16x2>;
  decoder[kFiniteCodes] = kRow<FiniteCodes>;
  decoder[kSpecialCodes] = kRow<SpecialCodes>;
  decoder[kHalvedCodes] = kRow<HalvedCodes>;
  decoder[kWideCodes] = kRow<WideCodes>;
#endif
  return table;
}

}  // namespace

constexpr Decoders decoders = listed_decoders();

}  // namespace tc::TC_ISA
