#include "kernels/knn/centring.h"
#include "kernels/knn/few_rows/table.h"
#include "kernels/knn/kth_bound.h"
#include "kernels/knn/list_within.h"

namespace tc::TC_ISA {
namespace {

constexpr float kCodeLength = 32000;
constexpr int kDown = 6, kAcross = kRegisters / 8, kTileRows = kAcross * kLanes;
constexpr int kQueriesInCache = 2 * kDown;

TC_INLINE i64 padded(i64 n, i64 multiple) { return (n + multiple - 1) / multiple * multiple; }

// A bound on |a.z / (step gain) - the codes' dot product|. Each code moves by at most a half, and
// the last term covers the roundings in float32.
TC_INLINE i32 code_error(i64 width) {
  return i32(sqrt(double(width)) * kCodeLength) + i32(width) + 4096;
}

// An extra vector spreads the queries' rows over the cache's sets.
TC_INLINE i64 bounds_stride(i64 rows) { return padded(rows, kPanelRows) + kLanes; }

i64 scratch_bytes(i64 width, i64 rows) {
  return kQueryBatch * padded(width, kBlock) * 6 + kQueriesInCache * bounds_stride(rows) * 4;
}

TC_INLINE void round_to_shorts(const float* values, i64 width, float inverse, i32* pairs) {
  for (i64 i = 0; i < width; i += 2 * kLanes) {
    const i32v first = as_int(load<f32v>(values + i) * inverse + kRounder);
    const i32v second = as_int(load<f32v>(values + i + kLanes) * inverse + kRounder);
    store(pairs + i / 2, narrow(first & 0xffff, second & 0xffff));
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
  for (int i = 0; i < kQueryBatch; i += kLanes) {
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

// Upper bounds on bias - a.z, for kDown queries and the kTileRows rows from `first` on.
TC_INLINE void bound_tile(const PackedRows& rows, i64 first, const i32* queries, i64 query_stride,
                          i64 pairs, i32 error, const float* steps, float* uppers, i64 stride) {
  const i32* panel = rows.codes + first * pairs;
  i32v sums[kDown][kAcross];
  TC_UNROLL
  for (int i = 0; i < kDown; ++i) {
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) sums[i][j] = splat<i32v>(-error);
  }
  i64 pair = 0;
  do {
    i32v columns[kAcross];
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      columns[j] = load<i32v>(panel + pair * kTileRows + j * kLanes);
    }
    TC_UNROLL
    for (int i = 0; i < kDown; ++i) {
      const i32v query = splat<i32v>(load<i32>(queries + i * query_stride + pair));
      TC_UNROLL
      for (int j = 0; j < kAcross; ++j) {
        // With the new sum pinned instead, GCC moves each one to another register.
        sums[i][j] = dot_int16x2(i16v(query), i16v(columns[j]), pinned(sums[i][j]));
      }
    }
  } while (++pair < pairs);
  TC_UNROLL
  for (int j = 0; j < kAcross; ++j) {
    const i64 at = first + j * kLanes;
    const f32v gain = -load<f32v>(rows.gains + at), bias = load<f32v>(rows.biases + at);
    TC_UNROLL
    for (int i = 0; i < kDown; ++i) {
      store(uppers + i * stride + at,
            fma(to_float(sums[i][j]) * gain, splat<f32v>(steps[i]), bias));
    }
  }
}

// The one row whose bound is within the limit, or else -1. A sum has no branch to mispredict.
TC_INLINE int only_within(const float* uppers, i64 n, f32v limit) {
  constexpr i32 kOne = 1 << 16;
  i32v sum = {}, marks = lane_numbers<i32v>() + kOne;
  for (i64 i = 0; i < n; i += 4 * kLanes, marks += 4 * kLanes) {
    i32v found[4];
    TC_UNROLL
    for (int j = 0; j < 4; ++j) {
      found[j] = load<f32v>(uppers + i + j * kLanes) <= limit ? marks + j * kLanes : i32v{};
    }
    sum += (found[0] + found[1]) + (found[2] + found[3]);
  }
  const i32 total = add_lanes<i32>(sum);
  return total < 2 * kOne ? total - kOne : -1;
}

// Lists the rows whose lower bounds are within the limit. Returns how many there are.
TC_INLINE int list_rows(const PackedRows& rows, const float* uppers, float spread, f32v limit,
                        u16* places) {
  const auto lower_bounds = [&](i64 i) TC_LAMBDA {
    return fma(load<f32v>(rows.gains + i), splat<f32v>(-spread), load<f32v>(uppers + i));
  };
  int count = 0;
  for (i64 start = 0; start < rows.count;) {
    count += list_within<kMostPackedRows>(start, rows.count, limit, lower_bounds, places + count);
  }
  return count;
}

void find_candidates(const Frame* given, const PackedRows* packed, const u8* queries, i64 stride,
                     int count, int k, u8* scratch, u16* places, i32* ends) {
  const Frame frame = *given;
  const PackedRows rows = *packed;
  const i64 length = padded(frame.width, kBlock), pairs = (frame.width + 1) / 2;
  const i64 n = padded(rows.count, kPanelRows), apart = bounds_stride(rows.count);
  float* floats = reinterpret_cast<float*>(scratch);
  i32* codes = reinterpret_cast<i32*>(floats + kQueryBatch * length);
  float* uppers = reinterpret_cast<float*>(codes + kQueryBatch * length / 2);
  const i32 error = code_error(frame.width);
  Batch batch;
  encode_queries(frame, queries, stride, count, floats, codes, batch);
  __builtin_memset(codes + count * length / 2, 0, (padded(count, kDown) - count) * length * 2);

  int listed = 0;
  for (int top = 0; top < count; top += kQueriesInCache) {
    const int down = min(kQueriesInCache, count - top);
    for (i64 first = 0; first < n; first += kTileRows) {
      for (int i = 0; i < down; i += kDown) {
        bound_tile(rows, first, codes + (top + i) * length / 2, length / 2, pairs, error,
                   batch.steps + top + i, uppers + i * apart, apart);
      }
    }
    f32v limits[kQueriesInCache];
    for (int i = 0; i < down; ++i) {
      // A bias is at most 2 (bias - a.z + |a|^2), so the last term and the margin cover its
      // rounding.
      const f32v kth =
          kth_bound(n, k, [&](i64 j) TC_LAMBDA { return load<f32v>(uppers + i * apart + j); });
      limits[i] = kth + batch.margins[top + i] + fabs(kth) * 0x1p-17f;
    }
    // As a rule one row passes, even if every row is allowed the largest error.
    int only[kQueriesInCache];
    for (int i = 0; i < down; ++i) {
      const float widest = batch.steps[top + i] * (2 * float(error)) * rows.largest_gain;
      only[i] = k == 1 ? only_within(uppers + i * apart, n, limits[i] + widest) : -1;
    }
    for (int i = 0; i < down; ++i) {
      const float spread = batch.steps[top + i] * (2 * float(error));
      places[listed] = u16(only[i]);
      listed += only[i] >= 0
                    ? 1
                    : list_rows(rows, uppers + i * apart, spread, limits[i], places + listed);
      ends[top + i] = listed;
    }
  }
}

}  // namespace

const FewRowsKernels few_rows_kernels = {scratch_bytes, pack, find_candidates};

}  // namespace tc::TC_ISA
