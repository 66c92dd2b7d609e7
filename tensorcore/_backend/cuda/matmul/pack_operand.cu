// Packs a window of either operand, passed as the lhs, in a type that cuBLAS takes, padded with
// zeros. Its ROUNDINGS follow each other along K. ALONG is the axis that is contiguous in `tile`.
#include "matmul/operands.h"

namespace tc::cuda {

struct Roundings {
  int length;
  int listed;  // four bits each
};

TC_KERNEL(256) pack_operand(Problem problem, Window window, u8* tile) {
  const Operand& operand = problem.lhs;
  const Extent& n = problem.extent;
  using T = VALUE;
  const Encoding encoding = ENCODING;
  const Roundings roundings = ROUNDINGS;
  const Codec compute_type = COMPUTE_TYPE;
  const bool along_k = ALONG == kAxisK;
  const i64 padded_run = along_k ? window.padded_length : window.padded_mn;
  const i64 padded_across = along_k ? window.padded_mn : window.padded_length;

  // When transposing, a warp takes two runs from each of many rows, so that its loads coalesce.
  const i64 together = TRANSPOSING ? 2 : padded_run / kRun;
  i64 batch = thread_number();
  const i64 near = take(batch, together), across = take(batch, padded_across);
  const i64 far = TRANSPOSING ? take(batch, padded_run / (2 * kRun)) : 0;
  const i64 first = kRun * (far * together + near);
  if (batch >= window.batches) return;

  const i64 i = along_k ? across : first, j = along_k ? first : across;
  const i64 mn = window.mn + i, k = window.start + j;
  const i64 remaining = along_k ? window.length - j : window.mn_size - i;
  const int count = i < window.mn_size && j < window.length ? int(min<i64>(kRun, remaining)) : 0;
  const Matrix<T> matrix(operand, encoding, n, window.batch + batch);

  T values[kRun] = {};
  if (PACKED && count == kRun) {
    const u8* at = operand.codes.data + (matrix.code_bit(mn, k) >> 3);
    const Run run = load_packed_run(at, encoding.codes.bits);
#pragma unroll
    for (int v = 0; v < kRun; ++v) values[v] = matrix.element(run.codes[v]);
  } else if (count > 0) {
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const i64 bit = matrix.code_bit(mn, k) + min(v, count - 1) * operand.codes.strides[ALONG];
      values[v] = matrix.element_at(bit);
    }
  }
  if (matrix.is_scaled() && count > 0) {
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const int step = SHARED_SCALE ? 0 : min(v, count - 1);
      const i64 own_mn = along_k ? mn : mn + step, own_k = along_k ? k + step : k;
      values[v] = matrix.scaled(values[v], matrix.scale(own_mn, own_k), matrix.zero(own_mn, own_k));
    }
  }

  const i64 k_size = roundings.length * window.padded_length;
#pragma unroll
  for (int p = 0; p < roundings.length; ++p) {
    Run run;
#pragma unroll
    for (int v = 0; v < kRun; ++v) {
      const T kept = round_operand(values[v], OperandRounding(roundings.listed >> 4 * p & 15));
      run.codes[v] = v < count ? encode(kept, compute_type, 0) : 0;
    }
    const i64 along = p * window.padded_length + j;
    const i64 within = along_k ? i * k_size + along : along * window.padded_mn + i;
    const i64 place = batch * window.padded_mn * k_size + within;
    store_packed_run(tile + place * (compute_type.format.bits / 8), compute_type.format.bits, run);
  }
}

}  // namespace tc::cuda
