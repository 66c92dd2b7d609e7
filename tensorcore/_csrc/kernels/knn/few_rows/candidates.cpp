#include "kernels/knn/centring.h"
#include "kernels/knn/few_rows/codes.h"
#include "kernels/knn/few_rows/listing.h"
#include "kernels/knn/few_rows/table.h"

namespace tc::TC_ISA {
namespace {

constexpr int kDown = kQueriesInCache / 2, kAcross = kRegisters / 8, kTileRows = kAcross * kLanes;
constexpr int kRunGroups = 2048;  // of codes, in a run of rows that stays in L1
// Between the estimates of two queries. The extra floats spread them over the cache's sets.
constexpr int kEstimatesStride = kMostPackedRows + 336;

template <class Codes>
TC_INLINE i64 groups_in(i64 width) {
  return (width + Codes::kGroup - 1) / Codes::kGroup;
}

i64 scratch_bytes(i64 width) {
  return kQueryBatch * padded(width, kBlock) * 6 + kQueriesInCache * kEstimatesStride * 4;
}

// How many more candidates a query may check in the time that bytes save it, as measured on AVX2.
TC_INLINE int checks_saved_by_bytes(i64 rows, i64 width) {
  return kHasByteDot ? 0 : int(rows * (width - 20) / (12 * (width + 64)));
}

TC_INLINE void interleave_row(const i32* codes, i64 groups, i64 row, i32* to) {
  to += row / kTileRows * kTileRows * groups + row % kTileRows;
  for (i64 group = 0; group < groups; ++group) to[group * kTileRows] = codes[group];
}

bool pack(const Frame* given, const u8* rows, i64 stride, int k, PackedRows* to, u8* scratch) {
  const Frame frame = *given;
  const i64 width = frame.width;
  float* z = reinterpret_cast<float*>(scratch);
  i32* codes = reinterpret_cast<i32*>(z + padded(width, kBlock));
  to->largest_gain = to->largest_loss = 0;
  const int saved = checks_saved_by_bytes(to->count, width);
  // Bytes seldom leave fewer candidates than this.
  const int expected = 4 + 2 * k;
  to->allowance = k + saved, to->credit = saved > expected ? saved * kQueryBatch : -1;
  for (i64 j = 0; j < to->count; ++j) {
    const double* row = reinterpret_cast<const double*>(rows + j * stride);
    const double g = frame.geometry == kAngle ? 1 / sqrt(row_dot(row, row, width)) : 1;
    const double square = move(frame, row, g, frame.unit, z);
    if (!(square <= 0x1p80)) return false;
    to->biases[j] = frame.geometry == kProjection ? 0 : square / 2;

    const float length = max<double>(sqrt(square), kShortest);
    ShortCodes::round(z, width, ShortCodes::kLength / length, codes);
    interleave_row(codes, groups_in<ShortCodes>(width), j, to->shorts.codes);
    to->shorts.gains[j] = length / ShortCodes::kLength;
    to->largest_gain = max(to->shorts.gains[j], to->largest_gain);
    if (to->credit < 0) continue;

    __builtin_memcpy(to->floats + j * padded(width, kBlock), z, padded(width, kBlock) * 4);
    const float scale = ByteCodes::scale(z, width, ByteCodes::kRowHalf, ByteCodes::kRowPeak);
    to->largest_loss = max(ByteCodes::round(z, width, scale, 0, codes), to->largest_loss);
    interleave_row(codes, groups_in<ByteCodes>(width), j, to->bytes.codes);
    to->bytes.gains[j] = 1 / scale, to->starts[j] = ByteCodes::start(codes, width);
  }
  // With no gain, the codes of the padding do not matter.
  for (i64 j = to->count; j < padded(to->count, kPanelRows); ++j) {
    to->biases[j] = kInf, to->shorts.gains[j] = to->bytes.gains[j] = 0;
  }
  return true;
}

// The queries, in the frame.
struct Batch {
  int count;
  i64 width;
  i64 stride;  // of `floats`, and twice that of `codes`
  float* floats;
  i32* codes;
  float norms[kQueryBatch];
  float margins[kQueryBatch];  // infinite for a query that has no error bound
  float steps[kQueryBatch];
  float errors[kQueryBatch];  // in steps times a row's gain
};

TC_INLINE void move_queries(const Frame& frame, const u8* queries, i64 stride, Batch& batch) {
  const int count = batch.count;
  float squares[kQueryBatch] = {};
  for (int i = 0; i < count; ++i) {
    const double* query = reinterpret_cast<const double*>(queries + i * stride);
    float* a = batch.floats + i * batch.stride;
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
    store(batch.norms + i, norm);
  }
}

TC_INLINE void round_queries(ShortCodes, const PackedRows&, Batch& batch) {
  const i64 width = batch.width, stride = batch.stride;
  const int count = batch.count;
  const float error = ShortCodes::error(width);
  float scales[kQueryBatch];
  for (int i = 0; i < count; ++i) {
    scales[i] = ShortCodes::kLength / batch.norms[i];
    batch.steps[i] = batch.norms[i] * (1 / ShortCodes::kLength), batch.errors[i] = error;
  }
  for (int i = 0; i < count; ++i) {
    ShortCodes::round(batch.floats + i * stride, width, scales[i], batch.codes + i * (stride / 2));
  }
}

TC_INLINE void round_queries(ByteCodes, const PackedRows& rows, Batch& batch) {
  const i64 width = batch.width, stride = batch.stride;
  const float half = ByteCodes::query_half(width);
  float scales[kQueryBatch];
  for (int i = 0; i < batch.count; ++i) {
    scales[i] = ByteCodes::scale(batch.floats + i * stride, width, half, ByteCodes::kQueryPeak);
  }
  for (int i = 0; i < batch.count; ++i) {
    const float loss = ByteCodes::round(batch.floats + i * stride, width, scales[i],
                                        ByteCodes::kQueryOffset, batch.codes + i * (stride / 2));
    batch.steps[i] = 1 / scales[i];
    batch.errors[i] = ByteCodes::error(batch.norms[i] * scales[i], loss, rows.largest_loss);
  }
}

// Calls `use(i, j, query, rows)` for one group of columns of a tile: query i, and vector j of rows.
template <class Use>
TC_INLINE void for_tile(const i32* panel, const i32* queries, i64 stride, Use use) {
  i32v rows[kAcross];
  TC_UNROLL
  for (int j = 0; j < kAcross; ++j) rows[j] = load<i32v>(panel + j * kLanes);
  TC_UNROLL
  for (int i = 0; i < kDown; ++i) {
    const i32v query = splat<i32v>(load<i32>(queries + i * stride));
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) use(i, j, query, rows[j]);
  }
}

// Estimates bias - a.z for kDown queries from `top` on, and the rows from `first` up to `end`.
// Inlined, it would be short of registers for its pointers.
template <class Codes>
__attribute__((noinline)) void estimate_rows(const PackedRows* packed, i64 first, i64 end,
                                             const Batch* batch, int top, float* estimates) {
  const RowCodes rows = Codes::of(*packed);
  const float* biases = packed->biases;
  const i32* starts = packed->starts;
  const i64 groups = groups_in<Codes>(batch->width), stride = batch->stride / 2;
  const i32* queries = batch->codes + top * stride;
  float factors[kDown];
  for (int i = 0; i < kDown; ++i) factors[i] = -batch->steps[top + i];
  for (const i32* panel = rows.codes + first * groups; first < end; first += kTileRows) {
    typename Codes::Sums sums[kDown][kAcross];
    for_tile(panel, queries, stride, [&](int i, int j, i32v query, i32v row) TC_LAMBDA {
      sums[i][j] = Codes::multiply(query, row, starts + first + j * kLanes);
    });
    const auto add = [&](int i, int j, i32v query, i32v row)
                         TC_LAMBDA { sums[i][j] = Codes::multiply_add(query, row, sums[i][j]); };
    for (i64 group = 1; group < groups; ++group) {
      for_tile(panel + group * kTileRows, queries + group, stride, add);
    }
    panel += groups * kTileRows;
    TC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      const i64 at = first + j * kLanes;
      const f32v gain = load<f32v>(rows.gains + at), bias = load<f32v>(biases + at);
      TC_UNROLL
      for (int i = 0; i < kDown; ++i) {
        const i32v sum = Codes::total(sums[i][j]);
        store(estimates + i * kEstimatesStride + at,
              fma(to_float(sum) * gain, splat<f32v>(factors[i]), bias));
      }
    }
  }
}

