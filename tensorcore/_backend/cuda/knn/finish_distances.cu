// Turns matmuls of split directions into float32 distances. docs/cuda.md derives the bound.
// `products` holds `terms` matrices with rows of `stride` entries, whose sum is wanted. A thread
// takes a pair, and measures it directly if its error could pass the tolerance.
#include "knn/prefilter.h"

namespace tc::cuda {

constexpr double kTolerance = 9e-4;

TC_KERNEL(256, 2)
finish_distances(Output out, const float* products, i64 stride, i32 terms, double cosine_error,
                 Input queries, const double* query_terms, const double* query_lengths, Input rows,
                 const double* row_terms, const double* lengths, Parameters given) {
  const PairIndex own = pair_of_thread(rows.sizes[0]);
  const i64 query = own.query, row = own.row;
  if (query >= queries.sizes[0]) return;
  const MetricSettings settings = settings_from(given);
  double product = 0;
  for (int term = 0; term < terms; ++term) {
    product += products[(term * queries.sizes[0] + query) * stride + row];
  }

  // Half the squared distance between the two points, which for an angle is the score itself.
  const double a = query_lengths[query], b = lengths[row], squares = fma(a, a, b * b);
  const double half = squares / 2 - a * b * product / (kDirectionLength * kDirectionLength);
  const bool is_angle = Metric::kGeometry == kAngle;
  const double error =
      a * b * cosine_error + squares * 0x1p-30 + (is_angle ? wide_error(settings.width) : 0);
  // A root halves a relative error. A length that is NaN fails the comparison.
  const double tolerance = is_angle || settings.squared ? kTolerance : 2 * kTolerance;
  const double raw = is_angle ? min(half, 2.0) : 2 * half;
  double score = Metric::final_score(raw);
  if (!(error <= tolerance * half && is_in_range(raw, settings))) {
    const Row x = {queries, QUERIES, query, terms_of(query_terms, query)};
    score = RowPair{x, {rows, ROWS, row, terms_of(row_terms, row)}, settings}.score();
  }
  u8* at = out.data + (out.offset + query * out.strides[0] + row * out.strides[1]) / 8;
  *reinterpret_cast<float*>(at) = float(Metric::distance(score, settings));
}

}  // namespace tc::cuda
