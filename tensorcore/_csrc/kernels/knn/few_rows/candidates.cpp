#include "kernels/knn/centring.h"
#include "kernels/knn/few_rows/table.h"
#include "kernels/knn/kth_bound.h"
#include "kernels/knn/list_within.h"

namespace tc::TC_ISA {
namespace {

constexpr float kCodeLength = 32000;
constexpr int kDown = 6, kAcross = kRegisters / 8, kTileRows = kAcross * kLanes;
constexpr int kQueriesInCache = 2 * kDown;
constexpr int kRunPairs = 2048;  // of codes, in a run of rows that stays in L1 for those queries
// Between the estimates of two queries. The extra floats spread them over the cache's sets.
constexpr int kEstimatesStride = kMostPackedRows + 336;

TC_INLINE i64 padded(i64 n, i64 multiple) { return (n + multiple - 1) / multiple * multiple; }

// A bound on |a.z / (step gain) - the codes' dot product|. Each code moves by at most a half, and
// the last term covers the roundings in float32.
TC_INLINE i32 code_error(i64 width) {
  return i32(sqrt(double(width)) * kCodeLength) + i32(width) + 4096;
}

i64 scratch_bytes(i64 width) {
  return kQueryBatch * padded(width, kBlock) * 6 + kQueriesInCache * kEstimatesStride * 4;
}

TC_INLINE void round_to_shorts(const float* values, i64 width, float inverse, i32* pairs) {
  const f32v scale = splat<f32v>(inverse), rounder = splat<f32v>(kRounder);
  for (i64 i = 0; i < width; i += 2 * kLanes, pairs += kLanes) {
    const i32v first = as_int(fma(load<f32v>(values + i), scale, rounder));
    const i32v second = as_int(fma(load<f32v>(values + i + kLanes), scale, rounder));
    store(pairs, narrow(first & 0xffff, second & 0xffff));
  }
}

bool pack(const Frame* given, const u8* rows, i64 stride, PackedRows* to, u8* scratch) {
  to->largest_gain = 0;
  const Frame frame = *given;
  const i64 pairs = (frame.width + 1) / 2;
  float* z = reinterpret_cast<float*>(scratch);
  i32* codes = reinterpret_cast<i32*>(z + padded(frame.width, kBlock));
  for (i64 j = 0; j < padded(to->count, kPanelRows); ++j) {
    if (j < to->count) {
      const double* row = reinterpret_cast<const double*>(rows + j * stride);
      const double g = frame.geometry == kAngle ? 1 / sqrt(row_dot(row, row, frame.width)) : 1;
      const double square = move(frame, row, g, frame.unit, z);
      if (!(square <= 0x1p80)) return false;
      const float length = max<double>(sqrt(square), kShortest);
      round_to_shorts(z, frame.width, kCodeLength / length, codes);
      to->biases[j] = frame.geometry == kProjection ? 0 : square / 2;
      to->gains[j] = length / kCodeLength;
      to->largest_gain = max(to->gains[j], to->largest_gain);
    } else {
      to->biases[j] = kInf, to->gains[j] = 0;
    }
    i32* column = to->codes + j / kTileRows * kTileRows * pairs + j % kTileRows;
    for (i64 pair = 0; pair < pairs; ++pair) column[pair * kTileRows] = codes[pair];
  }
  return true;
}

struct Batch {
  float steps[kQueryBatch];
  float margins[kQueryBatch];  // infinite for a query that has no error bound
};

TC_INLINE void encode_queries(const Frame& frame, const u8* queries, i64 stride, int count,
                              float* floats, i32* codes, Batch& batch) {
  const i64 length = padded(frame.width, kBlock);
  float squares[kQueryBatch] = {}, inverses[kQueryBatch];
  for (int i = 0; i < count; ++i) {
    const double* query = reinterpret_cast<const double*>(queries + i * stride);
    float* a = floats + i * length;
    double square;
    if (frame.geometry == kLength) {
      square = move(frame, query, 1, frame.unit, a);
    } else {
      const double own = row_dot(query, query, frame.width), g = 1 / sqrt(own);
      square = frame.geometry == kAngle ? move(frame, query, g, frame.unit, a)
                                        : move<false>(frame, query, g, 1, a);
      if (!within(own, 0x1p600)) square = kWideNaN;
    }
    squares[i] = square;
  }
  // The prefilter's margin for float64 rounding and for underflow, less the score's weight.
  const double wide_error = (frame.width + 8) * 0x1p-50;
  const float centre = sqrt(row_dot(frame.centre, frame.centre, frame.width)) * frame.unit;
  const float of_angle = frame.geometry == kAngle ? wide_error * frame.unit * frame.unit : 0;
  for (int i = 0; i < count; i += kLanes) {
    const f32v square = load<f32v>(squares + i);
    const i32v is_bounded = square <= 0x1p40f;
    const f32v norm = is_bounded ? max(sqrt(square), splat<f32v>(kShortest)) : splat<f32v>(1);
    const f32v margin = norm * (norm + centre) * float(wide_error) +
                        (norm + 1) * float(frame.width * 0x1p-38) + of_angle;
    store(batch.margins + i, is_bounded ? margin * 3 + square * 0x1p-17f : splat<f32v>(kInf));
    store(batch.steps + i, norm * (1 / kCodeLength));
    store(inverses + i, kCodeLength / norm);
  }
  for (int i = 0; i < count; ++i) {
    round_to_shorts(floats + i * length, frame.width, inverses[i], codes + i * length / 2);
  }
}

// The codes of kDown queries.
struct QueryCodes {
  const i32* pairs;
  i64 stride;
  i64 count;  // of pairs in each
  const float* steps;
};

// Adds the products of one pair of columns to a tile's sums, or starts the sums with them.
template <bool kIsFirst>
TC_INLINE void add_pair(const i32* rows, const i32* queries, i64 stride,
                        i32v (&sums)[kDown][kAcross]) {
  i32v columns[kAcross];
  TC_UNROLL
  for (int j = 0; j < kAcross; ++j) columns[j] = load<i32v>(rows + j * kLanes);
  TC_UNROLL
  for (int i = 0; i < kDown; ++i) {
    const i32v query = splat<i32v>(load<i32>(queries + i * stride));
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      sums[i][j] = kIsFirst ? multiply_pairs(i16v(query), i16v(columns[j]))
                            : Int16x2Arithmetic::multiply_add(query, columns[j], sums[i][j]);
    }
  }
}

// Estimates bias - a.z for the rows from `first` up to `end`. Inlined, it would be short of
// registers for its pointers.
__attribute__((noinline)) void estimate_rows(const PackedRows* packed, i64 first, i64 end,
                                             const QueryCodes* given, float* estimates) {
  const PackedRows rows = *packed;
  const QueryCodes queries = *given;
  float factors[kDown];
  for (int i = 0; i < kDown; ++i) factors[i] = -queries.steps[i];
  const i32* panel = rows.codes + first * queries.count;
  for (; first < end; first += kTileRows) {
    i32v sums[kDown][kAcross];
    add_pair<true>(panel, queries.pairs, queries.stride, sums);
    for (i64 pair = 1; pair < queries.count; ++pair) {
      add_pair<false>(panel += kTileRows, queries.pairs + pair, queries.stride, sums);
    }
    panel += kTileRows;
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      const i64 at = first + j * kLanes;
      const f32v gain = load<f32v>(rows.gains + at), bias = load<f32v>(rows.biases + at);
      TC_UNROLL
      for (int i = 0; i < kDown; ++i) {
        store(estimates + i * kEstimatesStride + at,
              fma(to_float(sums[i][j]) * gain, splat<f32v>(factors[i]), bias));
      }
    }
  }
}

