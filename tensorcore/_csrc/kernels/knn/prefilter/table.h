// Bounds on a metric from a matrix product. docs/search.md derives them, with the same letters.
//
// A row x becomes z = (g x - centre) unit, and a query becomes a. Their key is
// base + weight (bias - a.z), and a product of coarser copies gives a.z to within reach * slack.
#pragma once

#include "kernels/dispatch.h"
#include "shared/metric_settings.h"

namespace tc {

constexpr int kSpan = 512;  // columns in one float32 sum; the spans are then added
constexpr int kWidestScreen = 1 << 16;
constexpr int kMostHits = 32;  // from one call of `sift`

struct Frame {
  const double* centre;  // padded with zeros to a whole block
  double unit;           // a power of two
  i64 width;
  Geometry geometry;
  bool less_mean;
};

// The arrays that describe rows. A row that cannot be bounded has a bias or a slack of NaN.
enum RowTerm { kBias, kStoredGain, kStoredSlack, kCodeGain, kCodeSlack, kCentredSlack, kRowTerms };

struct QueryTerms {
  double base;         // NaN if the query cannot be bounded
  double stored_base;  // for products with x in place of z
  double weight;
  double margin;   // for float64 rounding and for underflow, in units of the key
  bool is_length;  // if so, the terms give the sum of squares that a norm's key stands for
  float reach;
  float code_step;
  float code_loss;  // the length of what int8 codes lost; the slacks allow for int16 ones
};

// One query's products with n rows. A vector may be read past each array.
struct Estimates {
  const void* products;
  const float* biases;
  const float* gains;  // may be null, for ones
  const float* slacks;
  const float* lengths;  // of the rows' codes times their gains, if the query's are int8; or null
  i64 n;
  bool are_integers;
};

struct Hit {
  i64 place;
  double lower;  // bounds on the key; either may be NaN
  double upper;
};

// Rows in and out have room for whole blocks.
struct ScreenKernels {
  // Spoils `row`. `codes` may be null.
  void (*encode_row)(const Frame* frame, double* row, float* z, i8* codes, float* terms);
  // From a prepared query. The codes are int8 or int16.
  void (*encode_query)(const Frame* frame, const double* query, float* a, void* codes, int bits,
                       QueryTerms* terms);
  // Gives the `lengths` of n rows.
  void (*measure_codes)(const i8* codes, i64 width, i64 n, const float* gains, float* lengths);
  // Finds rows from `*start` on whose key may not be above the limit, and moves `*start` on.
  int (*sift)(const Estimates* estimates, const QueryTerms* query, double base, double limit,
              i64* start, Hit* hits);
  // Writes distances over centred products, with -1 where the error could reach 1e-3 of one.
  // Returns whether there is such a place.
  bool (*finish)(const Frame* frame, const Estimates* estimates, const QueryTerms* query,
                 bool take_root, float* to);
};

TC_KERNEL_TABLE(ScreenKernels, screen_kernels)

}  // namespace tc
