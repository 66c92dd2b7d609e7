#include "kernels/dequantize/table.h"
#include "simd/vector.h"

namespace tc::TC_ISA {
namespace {

constexpr int kPrefetchDistance = 512;  // in values of the result

// `decode(i)` gives the vector of unscaled values that starts at value i.
template <bool kHasOffsets, class Decode>
TC_INLINE void scale_blocks(const BlockRun run, float* to, Decode decode) {
  const auto scale_block = [&](i64 block, i64 start, i64 n) TC_LAMBDA {
    const float scale = load<float>(run.scales + block);
    const float offset = kHasOffsets ? load<float>(run.offsets + block) : 0;
    for (i64 i = 0; i < n; i += kLanes) {
      __builtin_prefetch(to + start + i + kPrefetchDistance, 1);
      // Adding a zero offset would turn -0 into 0.
      const f32v product = decode(start + i) * scale;
      store(to + start + i, kHasOffsets ? product + offset : product);
    }
  };
  const bool is_whole = run.left == run.length && run.n % run.length == 0;
  if (is_whole && run.length == 16) {
    for (i64 block = 0; block < run.n / 16; ++block) scale_block(block, block * 16, 16);
  } else if (is_whole && run.length == 32) {
    for (i64 block = 0; block < run.n / 32; ++block) scale_block(block, block * 32, 32);
  } else {
    for (i64 block = 0, start = 0, n = run.left; start < run.n; start += n, n = run.length) {
      n = min(n, run.n - start);
      scale_block(block++, start, n);
    }
  }
}

void dequantize(const CodeFormat* format, const void* codes, const BlockRun* run, float* to) {
  const u8* bytes = static_cast<const u8*>(codes);
  const auto with = [&](auto decode) TC_LAMBDA {
    run->offsets ? scale_blocks<true>(*run, to, decode) : scale_blocks<false>(*run, to, decode);
  };
  if (format->kind == kFloatCodes) {
    with([=](i64 i) TC_LAMBDA { return load<f32v>(bytes + 4 * i); });
  } else if (format->kind == kUnsignedCodes) {
    with([=](i64 i) TC_LAMBDA { return to_float(widen(bytes + i)); });
  } else if (format->kind == kSignedCodes) {
    const int sign = 1 << (format->bits - 1);
    with([=](i64 i) TC_LAMBDA { return to_float((widen(bytes + i) ^ sign) - sign); });
  } else if (kHasByteShuffle && format->bits <= 4) {
    u8v tables[4];
    for (int byte = 0; byte < 4; ++byte) tables[byte] = load_table(format->codebook_bytes[byte]);
    with([&](i64 i) TC_LAMBDA {
      // An index byte with its top bit set looks up zero.
      const u8v index = u8v(u32v(widen(bytes + i)) | 0x80808000u);
      const auto part = [&](int byte) TC_LAMBDA { return u32v(lookup(tables[byte], index)); };
      return f32v(part(0) | part(1) << 8 | part(2) << 16 | part(3) << 24);
    });
  } else {
    const float* codebook = format->codebook;
    with([=](i64 i) TC_LAMBDA {
      f32v values;
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = codebook[bytes[i + lane]];
      return values;
    });
  }
}

}  // namespace

const AffineKernels affine_kernels = {dequantize};

}  // namespace tc::TC_ISA
