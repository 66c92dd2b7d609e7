#include "kernels/gguf/decoders.h"
#include "kernels/gguf/fields.h"
#include "kernels/gguf/table.h"
#include "kernels/iterator/runs.h"

namespace tc::TC_ISA {
namespace {

// Numbers pass through a buffer of a byte each, which stays in the first-level cache.
constexpr int kTile = 8192;

// A plane has kCount numbers of kBits bits for each block, which `Parts` locate.
template <int kBits, int kCount, class... Parts>
struct Plane {
  static constexpr int kBytes = kBits * kCount / 8, kNumbers = kCount;

  template <int kBlockBytes, bool kPrefetches = false>
  static TC_INLINE void read(const u8* __restrict blocks, i64 count, u8* plane) {
    alignas(64) u8 buffer[kTile];
    u8* __restrict numbers = kBits == 8 ? plane : buffer;
    for (i64 i = 0; i < count; ++i) {
      // Packing reads no new memory, so the next tile loads while this one is packed.
      if constexpr (kPrefetches) {
        for (int at = 0; at < kBlockBytes; at += 64) {
          __builtin_prefetch(blocks + (count + i) * kBlockBytes + at);
        }
      }
      (Parts::read(blocks + i * kBlockBytes, numbers + i * kCount), ...);
    }
    if constexpr (kBits < 8) Packer<u8>(plane, kBits)(numbers, count * kCount, 0);
  }

  template <int kBlockBytes>
  static TC_INLINE void write(const u8* plane, i64 count, u8* __restrict blocks) {
    alignas(64) u8 buffer[kTile];
    if constexpr (kBits < 8) {
      Unpacker<u8>(plane, 0, count * kCount * kBits, kBits)(0, count * kCount, buffer);
    }
    const u8* __restrict numbers = kBits == 8 ? plane : buffer;
    for (i64 i = 0; i < count; ++i) {
      (Parts::write(numbers + i * kCount, blocks + i * kBlockBytes), ...);
    }
  }
};

template <int kByte, int kCount>
using Copied = Plane<8, kCount, Bytes<kByte, kCount>>;
template <int kByte>
using Half = Copied<kByte, 2>;
// ggml subtracts its minimum, where a scheme adds its offset.
template <int kByte>
using Minimum = Plane<8, 2, NegatedHalf<kByte>>;
using Absent = Copied<0, 0>;

template <int kBlockBytes, class Codes, class... Others>
struct Blocks {
  static constexpr i64 kPerTile = kTile / Codes::kNumbers;

  static void to_planes(const Repacking* job, i64 first, i64 count) {
    for (const i64 end = first + count; first < end; first += kPerTile) {
      const u8* blocks = job->blocks + first * kBlockBytes;
      const i64 n = min(kPerTile, end - first);
      u8* const* plane = job->planes;
      Codes::template read<kBlockBytes, true>(blocks, n, *plane + first * Codes::kBytes);
      (Others::template read<kBlockBytes>(blocks, n, *++plane + first * Others::kBytes), ...);
    }
  }

  static void to_blocks(const Repacking* job, i64 first, i64 count) {
    for (const i64 end = first + count; first < end; first += kPerTile) {
      u8* blocks = job->blocks + first * kBlockBytes;
      const i64 n = min(kPerTile, end - first);
      u8* const* plane = job->planes;
      Codes::template write<kBlockBytes>(*plane + first * Codes::kBytes, n, blocks);
      (Others::template write<kBlockBytes>(*++plane + first * Others::kBytes, n, blocks), ...);
    }
  }

  static constexpr BlockType decoded() {
    return {kBlockBytes, {Codes::kBytes, Others::kBytes...}, 0, to_planes, nullptr};
  }

  static constexpr BlockType both_ways() {
    BlockType type = decoded();
    type.to_blocks = to_blocks;
    return type;
  }
};

template <int kBlockBytes, int kCodeBits, int kScales, int kGridBytes,
          u16 (*decode)(const u8*, const Decoded&)>
struct GridBlocks {
  static constexpr i64 kPerTile = kTile / 256;
  static constexpr int kScaleBits = 5;

  static void to_planes(const Repacking* job, i64 first, i64 count) {
    alignas(64) u8 codes[kTile], scales[kPerTile * kScales];
    const Packer<u8> pack_codes(job->planes[0], kCodeBits), pack_scales(job->planes[1], kScaleBits);
    for (const i64 end = first + count; first < end; first += kPerTile) {
      const i64 n = min(kPerTile, end - first);
      for (i64 i = 0; i < n; ++i) {
        const Decoded to = {codes + 256 * i, scales + kScales * i, job->grid};
        const u16 super_scale = decode(job->blocks + (first + i) * kBlockBytes, to);
        store(job->planes[2] + 2 * (first + i), super_scale);
      }
      pack_codes(codes, 256 * n, first * 256 * kCodeBits);
      pack_scales(scales, kScales * n, first * kScales * kScaleBits);
    }
  }

