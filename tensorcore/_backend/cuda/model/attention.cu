// Attention with an online softmax. A block takes kGroups * ROWS query rows of one head of keys,
// kColumns of their results, and the keys of split blockIdx.y, kKeys at a time. A thread group of
// kGroup threads has ROWS of the rows. Operands are decoded into shared memory, a slice at a time.
#include "cast/convert.h"
#include "model/softmax_weights.h"
#include "runtime/sums.h"

namespace tc::cuda {

constexpr int kGroup = 16, kGroups = 16, kMostRows = 4;
constexpr int kKeys = 64, kDepth = 32, kColumns = 128, kSlice = 64;

struct alignas(16) Four {
  float at[4];
};

// In Fours. The odd lengths put neighbouring rows in different banks.
constexpr int kDepthStride = kDepth / 4 + 1, kWeightStride = kKeys / 4 + 1;

// Decodes up to kRun values, `step` bits apart, and pads them with zeros.
TC_INLINE void stage_run(Four* to, const u8* data, i64 bit, i64 step, i64 count,
                         const Format& format) {
  Run run{};
  const bool aligned = (bit & 7) == 0 && is_aligned(data + (bit >> 3), run_piece(format.bits));
  if (count >= kRun && step == format.bits && aligned) {
    run = load_packed_run(data + (bit >> 3), format.bits);
  } else if (count > 0) {
#pragma unroll 1
    for (int j = 0; j < kRun; ++j) {
      shift_run(run, j < count ? load_code(data, bit + j * step, format.bits) : 0);
    }
  }
  Four values[2];
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    values[j / 4].at[j % 4] = j < count ? decode<float>(run.codes[j], format) : 0.0f;
  }
  to[0] = values[0], to[1] = values[1];
}

