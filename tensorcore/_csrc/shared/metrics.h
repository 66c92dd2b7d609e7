// The metrics, as functors. `add` accumulates one column of two rows into a few sums, and must add
// nothing for two zeros. `score` turns the sums into the value that ranks neighbours, least first,
// and `distance` turns that into the value returned.
//
// Sums can overflow or underflow though the distance is in range. To keep that out of the inner
// loop, a metric with `kRescales` checks the raw score afterwards. If it `is_in_range`,
// `final_score` finishes it. If not, `rescaled_score` reads the pair again, with `pair.sum(term)`
// and `pair.largest(term)`. A term takes x and y, and is 0 for two zeros.
#pragma once

#include "shared/metric_settings.h"
#include "shared/norm_scores.h"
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
  // Whether `score_of_bits` exists: the raw score of 1-bit rows, from the columns that differ and
  // those set in both.
  static constexpr bool kCountsBits = false;
  static constexpr bool kRescales = false, kOnlyFloat64Rescales = false;

  static TC_INLINE double score(const double* sums, Settings) { return sums[0]; }
  template <class F>
  static TC_INLINE F final_score(F raw) {
    return raw;
  }
  template <class F>
  static TC_INLINE F distance(F score, Settings) {
    return score;
  }
};

struct CountsDifferences : Defaults {
  static constexpr bool kCountsBits = true;
  static TC_INLINE double score_of_bits(i64 differ, i64, Settings) { return double(differ); }
};

template <class F, class Mask>
TC_INLINE F count_if(Mask mask) {
  return mask ? splat<F>(1) : F{};
}

// For metrics whose raw score is not finite if a sum overflowed.
template <class Base>
struct MayOverflow : Base {
  static constexpr bool kRescales = true, kOnlyFloat64Rescales = true;
  template <class F>
  static TC_INLINE auto is_in_range(F raw, Settings settings) {
    return (fabs(raw) < kWideInf) | (splat<F>(settings.has_float64) == 0);
  }
};

struct Norm : CountsDifferences {
  static constexpr bool kRescales = true;
  template <class F>
  static TC_INLINE F final_score(F sum) {
    return norm_scores::of_sum(sum);
  }
};

struct L2 : Norm {
  static constexpr Geometry kGeometry = kLength;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = wide_fma(x - y, x - y, sums[0]);
  }
  template <class F>
  static TC_INLINE auto is_in_range(F sum, Settings settings) {
    return norm_scores::is_moderate(sum) | (sum == (settings.has_float64 ? kWideNaN : 0));
  }
  template <class Pair>
  static TC_INLINE double rescaled_score(double sum, const Pair& pair, Settings) {
    if (sum != sum) return sum;
    const double scale = sum > 1 ? 0x1p-600 : 0x1p600;
    const double scaled = pair.sum([&](auto x, auto y) TC_LAMBDA {
      const auto gap = (x - y) * scale;
      return gap * gap;
    });
    return norm_scores::of_root(sqrt(scaled) / scale);
  }
  template <class F>
  static TC_INLINE F distance(F score, Settings settings) {
    const F root = norm_scores::root_of(score), sum = norm_scores::sum_of(score);
    if (settings.squared) return norm_scores::holds_root(score) ? root * root : sum;
    return norm_scores::holds_root(score) ? root : sqrt(sum);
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
  static TC_INLINE double score(const double* sums, Settings) { return sums[sums[1] != sums[1]]; }
};

