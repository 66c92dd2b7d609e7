#include "kernels/knn/distances/differing_bits.h"
#include "kernels/knn/distances/table.h"
#include "kernels/knn/wide_rows.h"
#include "kernels/zip.h"
// The functors need the SIMD functions, so this comes last.
#include "shared/metrics.h"

namespace tc::TC_ISA {
namespace {

// A score has 8 partial sums in every instruction set, in this many vectors.
constexpr int kPasses = 8 / kWideLanes;

// Where a prepared row keeps its squared length: in the extra cache line after its blocks.
TC_INLINE i64 square_at(i64 width) { return (width + kBlock - 1) / kBlock * kBlock * 8; }

// Each vector's `add_lanes`, with the same bits, in fewer steps.
TC_INLINE f64v add_lanes_of_each(f64v (&sums)[kWideLanes]) {
  TC_UNROLL
  for (int half = kWideLanes / 2; half > 0; half /= 2) {
    TC_UNROLL
    for (int i = 0; i < half; ++i) {
      sums[i] = zip<0>(sums[i], sums[i + half]) + zip<1>(sums[i], sums[i + half]);
    }
  }
  return sums[0];
}

// Two prepared rows, for `rescaled_score`.
struct Pair {
  const u8* query;
  const u8* row;
  i64 width;

  template <class Term>
  TC_INLINE auto at_column(Term term) const {
    return [this, term](i64 i)
               TC_LAMBDA { return term(load<f64v>(query + 8 * i), load<f64v>(row + 8 * i)); };
  }
  template <class Term>
  TC_INLINE double sum(Term term) const {
    return sum_over(width, at_column(term));
  }
  template <class Term>
  TC_INLINE double largest(Term term) const {
    return largest_over(width, at_column(term));
  }
};

template <class Metric>
__attribute__((noinline)) double rescaled_score(Pairs pairs, i64 place, MetricSettings settings) {
  const Pair pair = {pairs.queries + place / pairs.row_count * pairs.query_stride,
                     pairs.rows + place % pairs.row_count * pairs.row_stride, settings.width};
  return Metric::rescaled_score(pairs.scores[place], pair, settings);
}

// With kOneVector, a row fits one vector, and the loop over columns compiles away.
template <class Metric, bool kOneVector = false>
struct OfValues {
  static constexpr int kQueries = Metric::kCheap && Metric::kSums == 1 ? 2 : 1;
  static constexpr int kRows = Metric::kCheap ? 4 : 1;