// One query's estimates for every row. Each is within `error` times its row's gain of bias - a.z.
struct Estimated {
  const float* values;
  float error;
  float margin;

  // `side` is -1 for the lower bounds, and 1 for the upper.
  TC_INLINE auto bounds(const PackedRows& rows, float side) const {
    return [values = values, gains = rows.gains, factor = splat<f32v>(side * error)](i64 i)
               TC_LAMBDA { return fma(load<f32v>(gains + i), factor, load<f32v>(values + i)); };
  }

  // A bias is at most 2 (bias - a.z + |a|^2), so the last term and the margin cover its rounding.
  TC_INLINE f32v limit(f32v kth_upper) const {
    return kth_upper + margin + fabs(kth_upper) * 0x1p-17f;
  }
};

TC_INLINE f32v kth_limit(const PackedRows& rows, const Estimated& query, int k) {
  return query.limit(kth_bound(padded(rows.count, kPanelRows), k, query.bounds(rows, 1)));
}

// Lists the rows whose lower bounds are within the limit. Returns how many there are.
TC_INLINE int list_rows(const PackedRows& rows, const Estimated& query, f32v limit, u16* places) {
  const auto lowers = query.bounds(rows, -1);
  int count = 0;
  for (i64 start = 0; start < rows.count;) {
    count += list_within<kMostPackedRows>(start, rows.count, limit, lowers, places + count);
  }
  return count;
}

