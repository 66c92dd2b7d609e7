// Bounds on a metric from a matmul. docs/search.md derives them, with the same letters.
//
// A row x becomes z = (g x - centre) unit, and a query becomes a. Their score is
// base + weight (bias - a.z), and a matmul of lower-precision copies gives a.z to within
// norm * error, where `norm` >= |a| belongs to the query and `error` to the row.
#pragma once

#include "kernels/dispatch.h"
#include "shared/metric_settings.h"

namespace tc {

constexpr int kSplitColumns = 512;  // the K-split: columns in one float32 accumulator
constexpr int kMostHits = 128;      // from one call of `prune`
constexpr int kClasses = 64;        // of rows, by their number, whose minima bound the k-th score

// How rows are centred and scaled.
struct Frame {
  const double* centre;  // padded with zeros to a whole block
  double unit;           // a power of two
  i64 width;
  Geometry geometry;
  bool less_mean;
};

// A float array for each. A row that cannot be bounded has a bias or an error of NaN.
enum RowTerm { kBias, kStoredGain, kStoredError, kCodeGain, kCodeError, kCentredError, kRowTerms };

struct QueryTerms {
  double base;         // NaN if the query cannot be bounded
  double stored_base;  // for a.x in place of a.z
  double weight;
  double margin;   // for float64 rounding and for underflow, in units of the score
  bool is_length;  // if so, the terms bound a sum of squares: see shared/norm_scores.h
  float norm;
  float code_step;
  float code_loss;  // |a - int8 codes|; 0 for int16 codes, which the rows' errors cover
};

// One query's dot products with n rows. Kernels may read up to a block past each array.
struct Estimates {
  const void* products;
  const float* biases;
  const float* gains;  // may be null, for ones
  const float* errors;
  const float* lengths;  // of the rows' codes times their gains, if the query's are int8; or null
  i64 n;
  bool are_integers;
};

struct Hit {
  i64 place;
  double lower;  // bounds on the score; either may be NaN
  double upper;
};

// Rows in and out are padded to whole blocks.
struct PrefilterKernels {
  // Overwrites `row`. `codes` may be null.
  void (*encode_row)(const Frame* frame, double* row, float* z, i8* codes, float* terms);
  // From a prepared query. The codes are int8 or int16.
  void (*encode_query)(const Frame* frame, const double* query, float* a, void* codes, int bits,
                       QueryTerms* terms);
  // Gives the `lengths` of n rows.
  void (*measure_codes)(const i8* codes, i64 width, i64 n, const float* gains, float* lengths);
  // One query's int16 codes times those of n rows. Writes whole vectors.
  void (*multiply_codes)(const i16* query, const i8* codes, i64 width, i64 n, i32* products);
  // Finds rows from `*start` on whose score may not be above the limit, and moves `*start` on.
  int (*prune)(const Estimates* estimates, const QueryTerms* query, double base, double limit,
               i64* start, Hit* hits);
  // An upper bound on the k-th least score of the rows, for a k up to kClasses; perhaps NaN.
  double (*first_limit)(const Estimates* estimates, const QueryTerms* query, double base, int k);
  // Turns a.z into distances, with -1 where the relative error could be as much as 1e-3.
  // Returns whether it wrote any -1.
  bool (*finish)(const Frame* frame, const Estimates* estimates, const QueryTerms* query,
                 bool take_root, float* to);
};

TC_KERNEL_TABLE(PrefilterKernels, prefilter_kernels)

}  // namespace tc