struct Lp : Norm {
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE F power_of(F gap, Settings settings) {
    // Multiplying keeps whole numbers exact, and so keeps their ties.
    F power = settings.whole_p ? gap : wide_exp(wide_log(gap) * settings.p);
    for (int i = 1; i < settings.whole_p; ++i) power *= gap;
    return power;
  }
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings settings) {
    sums[0] += power_of(fabs(x - y), settings);
  }
  template <class F>
  static TC_INLINE auto is_in_range(F sum, Settings) {
    return norm_scores::is_moderate(sum);
  }
  // Dividing by the largest difference keeps the sum in [1, width] for every p.
  template <class Pair>
  static TC_INLINE double rescaled_score(double sum, const Pair& pair, Settings settings) {
    if (sum != sum) return sum;
    const double peak = pair.largest([](auto x, auto y) TC_LAMBDA { return fabs(x - y); });
    if (peak == 0 || peak == kWideInf) return norm_scores::of_root(peak);
    const double scaled =
        pair.sum([&](auto x, auto y) TC_LAMBDA { return power_of(fabs(x - y) / peak, settings); });
    return norm_scores::of_root(peak * __builtin_pow(scaled, 1 / settings.p));
  }
  template <class F>
  static TC_INLINE F distance(F scores, Settings settings) {
    const auto root = [&](double score) TC_LAMBDA {
      if (norm_scores::holds_root(score)) return norm_scores::root_of(score);
      return __builtin_pow(norm_scores::sum_of(score), 1 / settings.p);
    };
    return by_lane(root, scores);
  }
};

// Each row comes scaled, so that the product of two squared lengths is in range.
struct Cosine : Defaults {
  static constexpr bool kNeedsSquares = true;
  static constexpr Geometry kGeometry = kAngle;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = wide_fma(x, y, sums[0]);
  }
  // The root of a square is exact, which puts equal rows at 0.
  static TC_INLINE double score(const double* sums, Settings) {
    const double lengths = sqrt(sums[1] * sums[2]);
    return lengths == 0 ? kWideNaN : clamp(1 - sums[0] / lengths, 0, 2);
  }
};

struct Correlation : Cosine {
  static constexpr Preparation kPreparation = kLessItsMean;
};

struct InnerProduct : MayOverflow<Defaults> {
  static constexpr Geometry kGeometry = kProjection;
  static constexpr bool kCountsBits = true;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] = wide_fma(x, y, sums[0]);
  }
  static TC_INLINE double score(const double* sums, Settings) { return 0 - sums[0]; }
  static TC_INLINE double score_of_bits(i64, i64 both, Settings) { return double(-both); }
  // Large products are summed apart from the rest, which would vanish at their scale.
  static constexpr double kLarge = 0x1p960, kScale = 0x1p-544;
  template <class Pair>
  static TC_INLINE double rescaled_score(double, const Pair& pair, Settings) {
    const double large = pair.sum([](auto x, auto y) TC_LAMBDA {
      using F = decltype(x);
      const auto are_finite = (fabs(x) < kWideInf) & (fabs(y) < kWideInf);
      return are_finite ? (fabs(x * y) < kLarge ? F{} : (x * kScale) * (y * kScale)) : x * y;
    });
    const double rest = pair.sum(
        [](auto x, auto y) TC_LAMBDA { return fabs(x * y) < kLarge ? x * y : decltype(x){}; });
    return 0 - (large / kScale / kScale + rest);
  }
  template <class F>
  static TC_INLINE F distance(F score, Settings) {
    return 0 - score;
  }
};

struct Hamming : CountsDifferences {
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += count_if<F>(x != y);
  }
  template <class F>
  static TC_INLINE F distance(F score, Settings settings) {
    return score / double(settings.width);
  }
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
  static TC_INLINE double score(const double* sums, Settings settings) {
    return Metric::score_of_bits(i64(sums[0]), i64(sums[1]), settings);
  }
};

struct Jaccard : OfSets<Jaccard> {
  static TC_INLINE double score_of_bits(i64 differ, i64 both, Settings) {
    return double(differ) / double(max<i64>(differ + both, 1));
  }
};

struct Dice : OfSets<Dice> {
  static TC_INLINE double score_of_bits(i64 differ, i64 both, Settings) {
    return double(differ) / double(differ + 2 * both);
  }
};

struct RussellRao : OfSets<RussellRao> {
  static TC_INLINE double score_of_bits(i64, i64 both, Settings settings) {
    return double(settings.width - both);
  }
  template <class F>
  static TC_INLINE F distance(F score, Settings settings) {
    return Hamming::distance(score, settings);
  }
};

