#include "kernels/knn/centring.h"
#include "kernels/knn/kth_bound.h"
#include "kernels/knn/list_within.h"
#include "kernels/knn/prefilter/table.h"
#include "kernels/zip.h"
// These need the SIMD functions, so they come last.
#include "shared/norm_scores.h"
#include "shared/wide_math.h"

namespace tc::TC_ISA {
namespace {

// A bound on the relative error of the few float32 roundings outside the matmul.
constexpr float kRounding = 0x1p-20f;
// The norm of a query's int16 codes. Their dot product with 2^16 int8 codes fits int32.
constexpr double kQueryCodeLength = 32000;

// The error of a float32 dot product x.y, relative to |x| |y|.
TC_INLINE double product_error(i64 width) {
  return (min<i64>(width, kSplitColumns) + width / kSplitColumns + 1) * 0x1.01p-24 + kRounding;
}

// Quantizes z to int8. Returns |z - step codes|.
TC_INLINE float round_to_codes(const float* z, i64 width, i8* codes, float& step) {
  f32v peaks[4] = {}, lost[4] = {};
  for (i64 i = 0; i < width; i += 4 * kLanes) {
    for (int j = 0; j < 4; ++j) peaks[j] = max(fabs(load<f32v>(z + i + j * kLanes)), peaks[j]);
  }
  const f32v lanes = max(max(peaks[0], peaks[1]), max(peaks[2], peaks[3]));
  float peak = kShortest;
  for (int lane = 0; lane < kLanes; ++lane) peak = max(lanes[lane], peak);
  step = peak / 127;
  const f32v inverse = splat<f32v>(127 / peak), back = splat<f32v>(-step);
  for (i64 i = 0; i < width; i += 4 * kLanes) {
    i32v bytes[4];
    for (int j = 0; j < 4; ++j) {
      const f32v value = load<f32v>(z + i + j * kLanes);
      const f32v rounded = fma(value, inverse, splat<f32v>(kRounder));
      const f32v rest = fma(rounded - kRounder, back, value);
      bytes[j] = as_int(rounded) & 0xff, lost[j] = fma(rest, rest, lost[j]);
    }
    store(codes + i, narrow(bytes[0], bytes[1], bytes[2], bytes[3]));
  }
  return sqrt(add_lanes<float>((lost[0] + lost[1]) + (lost[2] + lost[3])));
}

void encode_row(const Frame* given, double* row, float* z, i8* codes, float* terms) {
  const Frame frame = *given;
  const bool is_angle = frame.geometry == kAngle;
  const auto [mean, was_scaled] = frame.less_mean ? subtract_mean(row, frame.width) : RowTotal{};
  double square = row_dot(row, row, frame.width);
  const bool is_scaled_now = is_angle && moderate_row(row, frame.width, square);
  if (is_scaled_now) square = row_dot(row, row, frame.width);
  const double root_width = sqrt(double(frame.width));
  const double g = is_angle ? 1 / sqrt(square) : 1;
  const double z_square = move(frame, row, g, frame.unit, z), length = sqrt(z_square);
  if (!(length <= 0x1p40)) {
    const bool is_always_nan = square != square || (is_angle && square == 0);
    for (int term = 0; term < kRowTerms; ++term) terms[term] = 0;
    terms[kBias] = is_always_nan ? kInf : kNaN;
    __builtin_memset(z, 0, frame.width * sizeof(float));
    if (codes) __builtin_memset(codes, 0, frame.width);
    return;
  }
  const double error = product_error(frame.width), gain = g * frame.unit;
  const double stored = sqrt(square + mean * mean * frame.width);
  const bool fits = !was_scaled && !is_scaled_now && stored <= 0x1p105 && within(gain, 0x1p110);
  terms[kBias] = frame.geometry == kProjection ? 0 : z_square / 2;
  terms[kCentredError] = error * length;
  terms[kStoredGain] = gain;
  terms[kStoredError] = fits ? gain * (error * stored + root_width * 0x1p-130) : kNaN;
  if (!codes) return;
  const double lost = round_to_codes(z, frame.width, codes, terms[kCodeGain]) * (1 + 0x1p-7);
  terms[kCodeError] = lost + (root_width / 2 / kQueryCodeLength + 2 * kRounding) * (length + lost);
}

void encode_query(const Frame* given, const double* query, float* a, void* codes, int bits,
                  QueryTerms* terms) {
  const Frame frame = *given;
  const double square = row_dot(query, query, frame.width), unit = frame.unit;
  const double centre_square = row_dot(frame.centre, frame.centre, frame.width);
  const double g = frame.geometry == kLength ? 1 : 1 / sqrt(square);
  double a_square, mean_error = 0;
  if (frame.geometry == kProjection) {
    a_square = move<false>(frame, query, g, 1, a);
    terms->weight = sqrt(square) / unit;
    terms->base = -row_dot(query, frame.centre, frame.width), terms->stored_base = 0;
  } else {
    a_square = move(frame, query, g, unit, a);
    terms->weight = (frame.geometry == kLength ? 2 : 1) / (unit * unit);
    terms->base = terms->weight * a_square / 2;
    const auto moved = [&](i64 i) TC_LAMBDA {
      return load<f64v>(query + i) * g - load<f64v>(frame.centre + i);
    };
    const double along_centre = sum_over(
        frame.width, [&](i64 i) TC_LAMBDA { return moved(i) * load<f64v>(frame.centre + i); });
    terms->stored_base = terms->base + terms->weight * unit * unit * along_centre;
    // A stored row still has its mean, which adds mean * sum(a) to a.x. Ideally sum(a) is 0.
    if (frame.less_mean) mean_error = fabs(sum_over(frame.width, moved)) * unit;
  }
  const double length = max<double>(sqrt(a_square), kShortest);
  const double wide_error = (frame.width + 8) * 0x1p-50;
  terms->is_length = frame.geometry == kLength;
  terms->norm = length * (1 + kRounding) + mean_error / kRounding;
  terms->margin = terms->weight * (wide_error * length * (length + sqrt(centre_square) * unit) +
                                   frame.width * 0x1p-38 * (1 + length)) +
                  (frame.geometry == kAngle ? wide_error : 0);
  if (!(a_square <= 0x1p40) || (frame.geometry != kLength && !within(square, 0x1p600))) {
    terms->base = terms->stored_base = kWideNaN;
    __builtin_memset(a, 0, frame.width * sizeof(float));
  }
  if (bits == 8) {
    const double lost = round_to_codes(a, frame.width, static_cast<i8*>(codes), terms->code_step);
    // The second term covers underflow in the squared rounding errors of a tiny query.
    terms->code_loss = lost * (1 + 0x1p-7) + sqrt(double(frame.width)) * 0x1p-70;
    return;
  }
  terms->code_step = length / kQueryCodeLength, terms->code_loss = 0;
  const float inverse = kQueryCodeLength / length;
  for (i64 i = 0; i < frame.width || i % kBlock; i += 2 * kLanes) {
    const i32v first = as_int(load<f32v>(a + i) * inverse + kRounder);
    const i32v second = as_int(load<f32v>(a + i + kLanes) * inverse + kRounder);
    store(static_cast<i16*>(codes) + i, narrow(first & 0xffff, second & 0xffff));
  }
}

void measure_codes(const i8* codes, i64 width, i64 n, const float* gains, float* lengths) {
  constexpr int kStep = kLanesOf<i16v>;
  const i64 whole = width / kStep * kStep;
  const i16v kept = lane_numbers<i16v>() < i16(width - whole);
  for (i64 row = 0; row < n; ++row) {
    const u8* from = reinterpret_cast<const u8*>(codes + row * width);
    const i16v last = widen_signed_bytes(from + whole) & kept;
    i32v squares = multiply_pairs(last, last);
    for (i64 i = 0; i < whole; i += kStep) {
      const i16v values = widen_signed_bytes(from + i);
      squares += multiply_pairs(values, values);
    }
    lengths[row] = sqrt(float(add_lanes<i32>(squares))) * gains[row];
  }
}

// With kCount = kLanes, lane i gets the total of row i's lanes. `sums(i, j, pair)` gives those of
// rows i and j.
template <int kCount, int kStep = 1, class Sums>
TC_INLINE i32v add_lanes_of_each(int first, Sums sums) {
  if constexpr (kCount == 2) {
    i32v pair[2];
    sums(first, first + kStep, pair);
    return zip<0>(pair[0], pair[1]) + zip<1>(pair[0], pair[1]);
  } else {
    const i32v even = add_lanes_of_each<kCount / 2, 2 * kStep>(first, sums);
    const i32v odd = add_lanes_of_each<kCount / 2, 2 * kStep>(first + kStep, sums);
    return zip<0>(even, odd) + zip<1>(even, odd);
  }
}

// Rows are short, so the GEMV would spend most of its time adding up each row's lanes by itself.
// The query's padding is zero, which cancels what is read past a row's end.
void multiply_codes(const i16* query, const i8* codes, i64 width, i64 n, i32* products) {
  constexpr int kStep = kLanesOf<i16v>;
  const i64 ahead = max<i64>(kLanes * width, 4096);
  for (i64 top = 0; top < n; top += kLanes) {
    const auto two_rows = [&](int first, int second, i32v(&sums)[2]) TC_LAMBDA {
      const u8* rows[2] = {reinterpret_cast<const u8*>(codes) + min(top + first, n - 1) * width,
                           reinterpret_cast<const u8*>(codes) + min(top + second, n - 1) * width};
      sums[0] = sums[1] = i32v{};
      for (i64 i = 0; i < width; i += kBlock) {
        for (int j = 0; j < 2; ++j) {
          __builtin_prefetch(rows[j] + i + ahead);
          for (int at = 0; at < kBlock; at += kStep) {
            const i16v row = widen_signed_bytes(rows[j] + i + at);
            sums[j] = dot_int16x2(load<i16v>(query + i + at), row, sums[j]);
          }
        }
      }
    };
    store(products + top, add_lanes_of_each<kLanes>(0, two_rows));
  }
}

// A scalar `fma` is a library call in a set that lacks the instruction.
TC_INLINE float multiply_add(float a, float b, float c) { return a * b + c; }
TC_INLINE f32v multiply_add(f32v a, f32v b, f32v c) { return fma(a, b, c); }

// Bounds on bias - a.z, for row i or for the vector of rows from i on.
template <bool kAreIntegers, bool kHasGains, bool kHasLengths = false>
struct Bounds {
  Estimates rows;
  QueryTerms query;