  static constexpr BlockType decoded() {
    return {
        kBlockBytes, {32 * kCodeBits, kScales * kScaleBits / 8, 2}, kGridBytes, to_planes, nullptr};
  }
};

constexpr bool kSigned = true;

using Q1_0 = Blocks<18, Copied<2, 16>, Half<0>>;
using Q2_0 = Blocks<18, Copied<2, 16>, Half<0>>;
using Q4_0 = Blocks<18, Plane<4, 32, Fields<2, 4, 16, 32, 0, kSigned>>, Half<0>>;
using Q4_1 = Blocks<20, Plane<4, 32, Fields<4, 4, 16, 32>>, Half<0>, Absent, Half<2>>;
using Q5_0 = Blocks<22, Plane<5, 32, Fields<6, 4, 16, 32>, FifthBits<2, kSigned>>, Half<0>>;
using Q5_1 = Blocks<24, Plane<5, 32, Fields<8, 4, 16, 32>, FifthBits<4, !kSigned>>, Half<0>, Absent,
                    Half<2>>;
using Q8_0 = Blocks<34, Copied<2, 32>, Half<0>>;

using Q2_K = Blocks<84, Plane<2, 256, Fields<16, 2, 32, 256>>, Plane<4, 16, Run<0, 0, 4, 16>>,
                    Half<80>, Plane<4, 16, Run<0, 4, 4, 16>>, Minimum<82>>;
using Q3_K =
    Blocks<110, Plane<3, 256, Fields<32, 2, 32, 256>, Fields<0, 1, 32, 256, 2, kSigned>>,
           Plane<6, 16, Fields<96, 4, 8, 16>, Fields<104, 2, 4, 16, 4, kSigned>>, Half<108>>;
// Four numbers have the low six bits of four bytes. Four more have a nibble, under those bytes'
// top.
template <int kByte, int kNibble>
using SixBits =
    Plane<6, 8, Run<kByte, 0, 6, 4>, Run<12, kNibble, 4, 4, 4>, Run<kByte, 6, 2, 4, 4, 4>>;
using Q4_K = Blocks<144, Plane<4, 256, Fields<16, 4, 32, 256>>, SixBits<4, 0>, Half<0>,
                    SixBits<8, 4>, Minimum<2>>;
using Q5_K = Blocks<176, Plane<5, 256, Fields<48, 4, 32, 256>, Fields<16, 1, 32, 256, 4>>,
                    SixBits<4, 0>, Half<0>, SixBits<8, 4>, Minimum<2>>;
using Q6_K = Blocks<210, Plane<6, 256, Fields<0, 4, 64, 256>, Fields<128, 2, 32, 256, 4, kSigned>>,
                    Copied<192, 16>, Half<208>>;

using IQ4_NL = Blocks<18, Plane<4, 32, Fields<2, 4, 16, 32>>, Half<0>>;
using IQ4_XS = Blocks<136, Plane<4, 256, Fields<8, 4, 16, 256>>,
                      Plane<6, 8, Fields<4, 4, 1, 8>, Fields<2, 2, 1, 8, 4, kSigned>>, Half<0>>;
using MXFP4 = Blocks<17, Plane<4, 32, Fields<1, 4, 16, 32>>, Copied<0, 1>>;
using NVFP4 = Blocks<36, Plane<4, 64, Fields<4, 4, 8, 64>>, Copied<0, 4>>;

using TQ1_0 = Blocks<54,
                     Plane<2, 256, TernaryDigits<0, 32, 5, 0>, TernaryDigits<32, 16, 5, 160>,
                           TernaryDigits<48, 4, 4, 240>>,
                     Half<52>>;
using TQ2_0 = Blocks<66, Plane<2, 256, Fields<0, 2, 32, 256>>, Half<64>>;

constexpr GgufKernels list_kernels() {
  GgufKernels kernels = {};
  BlockType* type = kernels.by_number;
  type[2] = Q4_0::both_ways();
  type[3] = Q4_1::both_ways();
  type[6] = Q5_0::both_ways();
  type[7] = Q5_1::both_ways();
  type[8] = Q8_0::both_ways();
  type[10] = Q2_K::both_ways();
  type[11] = Q3_K::both_ways();
  type[12] = Q4_K::both_ways();
  type[13] = Q5_K::both_ways();
  type[14] = Q6_K::both_ways();
  type[16] = GridBlocks<66, 3, 8, 256 * 8, decode_iq2_xxs>::decoded();
  type[17] = GridBlocks<74, 3, 16, 512 * 8, decode_iq2_xs>::decoded();
  type[18] = GridBlocks<98, 4, 8, 256 * 4, decode_iq3_xxs>::decoded();
  type[19] = GridBlocks<50, 3, 8, 2048 * 8, decode_iq1_s>::decoded();
  type[20] = IQ4_NL::both_ways();
  type[21] = GridBlocks<110, 4, 8, 512 * 4, decode_iq3_s>::decoded();
  type[22] = GridBlocks<82, 3, 16, 1024 * 8, decode_iq2_s>::decoded();
  type[23] = IQ4_XS::both_ways();
  type[29] = GridBlocks<56, 3, 16, 2048 * 8, decode_iq1_m>::decoded();
  type[34] = TQ1_0::decoded();
  type[35] = TQ2_0::both_ways();
  type[39] = MXFP4::both_ways();
  type[40] = NVFP4::both_ways();
  type[41] = Q1_0::both_ways();
  type[42] = Q2_0::both_ways();
  return kernels;
}

}  // namespace

constexpr GgufKernels gguf_kernels = list_kernels();

}  // namespace tc::TC_ISA