  template <int kDown, int kAcross>
  static TC_INLINE void measure(const Pairs& pairs, const u8* queries, const u8* rows,
                                double* scores, const MetricSettings& settings) {
    constexpr int kOwnPasses = kOneVector ? 1 : kPasses;
    // Few pairs leave registers for all the passes at once, which hide each other's latency.
    constexpr int kAtOnce = Metric::kCheap && kDown * kAcross * Metric::kSums <= 2 ? kOwnPasses : 1;
    f64v passes[kDown][kAcross][Metric::kSums][kOwnPasses];
    for (int pass = 0; pass < kOwnPasses; pass += kAtOnce) {
      f64v partial[kAtOnce][kDown][kAcross][Metric::kSums] = {};
      for (i64 at = pass * kVectorBytes; at < (kOneVector ? 1 : settings.width * 8); at += 64) {
        TC_UNROLL
        for (int vector = 0; vector < kAtOnce * kAcross; ++vector) {
          const int later = vector / kAcross, j = vector % kAcross;
          const i64 column = at + later * kVectorBytes;
          const f64v y = pinned(load<f64v>(rows + j * pairs.row_stride + column));
          TC_UNROLL
          for (int i = 0; i < kDown; ++i) {
            const f64v x = load<f64v>(queries + i * pairs.query_stride + column);
            Metric::add(x, y, partial[later][i][j], settings);
          }
        }
      }
      TC_UNROLL
      for (int pair = 0; pair < kDown * kAcross; ++pair) {
        const int i = pair / kAcross, j = pair % kAcross;
        TC_UNROLL
        for (int each = 0; each < kAtOnce * Metric::kSums; ++each) {
          const int later = each / Metric::kSums, sum = each % Metric::kSums;
          passes[i][j][sum][pass + later] = partial[later][i][j][sum];
        }
      }
    }
    f64v sums[kDown][kAcross][Metric::kSums];
    TC_UNROLL
    for (int pair = 0; pair < kDown * kAcross; ++pair) {
      const int i = pair / kAcross, j = pair % kAcross;
      TC_UNROLL
      for (int sum = 0; sum < Metric::kSums; ++sum) {
        auto& own = passes[i][j][sum];
        const bool is_max = Metric::kFirstIsMax && !sum;
        for (int pass = 1; is_max && pass < kOwnPasses; ++pass) own[0] = max(own[pass], own[0]);
        sums[i][j][sum] = is_max ? own[0] : add_halves(own);
      }
    }
    constexpr bool kAddsTogether = Metric::kSums == 1 && kDown * kAcross % kWideLanes == 0;
    f64v added[kDown * kAcross];
    TC_UNROLL
    for (int first = 0; kAddsTogether && first < kDown * kAcross; first += kWideLanes) {
      f64v some[kWideLanes];
      TC_UNROLL
      for (int pair = first; pair < first + kWideLanes; ++pair) {
        some[pair - first] = sums[pair / kAcross][pair % kAcross][0];
      }
      added[first / kWideLanes] = add_lanes_of_each(some);
    }
    TC_UNROLL
    for (int pair = 0; pair < kDown * kAcross; ++pair) {
      const int i = pair / kAcross, j = pair % kAcross;
      double totals[Metric::kSums + 2];
      TC_UNROLL
      for (int sum = 0; sum < Metric::kSums; ++sum) {
        const f64v lanes = sums[i][j][sum];
        totals[sum] = kAddsTogether                 ? added[pair / kWideLanes][pair % kWideLanes]
                      : Metric::kFirstIsMax && !sum ? largest_lane(lanes)
                                                    : add_lanes<double>(lanes);
      }
      if constexpr (Metric::kNeedsSquares) {
        const i64 at = square_at(settings.width);
        totals[Metric::kSums] = load<double>(queries + i * pairs.query_stride + at);
        totals[Metric::kSums + 1] = load<double>(rows + j * pairs.row_stride + at);
      }
      scores[i * pairs.row_count + j] = Metric::score(totals, settings);
    }
  }

  // Turns the raw scores in [i, n) into final ones.
  static TC_INLINE void finish(const Pairs& pairs, i64 i, i64 n, const MetricSettings& settings) {
    if constexpr (Metric::kRescales) {
      if (Metric::kOnlyFloat64Rescales && !settings.has_float64) return;
      double* scores = pairs.scores;
      while (i < n) {
        for (; i + kWideLanes <= n; i += kWideLanes) {
          const f64v raw = load<f64v>(scores + i);
          if (__builtin_expect(any(~Metric::is_in_range(raw, settings)), 0)) break;
          store(scores + i, Metric::final_score(raw));
        }
        for (const i64 end = min(i + kWideLanes, n); i < end; ++i) {
          const bool is_in_range = Metric::is_in_range(scores[i], settings);
          scores[i] = is_in_range ? Metric::final_score(scores[i])
                                  : rescaled_score<Metric>(pairs, i, settings);
        }
      }
    }
  }
};

template <class Metric>
struct OfBits {
  static constexpr int kQueries = 1, kRows = 4;

  template <int, int kAcross>
  static TC_INLINE void measure(const Pairs& pairs, const u8* query, const u8* rows, double* scores,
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
    for (int j = 0; j < kAcross; ++j)
      scores[j] = Metric::score_of_bits(differ[j], both[j], settings);
  }