// Returns how many candidates are listed. It stops short once they are more than `most`.
template <class Codes>
TC_INLINE int list_candidates(const PackedRows& rows, Batch& batch, int k, i64 most,
                              Upcoming upcoming, float* estimates, u16* places, i32* ends) {
  round_queries(Codes{}, rows, batch);
  const int count = batch.count;
  const i64 n = padded(rows.count, kPanelRows);
  const i64 run = max<i64>(kRunGroups / groups_in<Codes>(batch.width) / kTileRows, 1) * kTileRows;
  const i64 runs = padded(count, kDown) / kDown * ((n + run - 1) / run);
  const i64 share = padded(upcoming.bytes / runs + 1, 64);
  i64 prefetched = 0;
  int listed = 0;
  for (int top = 0; top < count && listed <= most; top += kQueriesInCache) {
    const int down = min(kQueriesInCache, count - top);
    for (i64 first = 0; first < n; first += run) {
      for (int i = 0; i < down; i += kDown) {
        const i64 end = min(prefetched + share, upcoming.bytes);
        for (; prefetched < end; prefetched += 64) {
          __builtin_prefetch(upcoming.data + prefetched, 0, 2);
        }
        estimate_rows<Codes>(&rows, first, min(first + run, n), &batch, top + i,
                             estimates + i * kEstimatesStride);
      }
    }
    Estimated found[kQueriesInCache];
    for (int i = 0; i < down; ++i) {
      found[i] = {estimates + i * kEstimatesStride, Codes::of(rows).gains,
                  batch.steps[top + i] * batch.errors[top + i], batch.margins[top + i]};
    }
    listed = k == 1 && Codes::kAreTight
                 ? list_nearest(rows, found, down, places, listed, ends + top)
                 : list_k_nearest(rows, found, down, k, places, listed, ends + top);
  }
  return listed;
}

