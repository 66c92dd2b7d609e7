// The metrics. `add` takes one column of two rows into a few sums, and must leave them alone for
// two zeros. `key` makes of the sums the value that neighbours are ranked by, least first, and
// `distance` makes of that the value returned.
#pragma once

#include "shared/metric_settings.h"
#include "shared/wide_math.h"

namespace tc::TC_ISA::metrics {

using Settings = const MetricSettings&;

struct Defaults {
  static constexpr int kSums = 1;
  static constexpr Preparation kPreparation = kUnprepared;
  static constexpr Geometry kGeometry = kNoGeometry;
  static constexpr bool kCheap = true;  // whether many pairs fit the registers at once
  static constexpr bool kFirstIsMax = false;
  static constexpr bool kNeedsSquares = false;  // each row's squared length then follows the sums
  // Whether `key_of_bits` exists: the key of 1-bit rows, from the columns that differ and those
  // set in both.
  static constexpr bool kCountsBits = false;

  static TC_INLINE double key(const double* sums, Settings) { return sums[0]; }
  static TC_INLINE double distance(double key, Settings) { return key; }
};

struct CountsDifferences : Defaults {
  static constexpr bool kCountsBits = true;
  static TC_INLINE double key_of_bits(i64 differ, i64, Settings) { return double(differ); }
};

template <class F, class Mask>
TC_INLINE F count_if(Mask mask) {
  return mask ? splat<F>(1) : F{};
}

struct L2 : CountsDifferences {
  static constexpr Geometry kGeometry = kLength;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = fma(x - y, x - y, sums[0]);
  }
  static TC_INLINE double distance(double key, Settings settings) {
    return settings.squared ? key : sqrt(key);
  }
};

struct L1 : CountsDifferences {
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += fabs(x - y);
  }
};

// A maximum drops NaN, so a sum runs beside it to keep one.
struct Linf : Defaults {
  static constexpr int kSums = 2;
  static constexpr bool kFirstIsMax = true;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = max(fabs(x - y), sums[0]);
    sums[1] += fabs(x - y);
  }
  static TC_INLINE double key(const double* sums, Settings) { return sums[sums[1] != sums[1]]; }
};

struct Lp : CountsDifferences {
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings settings) {
    const F gap = fabs(x - y);
    // Multiplying keeps whole numbers exact, and so keeps their ties.
    F power = settings.whole_p ? gap : wide_exp(wide_log(gap) * settings.p);
    for (int i = 1; i < settings.whole_p; ++i) power *= gap;
    sums[0] += power;
  }
  static TC_INLINE double distance(double key, Settings settings) {
    return __builtin_pow(key, 1 / settings.p);
  }
};

struct Cosine : Defaults {
  static constexpr bool kNeedsSquares = true;
  static constexpr Geometry kGeometry = kAngle;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = fma(x, y, sums[0]);
  }
  // The root of a square is exact, which puts equal rows at 0.
  static TC_INLINE double key(const double* sums, Settings) {
    const double product = sums[1] * sums[2];
    const double lengths = product > 0x1p-1000 && product < kWideInf ? sqrt(product)
                           : sums[1] == sums[2] ? sums[1]
                                                : sqrt(sums[1]) * sqrt(sums[2]);
    return lengths == 0 ? kWideNaN : clamp(1 - sums[0] / lengths, 0, 2);
  }
};

struct Correlation : Cosine {
  static constexpr Preparation kPreparation = kLessItsMean;
};

struct InnerProduct : Defaults {
  static constexpr Geometry kGeometry = kProjection;
  static constexpr bool kCountsBits = true;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = fma(x, y, sums[0]);
  }
  static TC_INLINE double key(const double* sums, Settings) { return 0 - sums[0]; }
  static TC_INLINE double key_of_bits(i64, i64 both, Settings) { return double(-both); }
  static TC_INLINE double distance(double key, Settings) { return 0 - key; }
};

struct Hamming : CountsDifferences {
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += count_if<F>(x != y);
  }
  static TC_INLINE double distance(double key, Settings settings) { return key / settings.width; }
};

// For metrics of sets. A column is in a row's set unless it is zero.
template <class Metric>
struct OfSets : Defaults {
  static constexpr int kSums = 2;
  static constexpr bool kCountsBits = true;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += count_if<F>((x != 0) ^ (y != 0));
    sums[1] += count_if<F>((x != 0) & (y != 0));
  }
  static TC_INLINE double key(const double* sums, Settings settings) {
    return Metric::key_of_bits(i64(sums[0]), i64(sums[1]), settings);
  }
};

struct Jaccard : OfSets<Jaccard> {
  static TC_INLINE double key_of_bits(i64 differ, i64 both, Settings) {
    return double(differ) / double(max<i64>(differ + both, 1));
  }
};

struct Dice : OfSets<Dice> {
  static TC_INLINE double key_of_bits(i64 differ, i64 both, Settings) {
    return double(differ) / double(differ + 2 * both);
  }
};

struct RussellRao : OfSets<RussellRao> {
  static TC_INLINE double key_of_bits(i64, i64 both, Settings settings) {
    return double(settings.width - both);
  }
  static TC_INLINE double distance(double key, Settings settings) { return key / settings.width; }
};

struct Canberra : CountsDifferences {
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += fabs(x - y) / max(splat<F>(0x1p-1074), fabs(x) + fabs(y));
  }
};

struct BrayCurtis : Defaults {
  static constexpr int kSums = 2;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += fabs(x - y), sums[1] += fabs(x + y);
  }
  static TC_INLINE double key(const double* sums, Settings) { return sums[0] / sums[1]; }
};

struct Hellinger : Defaults {
  static constexpr Preparation kPreparation = kSquareRoots;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings settings) {
    L2::add(x, y, sums, settings);
  }
  static TC_INLINE double distance(double key, Settings) { return sqrt(key / 2); }
};

// x ln(x / y), with the edges of SciPy's rel_entr.
template <class F>
TC_INLINE F relative_entropy(F x, F y) {
  const F edge = (x != x) | (y != y) ? x + y : (x == 0) & (y >= 0) ? F{} : splat<F>(kWideInf);
  const auto positive = (x > 0) & (y > 0);
  const F ratio = x / y;
  F logarithm = wide_log(ratio);
  const auto out_of_range = positive & ((ratio < 0x1p-1022) | (ratio == kWideInf));
  if (any(out_of_range)) logarithm = out_of_range ? wide_log(x) - wide_log(y) : logarithm;
  return positive ? x * logarithm : edge;
}

struct JensenShannon : Defaults {
  static constexpr Preparation kPreparation = kOverItsSum;
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    const F middle = (x + y) * 0.5;
    sums[0] += relative_entropy(x, middle) + relative_entropy(y, middle);
  }
  static TC_INLINE double key(const double* sums, Settings) { return max(0., sums[0]); }
  static TC_INLINE double distance(double key, Settings) { return sqrt(key / 2); }
};

struct KlDivergence : Defaults {
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += relative_entropy(x, y);
  }
};

}  // namespace tc::TC_ISA::metrics
