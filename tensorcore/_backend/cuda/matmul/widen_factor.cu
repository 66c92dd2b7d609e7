// Writes a window of the left factor in a format that cuBLAS takes, padded with zeros.
// Its PORTIONS follow each other along the depth. ALONG is the axis that is contiguous in `tile`.
#include "matmul/operands.h"

namespace tc::cuda {

struct Portions {
  int length;
  int listed;  // four bits each
};

TC_KERNEL(256) widen_factor(Product product, Window window, u8* tile) {
  const Factor& factor = product.left;
  const Extent& n = product.extent;
  using T = VALUE;
  const Encoding encoding = ENCODING;
  const Portions portions = PORTIONS;
  const Codec carrier = CARRIER;
  const bool in_depth = ALONG == kDepth;
  const i64 padded_run = in_depth ? window.padded_length : window.padded_lines;
  const i64 padded_across = in_depth ? window.padded_lines : window.padded_length;

  // Where the codes lie the other way, a warp takes two runs of many lines to share what it reads.
  const i64 together = TRANSPOSING ? 2 : padded_run / kRun;
  i64 batch = thread_number();
  const i64 near = take(batch, together), across = take(batch, padded_across);
  const i64 far = TRANSPOSING ? take(batch, padded_run / (2 * kRun)) : 0;
  const i64 first = kRun * (far * together + near);
  if (batch >= window.batches) return;

  const i64 i = in_depth ? across : first, j = in_depth ? first : across;
  const i64 line = window.line + i, k = window.start + j;
  const i64 remaining = in_depth ? window.length - j : window.lines - i;
  const int count = i < window.lines && j < window.length ? int(min<i64>(kRun, remaining)) : 0;
  const Matrix<T> matrix(factor, encoding, n, window.batch + batch);

  T values[kRun] = {};
  if (PACKED && count == kRun) {
    const u8* at = factor.codes.data + (matrix.code_bit(line, k) >> 3);
    const Run run = load_packed_run(at, encoding.codes.bits);
#pragma unroll
    for (int v = 0; v < kRun; ++v) values[v] = decode<T>(run.codes[v], encoding.codes);
  } else if (count > 0) {
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const i64 bit = matrix.code_bit(line, k) + min(v, count - 1) * factor.codes.strides[ALONG];
      values[v] = matrix.read(factor.codes, bit, encoding.codes);
    }
  }
  if (matrix.is_scaled() && count > 0) {
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const int step = SHARED_SCALE ? 0 : min(v, count - 1);
      const i64 own_line = in_depth ? line : line + step, own_k = in_depth ? k + step : k;
      values[v] = (values[v] - matrix.zero(own_line, own_k)) * matrix.scale(own_line, own_k);
    }
  }

  const i64 depth = portions.length * window.padded_length;
#pragma unroll
  for (int p = 0; p < portions.length; ++p) {
    Run run;
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const T kept = portion_of(values[v], Portion(portions.listed >> 4 * p & 15));
      run.codes[v] = v < count ? encode(kept, carrier, 0) : 0;
    }
    const i64 along = p * window.padded_length + j;
    const i64 within = in_depth ? i * depth + along : along * window.padded_lines + i;
    const i64 place = batch * window.padded_lines * depth + within;
    store_packed_run(tile + place * (carrier.format.bits / 8), carrier.format.bits, run);
  }
}

}  // namespace tc::cuda