// Estimates the candidates again in float32, which is well within the bound of int16, and keeps
// those that still pass.
TC_INLINE void check_in_floats(const PackedRows& rows, const Batch& batch, int k, float* uppers,
                               u16* places, i32* ends) {
  const float error = ShortCodes::error(batch.width) / ShortCodes::kLength;
  for (int i = 0, start = 0, kept = 0; i < batch.count; ++i) {
    const float* a = batch.floats + i * batch.stride;
    const float own_error = error * batch.norms[i];
    const u16* listed = places + start;
    const int n = ends[i] - start;
    for (int j = 0; j < kClasses; j += kLanes) {
      store(uppers + n / kClasses * kClasses + j, splat<f32v>(kInf));
    }
    for (int j = 0; j < n; ++j) {
      const float* z = rows.floats + listed[j] * batch.stride;
      f32v sums[4] = {};
      for (i64 at = 0; at < batch.width; at += 4 * kLanes) {
        TC_UNROLL
        for (int v = 0; v < 4; ++v) {
          sums[v] = fma(load<f32v>(a + at + v * kLanes), load<f32v>(z + at + v * kLanes), sums[v]);
        }
      }
      const float product = add_lanes<float>((sums[0] + sums[1]) + (sums[2] + sums[3]));
      uppers[j] = rows.biases[listed[j]] - product + own_error * rows.shorts.gains[listed[j]];
    }
    const f32v kth =
        kth_bound(padded(n, kClasses), k, [&](i64 j) TC_LAMBDA { return load<f32v>(uppers + j); });
    const float limit = limit_for(kth, batch.margins[i])[0];
    for (int j = 0; j < n; ++j) {
      const u16 row = places[kept] = listed[j];
      kept += !(uppers[j] - 2 * own_error * rows.shorts.gains[row] > limit);
    }
    start = ends[i], ends[i] = kept;
  }
}

void find_candidates(const Frame* given, PackedRows* packed, const u8* queries, i64 stride,
                     int count, int k, Upcoming upcoming, u8* scratch, u16* places, i32* ends) {
  const Frame frame = *given;
  const PackedRows rows = *packed;
  Batch batch = {count, frame.width, padded(frame.width, kBlock),
                 reinterpret_cast<float*>(scratch)};
  batch.codes = reinterpret_cast<i32*>(batch.floats + kQueryBatch * batch.stride);
  float* estimates = reinterpret_cast<float*>(batch.codes + kQueryBatch * batch.stride / 2);
  move_queries(frame, queries, stride, batch);
  if (!kHasByteDot && rows.credit >= 0) {
    const i64 most = rows.credit + count * rows.allowance;
    const int listed =
        list_candidates<ByteCodes>(rows, batch, k, most, upcoming, estimates, places, ends);
    packed->credit = most - listed;
    if (listed <= most) return check_in_floats(rows, batch, k, estimates, places, ends);
  }
  list_candidates<ShortCodes>(rows, batch, k, kQueryBatch * kMostPackedRows, upcoming, estimates,
                              places, ends);
}

}  // namespace

const FewRowsKernels few_rows_kernels = {scratch_bytes, pack, find_candidates};

}  // namespace tc::TC_ISA