  static TC_INLINE void finish(const Pairs& pairs, i64 i, i64 n, const MetricSettings&) {
    if constexpr (Metric::kRescales) {
      for (; i + kWideLanes <= n; i += kWideLanes) {
        store(pairs.scores + i, Metric::final_score(load<f64v>(pairs.scores + i)));
      }
      for (; i < n; ++i) pairs.scores[i] = Metric::final_score(pairs.scores[i]);
    }
  }
};

template <class Scorer, int kDown>
TC_INLINE void measure_queries(const Pairs& pairs, i64 query, const MetricSettings& settings) {
  const u8* queries = pairs.queries + query * pairs.query_stride;
  double* scores = pairs.scores + query * pairs.row_count;
  i64 row = 0;
  for (; Scorer::kRows > 1 && row + Scorer::kRows <= pairs.row_count; row += Scorer::kRows) {
    Scorer::template measure<kDown, Scorer::kRows>(
        pairs, queries, pairs.rows + row * pairs.row_stride, scores + row, settings);
  }
  for (; row < pairs.row_count; ++row) {
    Scorer::template measure<kDown, 1>(pairs, queries, pairs.rows + row * pairs.row_stride,
                                       scores + row, settings);
  }
  Scorer::finish(pairs, query * pairs.row_count, (query + kDown) * pairs.row_count, settings);
}

template <class Scorer>
void find_scores(const Pairs* given, const MetricSettings* given_settings) {
  const Pairs pairs = *given;
  const MetricSettings settings = *given_settings;
  i64 query = 0;
  for (; Scorer::kQueries > 1 && query + Scorer::kQueries <= pairs.query_count;
       query += Scorer::kQueries) {
    measure_queries<Scorer, Scorer::kQueries>(pairs, query, settings);
  }
  for (; query < pairs.query_count; ++query) measure_queries<Scorer, 1>(pairs, query, settings);
}

template <class Metric>
void score_values(const Pairs* pairs, const MetricSettings* settings) {
  constexpr bool kSpecialises = OfValues<Metric>::kQueries > 1;
  if (settings->width > kWideLanes) return find_scores<OfValues<Metric>>(pairs, settings);
  find_scores<OfValues<Metric, kSpecialises>>(pairs, settings);
}

// Enough queries repay transposing the rows, for a count by table look-ups.
template <class Metric>
void score_bits(const Pairs* pairs, const MetricSettings* settings) {
  constexpr bool kMayTranspose =
      kHasByteShuffle && __is_base_of(metrics::CountsDifferences, Metric);
  if (!kMayTranspose || pairs->query_count < 16 || pairs->row_count < kBitRows / 2) {
    return find_scores<OfBits<Metric>>(pairs, settings);
  }
  count_differing_bits(*pairs, settings->width);
  OfBits<Metric>::finish(*pairs, 0, pairs->query_count * pairs->row_count, *settings);
}

template <class Metric>
void score_listed(const ListedPairs* given, const MetricSettings* given_settings) {
  const ListedPairs listed = *given;
  const MetricSettings settings = *given_settings;
  using Scorer = OfValues<Metric>;
  for (i64 query = 0, i = 0; query < listed.query_count; ++query) {
    Pairs pairs = {listed.queries + query * listed.query_stride, 0, 1, nullptr, 0, 0, nullptr};
    // Two rows at a time hide each other's latency. The gap between them serves as the stride.
    for (; i < listed.ends[query]; i += pairs.row_count) {
      pairs.rows = listed.rows + listed.places[i] * listed.row_stride;
      pairs.row_count = min<i64>(listed.ends[query] - i, 2), pairs.scores = listed.scores + i;
      if (pairs.row_count == 2) {
        pairs.row_stride = (listed.places[i + 1] - listed.places[i]) * listed.row_stride;
        Scorer::template measure<1, 2>(pairs, pairs.queries, pairs.rows, pairs.scores, settings);
      } else {
        Scorer::template measure<1, 1>(pairs, pairs.queries, pairs.rows, pairs.scores, settings);
      }
      Scorer::finish(pairs, 0, pairs.row_count, settings);
    }
  }
}

template <class Metric, class T>
void distances(const double* scores, i64 n, const MetricSettings* given, void* to) {
  typedef T Results __attribute__((vector_size(sizeof(T) * kWideLanes)));
  const MetricSettings settings = *given;
  T* out = static_cast<T*>(to);
  i64 i = 0;
  for (; i + kWideLanes <= n; i += kWideLanes) {
    const Results results =
        __builtin_convertvector(Metric::distance(load<f64v>(scores + i), settings), Results);
    __builtin_memcpy(out + i, &results, sizeof results);
  }
  for (; i < n; ++i) out[i] = T(Metric::distance(scores[i], settings));
}

// Sums in the order of `measure`, so that x.x has the same bits as the squared length of x.
TC_INLINE double square_of(const double* row, i64 width) {
  f64v sums[kPasses] = {};
  for (i64 i = 0; i < width; i += 8) {
    for (int j = 0; j < kPasses; ++j) {
      const f64v x = load<f64v>(row + i + j * kWideLanes);
      sums[j] = wide_fma(x, x, sums[j]);
    }
  }
  return add_lanes<double>(add_halves(sums));
}

template <class Metric>
void prepare(double* row, i64 width) {
  if (Metric::kPreparation == kLessItsMean) subtract_mean(row, width);
  if (Metric::kPreparation == kSquareRoots) {
    for (i64 i = 0; i < width; i += kWideLanes) store(row + i, sqrt(load<f64v>(row + i)));
  }
  if (Metric::kPreparation == kOverItsSum) {
    // A row that is no distribution keeps a negative value, which puts it infinitely far.
    const double sum = moderate_sum(row, width).value;
    for (i64 i = 0; i < width; ++i) row[i] = sum <= 0 ? -1 : row[i] / sum;
  }
  if (Metric::kNeedsSquares) {
    const auto square = [](const double* x, i64 n) TC_LAMBDA { return square_of(x, n); };
    row[square_at(width) / 8] = moderate_total(row, width, square).value;
  }
}

template <class Metric>
constexpr MetricKernels metric(const char* name) {
  ScoreKernel of_bits = nullptr;
  if constexpr (Metric::kCountsBits) of_bits = score_bits<Metric>;
  decltype(MetricKernels::scores_of_listed) of_listed = nullptr;
  if constexpr (Metric::kGeometry != kNoGeometry) of_listed = score_listed<Metric>;
  return {name,
          Metric::kPreparation,
          Metric::kGeometry,
          prepare<Metric>,
          score_values<Metric>,
          of_bits,
          of_listed,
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

i64 next_within(const double* scores, i64 start, i64 n, double limit) {
  for (; start + 4 * kWideLanes <= n; start += 4 * kWideLanes) {
    i64v above = load<f64v>(scores + start) > limit;
    for (int j = 1; j < 4; ++j) above &= load<f64v>(scores + start + j * kWideLanes) > limit;
    if (any(~above)) break;
  }
  while (start < n && scores[start] > limit) ++start;
  return start;
}

void widen_rows(const u8* from, i64 from_stride, i64 n, i64 width, u8* to, i64 to_stride) {
  constexpr int kRowsAhead = 8;
  const i64 whole = width / kWideLanes * kWideLanes;
  for (i64 row = 0; row < n; ++row, from += from_stride, to += to_stride) {
    for (i64 i = 0; i < whole; i += kWideLanes) {
      if (n > 1) __builtin_prefetch(from + kRowsAhead * from_stride + 4 * i);
      store(to + 8 * i, widen(reinterpret_cast<const float*>(from + 4 * i)));
    }
    if (width % 16 == 0) continue;
    for (i64 i = whole; i < (width + 15) / 16 * 16; i += kWideLanes) store(to + 8 * i, f64v{});
    for (i64 i = whole; i < width; ++i) store(to + 8 * i, double(load<float>(from + 4 * i)));
  }
}

}  // namespace

const DistanceKernels distance_kernels = {kMetrics, next_within, widen_rows};

}  // namespace tc::TC_ISA
