// Rows as a metric sees them, and the scores that neighbours are ranked by.
//
// Every sum runs over the columns in order, in float64, so that each kernel gives a pair one score.
// METRIC is the functor. QUERIES and ROWS are `Stored`.
#pragma once

#include "elementwise/map.h"
#include "knn/rows.h"
#include "runtime/words.h"
#include "shared/metrics.h"
#include "shared/precision.h"

namespace tc::cuda {

using Metric = metrics::METRIC;

enum OperandRounding { kAsStored, kToTf32, kToBfloat16 };

struct Stored {
  Format format;
  OperandRounding rounding;
  bool is_column_major;  // whether neighbouring threads should take neighbouring rows
  bool is_in_words;      // whether each value is an aligned word, whose load needs no test
  bool is_listed;        // whether a launch lists the rows' positions
};

// What row_terms.cu finds, for the metrics that prepare a row or need its length.
struct RowTerms {
  double scale;  // a power of two, by which the row is multiplied first
  double total;
  double square;
};

constexpr bool kHasTerms = Metric::kNeedsSquares || Metric::kPreparation == kLessItsMean ||
                           Metric::kPreparation == kOverItsSum;

TC_INLINE RowTerms terms_of(const double* terms, i64 row) {
  return kHasTerms ? RowTerms{terms[3 * row], terms[3 * row + 1], terms[3 * row + 2]} : RowTerms{};
}

TC_INLINE MetricSettings settings_from(const Parameters& given) {
  return {i64(given.words[0]), value_of<double>(given.words[1]), int(given.words[2]),
          given.words[3] != 0, given.words[4] != 0};
}

TC_INLINE double stored_value(const View& rows, const Stored& stored, i64 row, i64 column) {
  const i64 bit = rows.offset + row * rows.strides[0] + column * rows.strides[1];
  const int bits = stored.format.bits;
  const u64 code = stored.is_in_words ? load_word(rows.data + (bit >> 3), bits)
                                      : load_code(rows.data, bit, bits);
  if (stored.rounding == kToTf32) return round_to_tf32(value_of<float>(code));
  if (stored.rounding == kToBfloat16) return round_to_bfloat16(value_of<float>(code));
  return decode<double>(code, stored.format);
}

// The total is the row's mean, or its sum, whichever the metric prepares it with.
TC_INLINE double prepared(double x, const RowTerms& terms) {
  const double total = terms.total;
  if (kHasTerms) x *= terms.scale;
  if (Metric::kPreparation == kLessItsMean) return x - total;
  if (Metric::kPreparation == kSquareRoots) return sqrt(x);
  if (Metric::kPreparation == kOverItsSum) return total <= 0 ? -1 : x / total;
  return x;
}

struct Sums {
  double values[Metric::kSums];
};

TC_INLINE double raw_score(const Sums& sums, RowTerms query, RowTerms row,
                           const MetricSettings& settings) {
  double totals[Metric::kSums + 2];
#pragma unroll
  for (int i = 0; i < Metric::kSums; ++i) totals[i] = sums.values[i];
  totals[Metric::kSums] = query.square, totals[Metric::kSums + 1] = row.square;
  return Metric::score(totals, settings);
}

template <class M = Metric>
TC_INLINE bool is_in_range(double raw, const MetricSettings& settings) {
  if constexpr (M::kRescales) return M::is_in_range(raw, settings);
  return true;
}

// A thread's pair, in a launch of fewer than 2^32 threads. Dividing 64 bits takes a subroutine.
struct PairIndex {
  i64 query, row;
};

TC_INLINE PairIndex pair_of_thread(i64 rows) {
  const u32 number = u32(thread_number()), count = u32(rows);
  return {number / count, number % count};
}

// A row, prepared as it is read.
struct Row {
  const View& rows;
  Stored stored;
  i64 row;
  RowTerms terms;

  TC_INLINE double operator[](i64 column) const {
    return prepared(stored_value(rows, stored, row, column), terms);
  }
};

// A query and a row that one thread scores alone.
struct RowPair {
  Row x, y;
  const MetricSettings& settings;

  template <class Term>
  TC_INLINE double sum(Term term) const {
    double total = 0;
#pragma unroll 1
    for (i64 column = 0; column < settings.width; ++column) total += term(x[column], y[column]);
    return total;
  }

  template <class Term>
  TC_INLINE double largest(Term term) const {
    double peak = 0;
#pragma unroll 1
    for (i64 column = 0; column < settings.width; ++column) {
      peak = max(term(x[column], y[column]), peak);
    }
    return peak;
  }

  template <class M = Metric>
  TC_INLINE double score() const {
    Sums sums{};
#pragma unroll 4
    for (i64 column = 0; column < settings.width; ++column) {
      M::add(x[column], y[column], sums.values, settings);
    }
    const double raw = raw_score(sums, x.terms, y.terms, settings);
    if constexpr (M::kRescales) {
      if (!M::is_in_range(raw, settings)) return M::rescaled_score(raw, *this, settings);
    }
    return M::final_score(raw);
  }
};

}  // namespace tc::cuda