// These two list the candidates of `count` queries after the `listed` so far, and return the new
// total. Each step is done for all the queries in turn, so that their latencies overlap.
TC_INLINE int list_k_nearest(const PackedRows& rows, const Estimated* queries, int count, int k,
                             u16* places, int listed, i32* ends) {
  f32v limits[kQueriesInCache];
  for (int i = 0; i < count; ++i) limits[i] = kth_limit(rows, queries[i], k);
  for (int i = 0; i < count; ++i) {
    ends[i] = listed += list_rows(rows, queries[i], limits[i], places + listed);
  }
  return listed;
}

// As a rule only one class has a row that passes, even if every row is allowed the largest error.
// Then no other class is read again.
TC_INLINE int list_nearest(const PackedRows& rows, const Estimated* queries, int count, u16* places,
                           int listed, i32* ends) {
  const i64 n = padded(rows.count, kPanelRows);
  f32v minima[kQueriesInCache][kClassVectors], limits[kQueriesInCache];
  for (int i = 0; i < count; ++i) {
    f32v own[kClassVectors];
    find_minima(n, [&](i64 j) TC_LAMBDA { return load<f32v>(queries[i].values + j); }, own);
    TC_UNROLL
    for (int j = 0; j < kClassVectors; ++j) minima[i][j] = own[j];
    limits[i] = least_minimum(own);
  }
  u64 classes[kQueriesInCache];
  for (int i = 0; i < count; ++i) {
    const float error = queries[i].error * rows.largest_gain;
    limits[i] = queries[i].limit(limits[i] + error) + error;
    classes[i] = bits_not_above([&](int j) TC_LAMBDA { return minima[i][j / kLanes]; }, limits[i]);
  }
  for (int i = 0; i < count; ++i) {
    if (classes[i] & (classes[i] - 1)) {
      listed += list_rows(rows, queries[i], kth_limit(rows, queries[i], 1), places + listed);
    } else {
      for (i64 row = __builtin_ctzll(classes[i]); row < n; row += kClasses) {
        places[listed] = u16(row);
        listed += queries[i].values[row] <= limits[i][0];
      }
    }
    ends[i] = listed;
  }
  return listed;
}

void find_candidates(const Frame* given, const PackedRows* packed, const u8* queries, i64 stride,
                     int count, int k, Upcoming upcoming, u8* scratch, u16* places, i32* ends) {
  const Frame frame = *given;
  const PackedRows rows = *packed;
  const i64 length = padded(frame.width, kBlock), pairs = (frame.width + 1) / 2;
  const i64 n = padded(rows.count, kPanelRows);
  float* floats = reinterpret_cast<float*>(scratch);
  i32* codes = reinterpret_cast<i32*>(floats + kQueryBatch * length);
  float* estimates = reinterpret_cast<float*>(codes + kQueryBatch * length / 2);
  const float error = code_error(frame.width);
  Batch batch;
  encode_queries(frame, queries, stride, count, floats, codes, batch);
  __builtin_memset(codes + count * length / 2, 0, (padded(count, kDown) - count) * length * 2);

  const i64 run = max<i64>(kRunPairs / pairs / kTileRows, 1) * kTileRows;
  const i64 runs = padded(count, kDown) / kDown * ((n + run - 1) / run);
  const i64 share = padded(upcoming.bytes / runs + 1, 64);
  i64 prefetched = 0;
  int listed = 0;
  for (int top = 0; top < count; top += kQueriesInCache) {
    const int down = min(kQueriesInCache, count - top);
    for (i64 first = 0; first < n; first += run) {
      for (int i = 0; i < down; i += kDown) {
        const i64 end = min(prefetched + share, upcoming.bytes);
        for (; prefetched < end; prefetched += 64) {
          __builtin_prefetch(upcoming.data + prefetched, 0, 2);
        }
        const QueryCodes some = {codes + (top + i) * (length / 2), length / 2, pairs,
                                 batch.steps + top + i};
        estimate_rows(packed, first, min(first + run, n), &some, estimates + i * kEstimatesStride);
      }
    }
    Estimated found[kQueriesInCache];
    for (int i = 0; i < down; ++i) {
      found[i] = {estimates + i * kEstimatesStride, batch.steps[top + i] * error,
                  batch.margins[top + i]};
    }
    listed = k == 1 ? list_nearest(rows, found, down, places, listed, ends + top)
                    : list_k_nearest(rows, found, down, k, places, listed, ends + top);
  }
}

}  // namespace

const FewRowsKernels few_rows_kernels = {scratch_bytes, pack, find_candidates};

}  // namespace tc::TC_ISA
