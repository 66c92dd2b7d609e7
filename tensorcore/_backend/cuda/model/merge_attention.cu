// Joins the means that `attention` found for each split of the keys. A thread takes one result.
#include "cast/convert.h"
#include "model/softmax_weights.h"
#include "runtime/access.h"

namespace tc::cuda {

// Statistics are a peak and a total for each row. `statistics` may be null.
TC_KERNEL(256)
merge_attention(Output out, float* statistics, const float* means, const float* split_statistics,
                i64 splits, i64 rows, i64 width) {
  const i64 index = thread_number(), row = index / width;
  if (row >= rows) return;
  float peak = -kInf, total = 0, sum = 0;
  for (i64 split = 0; split < splits; ++split) {
    peak = max(split_statistics[2 * (split * rows + row)], peak);
  }
  for (i64 split = 0; split < splits; ++split) {
    const float* own = split_statistics + 2 * (split * rows + row);
    const float share = own[1] * weight_of(own[0], peak);
    total += share, sum = fma(share, means[split * rows * width + index], sum);
  }
  const float mean = total == 0 ? 0.0f : sum / total;
  store_code(out.data, locate(out, index), OUT.format.bits, encode(mean, OUT, 0));
  if (statistics && index == row * width)
    statistics[2 * row] = peak, statistics[2 * row + 1] = total;
}

}  // namespace tc::cuda
