#include "kernels/measures/table.h"
#include "kernels/wide_rows.h"
// The functors need the vector words.
#include "shared/metrics.h"

namespace tc::TC_ISA {
namespace {

TC_INLINE double largest_lane(f64v x) {
  double largest = x[0];
  for (int lane = 1; lane < kWideLanes; ++lane) largest = max(x[lane], largest);
  return largest;
}

// Where a prepared row keeps its squared length: in the spare line after its blocks.
TC_INLINE i64 square_at(i64 width) { return (width + kBlock - 1) / kBlock * kBlock * 8; }

template <class Metric>
struct OfValues {
  static constexpr int kQueries = Metric::kCheap && Metric::kSums == 1 ? 2 : 1;
  static constexpr int kRows = Metric::kCheap ? 4 : 1;

  template <int kDown, int kAcross>
  static TC_INLINE void measure(const Pairs& pairs, const u8* queries, const u8* rows, double* keys,
                                const MetricSettings& settings) {
    f64v sums[kDown][kAcross][Metric::kSums] = {};
    for (i64 at = 0; at < settings.width * 8; at += kVectorBytes) {
      TC_UNROLL
      for (int j = 0; j < kAcross; ++j) {
        const f64v y = pinned(load<f64v>(rows + j * pairs.row_stride + at));
        TC_UNROLL
        for (int i = 0; i < kDown; ++i) {
          Metric::add(load<f64v>(queries + i * pairs.query_stride + at), y, sums[i][j], settings);
        }
      }
    }
    TC_UNROLL
    for (int pair = 0; pair < kDown * kAcross; ++pair) {
      const int i = pair / kAcross, j = pair % kAcross;
      double totals[Metric::kSums + 2];
      TC_UNROLL
      for (int sum = 0; sum < Metric::kSums; ++sum) {
        const f64v lanes = sums[i][j][sum];
        totals[sum] = Metric::kFirstIsMax && !sum ? largest_lane(lanes) : add_lanes<double>(lanes);
      }
      if constexpr (Metric::kNeedsSquares) {
        const i64 at = square_at(settings.width);
        totals[Metric::kSums] = load<double>(queries + i * pairs.query_stride + at);
        totals[Metric::kSums + 1] = load<double>(rows + j * pairs.row_stride + at);
      }
      keys[i * pairs.row_count + j] = Metric::key(totals, settings);
    }
  }
};

template <class Metric>
struct OfBits {
  static constexpr int kQueries = 1, kRows = 4;

  template <int, int kAcross>
  static TC_INLINE void measure(const Pairs& pairs, const u8* query, const u8* rows, double* keys,
                                const MetricSettings& settings) {
    i64 differ[kAcross] = {}, both[kAcross] = {};
    const u8* end = query + (settings.width + 63) / 64 * 8;
    for (; query < end; query += 8, rows += 8) {
      const u64 x = load<u64>(query);
      TC_UNROLL
      for (int j = 0; j < kAcross; ++j) {
        const u64 y = load<u64>(rows + j * pairs.row_stride);
        differ[j] += __builtin_popcountll(x ^ y), both[j] += __builtin_popcountll(x & y);
      }
    }
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) keys[j] = Metric::key_of_bits(differ[j], both[j], settings);
  }
};

template <class Way, int kDown>
TC_INLINE void measure_band(const Pairs& pairs, i64 query, const MetricSettings& settings) {
  const u8* queries = pairs.queries + query * pairs.query_stride;
  double* keys = pairs.keys + query * pairs.row_count;
  i64 row = 0;
  for (; Way::kRows > 1 && row + Way::kRows <= pairs.row_count; row += Way::kRows) {
    Way::template measure<kDown, Way::kRows>(pairs, queries, pairs.rows + row * pairs.row_stride,
                                             keys + row, settings);
  }
  for (; row < pairs.row_count; ++row) {
    Way::template measure<kDown, 1>(pairs, queries, pairs.rows + row * pairs.row_stride, keys + row,
                                    settings);
  }
}

template <class Way>
void find_keys(const Pairs* given, const MetricSettings* given_settings) {
  const Pairs pairs = *given;
  const MetricSettings settings = *given_settings;
  i64 query = 0;
  for (; Way::kQueries > 1 && query + Way::kQueries <= pairs.query_count; query += Way::kQueries) {
    measure_band<Way, Way::kQueries>(pairs, query, settings);
  }
  for (; query < pairs.query_count; ++query) measure_band<Way, 1>(pairs, query, settings);
}

template <class Metric, class T>
void distances(const double* keys, i64 n, const MetricSettings* given, void* to) {
  const MetricSettings settings = *given;
  for (i64 i = 0; i < n; ++i) static_cast<T*>(to)[i] = T(Metric::distance(keys[i], settings));
}

template <class Metric>
void prepare(double* row, i64 width) {
  if (Metric::kPreparation == kLessItsMean) subtract_mean(row, width);
  if (Metric::kPreparation == kSquareRoots) {
    for (i64 i = 0; i < width; i += kWideLanes) store(row + i, sqrt(load<f64v>(row + i)));
  }
  if (Metric::kPreparation == kOverItsSum) {
    // A row that is no distribution keeps a negative value, which puts it infinitely far.
    const double sum = row_sum(row, width);
    for (i64 i = 0; i < width; ++i) row[i] = sum <= 0 ? -1 : row[i] / sum;
  }
  if (Metric::kNeedsSquares) {
    // In the order of a product's sum, so that a row's product with itself has the same bits.
    f64v sum = {};
    for (i64 i = 0; i < width; i += kWideLanes) {
      sum = fma(load<f64v>(row + i), load<f64v>(row + i), sum);
    }
    row[square_at(width) / 8] = add_lanes<double>(sum);
  }
}

template <class Metric>
constexpr MetricKernels metric(const char* name) {
  KeyKernel of_bits = nullptr;
  if constexpr (Metric::kCountsBits) of_bits = find_keys<OfBits<Metric>>;
  return {name,
          Metric::kPreparation,
          Metric::kGeometry,
          prepare<Metric>,
          find_keys<OfValues<Metric>>,
          of_bits,
          {distances<Metric, float>, distances<Metric, double>}};
}

constexpr MetricKernels kMetrics[] = {
    metric<metrics::L2>("l2"),
    metric<metrics::L1>("l1"),
    metric<metrics::Linf>("linf"),
    metric<metrics::Lp>("lp"),
    metric<metrics::Cosine>("cosine"),
    metric<metrics::Correlation>("correlation"),
    metric<metrics::InnerProduct>("inner_product"),
    metric<metrics::Hamming>("hamming"),
    metric<metrics::Jaccard>("jaccard"),
    metric<metrics::Dice>("dice"),
    metric<metrics::RussellRao>("russell_rao"),
    metric<metrics::Canberra>("canberra"),
    metric<metrics::BrayCurtis>("bray_curtis"),
    metric<metrics::Hellinger>("hellinger"),
    metric<metrics::JensenShannon>("jensen_shannon"),
    metric<metrics::KlDivergence>("kl_divergence"),
    {},
};

i64 next_within(const double* keys, i64 start, i64 n, double limit) {
  for (; start + 4 * kWideLanes <= n; start += 4 * kWideLanes) {
    i64v above = load<f64v>(keys + start) > limit;
    for (int j = 1; j < 4; ++j) above &= load<f64v>(keys + start + j * kWideLanes) > limit;
    if (any(~above)) break;
  }
  while (start < n && keys[start] > limit) ++start;
  return start;
}

}  // namespace

const MeasureKernels measure_kernels = {kMetrics, next_within};

}  // namespace tc::TC_ISA
