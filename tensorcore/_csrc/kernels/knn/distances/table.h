// Each metric, computed directly in float64 or by counting bits.
#pragma once

#include "kernels/dispatch.h"
#include "shared/metric_settings.h"

namespace tc {

// Rows are prepared float64, or bits in 64-bit words, padded with zeros. Strides count bytes.
struct Pairs {
  const u8* queries;
  i64 query_stride;
  i64 query_count;
  const u8* rows;
  i64 row_stride;
  i64 row_count;
  double* scores;  // row-major: query_count by row_count
};

// A pair's score has the same bits wherever it lies among the others.
using ScoreKernel = void (*)(const Pairs* pairs, const MetricSettings* settings);

// Query i, of those that are `query_stride` bytes apart, meets the rows listed up to `ends[i]`.
struct ListedPairs {
  const u8* queries;
  i64 query_stride;
  i64 query_count;
  const u8* rows;
  i64 row_stride;
  const u16* places;
  const i32* ends;
  double* scores;  // one for each place
};

struct MetricKernels {
  const char* name;  // null after the last
  Preparation preparation;
  Geometry geometry;
  void (*prepare)(double* row, i64 width);  // needs whole blocks, and a cache line after them
  ScoreKernel scores;
  ScoreKernel scores_of_bits;  // may be null
  // Only for a metric with a geometry.
  void (*scores_of_listed)(const ListedPairs* pairs, const MetricSettings* settings);
  void (*distances[2])(const double* scores, i64 n, const MetricSettings* settings, void* to);
};

struct DistanceKernels {
  const MetricKernels* metrics;
  // The first index from `start` on whose score is not above the limit, else n.
  i64 (*next_within)(const double* scores, i64 start, i64 n, double limit);
  // Converts contiguous float32 to float64, with zeros up to a multiple of 16. Strides count bytes.
  void (*widen_rows)(const u8* from, i64 from_stride, i64 n, i64 width, u8* to, i64 to_stride);
};

TC_KERNEL_TABLE(DistanceKernels, distance_kernels)

}  // namespace tc