// The views of `q` and `mask` locate rows, and those of `k` and `v` heads. `means` has the rows of
// each split in turn, and so has `statistics`, which may be null: a peak and a total for each.
TC_KERNEL(256, 1)
attention(Output means, float* statistics, Input q, i64 q_step, Input k, i64 k_stride, i64 k_step,
          Input v, i64 v_stride, i64 v_step, Input mask, i64 mask_step, i64 heads, i64 rows,
          i64 tokens, i64 length, i64 width, i64 value_width, i64 split_length, i64 diagonal,
          float scale) {
  __shared__ Four staged[2 * kKeys * kDepthStride];  // queries and keys; later, values
  __shared__ Four weights[kGroups * kMostRows * kWeightStride];
  Four *const queries = staged, *const keys = staged + kKeys * kDepthStride;
  const int member = threadIdx.x % kGroup, group_row = threadIdx.x / kGroup * ROWS;
  const int block_rows = kGroups * ROWS;

  const i64 column_blocks = (value_width + kColumns - 1) / kColumns;
  const i64 row_blocks = (rows + block_rows - 1) / block_rows;
  const i64 first_column = blockIdx.x % column_blocks * kColumns;
  const i64 head = blockIdx.x / column_blocks % heads;
  // The last rows see the most keys, so they go first.
  const i64 first_row = (row_blocks - 1 - blockIdx.x / column_blocks / heads) * block_rows;
  const int row_count = int(min<i64>(block_rows, rows - first_row));
  const bool has_rows = group_row < row_count;
  const i64 seen = min(first_row % tokens + row_count, tokens) + diagonal;
  const i64 stop = min(min(seen, length), (blockIdx.y + 1) * split_length);

  // Each thread stages one run of a query and of a key.
  const int staged_row = threadIdx.x / (kDepth / kRun), staged_run = threadIdx.x % (kDepth / kRun);
  const i64 q_bit = locate(q, head * rows + first_row + min(staged_row, row_count - 1));
  const i64 k_bit = locate(k, head), v_bit = locate(v, head);

  i64 last_seen[kMostRows], mask_bits[kMostRows];
  float peaks[kMostRows], totals[kMostRows] = {};
  Four sums[kMostRows][kColumns / kSlice] = {};
#pragma unroll
  for (int r = 0; r < kMostRows; ++r) {
    const i64 row = first_row + min(group_row + r, row_count - 1);
    last_seen[r] = min(row % tokens + diagonal, stop - 1), peaks[r] = -kInf;
    mask_bits[r] = HAS_MASK && r < ROWS ? locate(mask, head * rows + row) : 0;
  }

  for (i64 first_key = blockIdx.y * split_length; first_key < stop; first_key += kKeys) {
    float scores[kMostRows][kKeys / kGroup] = {};
    for (i64 depth = 0; depth < width; depth += kDepth) {
      const i64 from = depth + staged_run * kRun, key = first_key + staged_row;
      const int place = staged_row * kDepthStride + 2 * staged_run;
      __syncthreads();
      if (staged_row < block_rows) {
        stage_run(queries + place, q.data, q_bit + from * q_step, q_step, width - from, QUERIES);
      }
      stage_run(keys + place, k.data, k_bit + key * k_stride + from * k_step, k_step,
                key < stop ? width - from : 0, KEYS);
      __syncthreads();
      if (!has_rows) continue;
#pragma unroll 2
      for (int d = 0; d < kDepth / 4; ++d) {
        Four own[kKeys / kGroup];
#pragma unroll
        for (int j = 0; j < kKeys / kGroup; ++j)
          own[j] = keys[(member + j * kGroup) * kDepthStride + d];
#pragma unroll
        for (int r = 0; r < kMostRows; ++r) {
          if (r >= ROWS) continue;
          const Four query = queries[(group_row + r) * kDepthStride + d];
#pragma unroll
          for (int i = 0; i < 4 * kKeys / kGroup; ++i) {
            scores[r][i / 4] = fma(query.at[i % 4], own[i / 4].at[i % 4], scores[r][i / 4]);
          }
        }
      }
    }

#pragma unroll
    for (int r = 0; r < kMostRows; ++r) {
      if (r >= ROWS) continue;
      float peak = peaks[r];
#pragma unroll
      for (int j = 0; j < kKeys / kGroup; ++j) {
        const i64 key = first_key + member + j * kGroup;
        float score = key <= last_seen[r] ? scores[r][j] * scale : -kInf;
        if (HAS_MASK && key <= last_seen[r]) {
          const u64 code = load_code(mask.data, mask_bits[r] + key * mask_step, MASK.bits);
          const float bias = MASK.kind != kBool ? decode<float>(code, MASK) : code ? 0.0f : -kInf;
          score = bias == -kInf ? bias : score + bias;
        }
        scores[r][j] = score, peak = max(score, peak);
      }
#pragma unroll
      for (int step = kGroup / 2; step > 0; step /= 2) {
        peak = max(__shfl_xor_sync(kWholeWarp, peak, step), peak);
      }
      const float factor = weight_of(peaks[r], peak);
      peaks[r] = peak, totals[r] *= factor;
#pragma unroll
      for (int i = 0; i < 4 * kColumns / kSlice; ++i) sums[r][i / 4].at[i % 4] *= factor;
#pragma unroll
      for (int j = 0; j < kKeys / kGroup; ++j) {
        const int key = member + j * kGroup;
        const float weight = weight_of(scores[r][j], peak);
        weights[(group_row + r) * kWeightStride + key / 4].at[key % 4] = weight,
                                                                    totals[r] += weight;
      }
    }

#pragma unroll
    for (int slice = 0; slice < kColumns / kSlice; ++slice) {
      const i64 column = first_column + slice * kSlice;
      if (column >= value_width) continue;
      __syncthreads();
#pragma unroll 1
      for (int run = threadIdx.x; run < kKeys * kSlice / kRun; run += kGroups * kGroup) {
        const i64 key = first_key + run / (kSlice / kRun),
                  from = column + run % (kSlice / kRun) * kRun;
        stage_run(staged + 2 * run, v.data, v_bit + key * v_stride + from * v_step, v_step,
                  key < stop ? value_width - from : 0, VALUES);
      }
      __syncthreads();
      if (!has_rows) continue;
#pragma unroll 2
      for (int key = 0; key < kKeys; key += 4) {
        Four own[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) own[j] = staged[(key + j) * (kSlice / 4) + member];
#pragma unroll
        for (int r = 0; r < kMostRows; ++r) {
          if (r >= ROWS) continue;
          const Four weight = weights[(group_row + r) * kWeightStride + key / 4];
#pragma unroll
          for (int i = 0; i < 16; ++i) {
            float& sum = sums[r][slice].at[i % 4];
            sum = fma(weight.at[i / 4], own[i / 4].at[i % 4], sum);
          }
        }
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kMostRows; ++r) {
    if (r >= ROWS) continue;
    const float total = group_sum(totals[r], kGroup);
    if (group_row + r >= row_count) continue;
    const i64 row = (blockIdx.y * heads + head) * rows + first_row + group_row + r;
    if (statistics && member == 0 && first_column == 0) {
      statistics[2 * row] = peaks[r], statistics[2 * row + 1] = total;
    }
#pragma unroll
    for (int i = 0; i < 4 * kColumns / kSlice; ++i) {
      const i64 column = first_column + i / 4 * kSlice + 4 * member + i % 4;
      if (column >= value_width) continue;
      const float mean = total == 0 ? 0.0f : sums[r][i / 4].at[i % 4] / total;
      const i64 bit = locate(means, row * value_width + column);
      store_code(means.data, bit, OUT.format.bits, encode(mean, OUT, 0));
    }
  }
}

}  // namespace tc::cuda