struct Canberra : MayOverflow<CountsDifferences> {
  // A denominator that overflows gives NaN, not 0, so that it shows in the sum.
  template <class F>
  static TC_INLINE F term(F x, F y) {
    const F size = fabs(x) + fabs(y);
    return fma(size, F{}, fabs(x - y) / max(splat<F>(0x1p-1074), size));
  }
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += term(x, y);
  }
  template <class Pair>
  static TC_INLINE double rescaled_score(double, const Pair& pair, Settings) {
    return pair.sum([](auto x, auto y) TC_LAMBDA {
      using F = decltype(x);
      const F scale = fabs(x) + fabs(y) > 1 ? splat<F>(0.5) : splat<F>(1);
      return term(x * scale, y * scale);
    });
  }
};

// At this scale no row is long enough for its sum to overflow.
constexpr double kSumScale = 0x1p-64;

struct BrayCurtis : MayOverflow<Defaults> {
  static constexpr int kSums = 2;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += fabs(x - y), sums[1] += fabs(x + y);
  }
  static TC_INLINE double score(const double* sums, Settings) {
    return sums[1] < kWideInf ? sums[0] / sums[1] : kWideNaN;
  }
  template <class Pair>
  static TC_INLINE double rescaled_score(double raw, const Pair& pair, Settings) {
    const auto total = [&](double other) TC_LAMBDA {
      return pair.sum([&](auto x, auto y) TC_LAMBDA { return fabs(x * kSumScale + y * other); });
    };
    const double gaps = total(-kSumScale), sizes = total(kSumScale);
    return max(gaps, sizes) < 1 ? raw : gaps / sizes;
  }
};

struct Hellinger : L2 {
  static constexpr Preparation kPreparation = kSquareRoots;
  static constexpr Geometry kGeometry = kNoGeometry;
  static constexpr bool kCountsBits = false;
  template <class F>
  static TC_INLINE F distance(F score, Settings) {
    return norm_scores::holds_root(score) ? norm_scores::root_of(score) * 0x1.6a09e667f3bcdp-1
                                          : sqrt(norm_scores::sum_of(score) / 2);
  }
};

// x ln(x / y) times a scale, with the special cases of SciPy's rel_entr.
template <class F>
TC_INLINE F relative_entropy(F x, F y, double scale = 1) {
  const F edge = (x != x) | (y != y) ? x + y : (x == 0) & (y >= 0) ? F{} : splat<F>(kWideInf);
  const auto positive = (x > 0) & (y > 0);
  const F ratio = x / y;
  F logarithm = wide_log(ratio);
  const auto out_of_range = positive & ((ratio < 0x1p-1022) | (ratio == kWideInf));
  if (any(out_of_range)) logarithm = out_of_range ? wide_log(x) - wide_log(y) : logarithm;
  return positive ? x * scale * logarithm : edge;
}

struct JensenShannon : Defaults {
  static constexpr Preparation kPreparation = kOverItsSum;
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    // Half of the least subnormal is 0, which would put the rows infinitely far apart.
    const F middle = x + y == 0x1p-1074 ? x + y : (x + y) * 0.5;
    sums[0] += relative_entropy(x, middle) + relative_entropy(y, middle);
  }
  static TC_INLINE double score(const double* sums, Settings) { return max(0., sums[0]); }
  template <class F>
  static TC_INLINE F distance(F score, Settings) {
    return sqrt(score / 2);
  }
};

struct KlDivergence : MayOverflow<Defaults> {
  static constexpr bool kCheap = false;
  template <class F>
  static TC_INLINE void add(F x, F y, F* sums, Settings) {
    sums[0] += relative_entropy(x, y);
  }
  template <class Pair>
  static TC_INLINE double rescaled_score(double raw, const Pair& pair, Settings) {
    // Infinity is a common answer, so look for large values before taking logarithms again.
    if (pair.largest([](auto x, auto) TC_LAMBDA { return x; }) < 0x1p900) return raw;
    return pair.sum([](auto x, auto y) TC_LAMBDA { return relative_entropy(x, y, kSumScale); }) /
           kSumScale;
  }
};

}  // namespace tc::TC_ISA::metrics