  // `side` is -1 for the lower bound, and 1 for the upper. An infinite bias, which marks a row to
  // skip, stays infinite.
  template <class F>
  TC_INLINE void operator()(i64 i, float side, F& bound) const {
    const float* at = static_cast<const float*>(rows.products) + i;
    const F product = kAreIntegers ? to_float(load<Int<F>>(at)) * query.code_step : load<F>(at);
    bound = load<F>(rows.biases + i) * (1 + side * kRounding);
    bound = kHasGains ? multiply_add(-product, load<F>(rows.gains + i), bound) : bound - product;
    bound = multiply_add(splat<F>(side * query.norm), load<F>(rows.errors + i), bound);
    if (kHasLengths) {
      bound = multiply_add(splat<F>(side * query.code_loss), load<F>(rows.lengths + i), bound);
    }
  }
};

template <class Use>
TC_INLINE auto with_bounds(const Estimates& rows, const QueryTerms& query, Use use) {
  if (rows.lengths) return use(Bounds<true, true, true>{rows, query});
  if (rows.are_integers) return use(Bounds<true, true>{rows, query});
  if (rows.gains) return use(Bounds<false, true>{rows, query});
  return use(Bounds<false, false>{rows, query});
}

int prune(const Estimates* rows, const QueryTerms* given, double base, double limit, i64* start,
          Hit* hits) {
  const QueryTerms query = *given;
  if (query.is_length) limit = norm_scores::greatest_sum(limit);
  const double scaled = (limit + query.margin - base) / query.weight;
  const f32v threshold = splat<f32v>(float(scaled + fabs(scaled) * kRounding));
  return with_bounds(*rows, query, [&](auto bound) TC_LAMBDA {
    const auto lower_bounds = [&](i64 i) TC_LAMBDA {
      f32v lower;
      bound(i, -1, lower);
      return lower;
    };
    i64 places[kMostHits];
    const int count = list_within<kMostHits>(*start, rows->n, threshold, lower_bounds, places);
    for (int j = 0; j < count; ++j) {
      float least, most;
      bound(places[j], -1, least), bound(places[j], 1, most);
      const double lower = base + query.weight * least - query.margin;
      const double upper = base + query.weight * most + query.margin;
      hits[j] = query.is_length ? Hit{places[j], norm_scores::of_lower_bound(lower),
                                      norm_scores::of_upper_bound(upper)}
                                : Hit{places[j], lower, upper};
    }
    return count;
  });
}

double first_limit(const Estimates* rows, const QueryTerms* query, double base, int k) {
  const double kth = with_bounds(*rows, *query, [&](auto bound) TC_LAMBDA {
    return kth_bound(rows->n / kClasses * kClasses, k, [&](i64 i) TC_LAMBDA {
      f32v upper;
      bound(i, 1, upper);
      return upper;
    })[0];
  });
  const double upper = base + query->weight * (kth + fabs(kth) * kRounding) + query->margin;
  return query->is_length ? norm_scores::of_upper_bound(upper) : upper;
}

bool finish(const Frame* frame, const Estimates* given, const QueryTerms* query, bool take_root,
            float* to) {
  const Estimates rows = *given;
  const float own = query->base / query->weight, back = 1 / frame->unit;
  const float margin = query->margin / query->weight, times = frame->geometry == kLength ? 2 : 1;
  const f32v norm = splat<f32v>(query->norm);
  const f32v most = splat<f32v>(frame->geometry == kLength ? kInf : 2);
  i32v inexact = {};
  for (i64 i = 0; i < rows.n; i += kLanes) {
    const f32v lengths = load<f32v>(rows.biases + i) + own;
    const f32v half_square = lengths - load<f32v>(static_cast<const float*>(rows.products) + i);
    const f32v error_bound = fma(norm, load<f32v>(rows.errors + i), lengths * kRounding + margin);
    const f32v distance =
        take_root ? sqrt(half_square * times) * back : half_square * times * back * back;
    const i32v trusted = (half_square * 9e-4f > error_bound) & (distance < kInf);
    const f32v result = trusted ? min(distance, most) : splat<f32v>(-1);
    if (i + kLanes <= rows.n) {
      store(to + i, result), inexact |= ~trusted;
    } else {
      for (int lane = 0; i + lane < rows.n; ++lane) {
        to[i + lane] = result[lane], inexact[0] |= ~trusted[lane];
      }
    }
  }
  return any(inexact);
}

}  // namespace

const PrefilterKernels prefilter_kernels = {encode_row, encode_query, measure_codes, multiply_codes,
                                            prune,      first_limit,  finish};

}  // namespace tc::TC_ISA
