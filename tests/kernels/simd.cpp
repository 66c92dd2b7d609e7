// Every function of the vector layer, lane by lane.
#include "checks.h"
#include "simd/products.h"

namespace tc::TC_ISA {
namespace {

using namespace checks;

// `wanted` is an expression in the lane's number, i.
#define CHECK_LANES(vector, wanted)                             \
  do {                                                          \
    const auto got = vector;                                    \
    for (int i = 0; i < int(sizeof got / sizeof got[0]); ++i) { \
      expect_same(#vector, i, got[i], wanted);                  \
    }                                                           \
  } while (false)

template <class V>
V any_vector() {
  V x;
  for (int i = 0; i < kLanesOf<V>; ++i) x[i] = awkward<Scalar<V>>();
  return x;
}

template <class T>
std::vector<T> any_values() {
  return values_of<T>(2 * kVectorBytes, [](long) { return awkward<T>(); });
}

template <class T>
void check_widening() {
  const std::vector<T> values = any_values<T>();
  const T* from = values.data() + 1;
  CHECK_LANES(widen(from), from[i]);
  if constexpr (std::is_same_v<T, i32>) CHECK_LANES(widen_to_doubles(from), from[i]);
  if constexpr (std::is_same_v<T, u8>) {
    CHECK_LANES(widen_bytes(from), from[i]);
    CHECK_LANES(widen_signed_bytes(from), i8(from[i]));
  }
}

template <class V>
void check_narrowing(V a, V b) {
  CHECK_LANES(narrow(a, b), i < kLanesOf<V> ? a[i] : b[i - kLanesOf<V>]);
}

template <class V>
void check_floats() {
  const V a = any_vector<V>(), b = any_vector<V>(), c = any_vector<V>();
  CHECK_LANES(rint(a), std::nearbyint(a[i]));
  CHECK_LANES(floor(a), std::floor(a[i]));
  CHECK_LANES(ceil(a), std::ceil(a[i]));
  CHECK_LANES(trunc(a), std::trunc(a[i]));
  CHECK_LANES(sqrt(a), std::sqrt(a[i]));
  CHECK_LANES(min(a, b), a[i] < b[i] ? a[i] : b[i]);
  CHECK_LANES(max(a, b), a[i] > b[i] ? a[i] : b[i]);
  CHECK_LANES(fma(a, b, c), kHasFma ? std::fma(a[i], b[i], c[i]) : a[i] * b[i] + c[i]);
  if constexpr (std::is_same_v<V, f32v>) {
    CHECK_LANES(fma_exact(a, b, -(a * b)), std::fma(a[i], b[i], -(a[i] * b[i])));
  }
  const V whole = lane_numbers<V>() * lane_numbers<V>();
  constexpr int kLast = kLanesOf<V> - 1;
  expect_same("add_lanes", 0, add_lanes<Scalar<V>>(whole),
              kLast * (kLast + 1) * (2 * kLast + 1) / 6);
}

#if TC_HAS_HALF
void check_halves() {
  const Format half = float_format(5, 10, kIeee);
  const std::vector<u16> codes = any_values<u16>();
  f32v first, second, x;
  widen_halves(load<u16v>(codes.data()), first, second);
  CHECK_LANES(first, value_of(half, codes[i]));
  CHECK_LANES(second, value_of(half, codes[kLanes + i]));
  CHECK_LANES(widen_halves(codes.data() + 1), value_of(half, codes[1 + i]));
  for (int i = 0; i < kLanes; ++i) x[i] = std::ldexp(random_below(8192) - 4096, -random_below(40));
  u16 narrowed[kLanes];
  narrow_to_halves(narrowed, x);
  CHECK_LANES(widen_halves(narrowed), nearest(half, x[i]));
}
#endif

template <class V>
void check_interleaving() {
  constexpr int kCount = 16 / sizeof(Scalar<V>);
  const V given[2] = {any_vector<V>(), any_vector<V>()};
  V a = given[0], b = given[1];
  interleave(a, b);
  CHECK_LANES(a, given[i % 2][i / kCount * kCount + i % kCount / 2]);
  CHECK_LANES(b, given[i % 2][i / kCount * kCount + i % kCount / 2 + kCount / 2]);
}

void check_moves() {
  const std::vector<u8> bytes = any_values<u8>();
  const u8v index = any_vector<u8v>();
  const u32v words = any_vector<u32v>();
  CHECK_LANES(lookup(load_table(bytes.data()), index), index[i] < 128 ? bytes[index[i] % 16] : 0);
  CHECK_LANES(load_segments(bytes.data(), 19), bytes[i / 16 * 19 + i % 16]);
  const int count = random_below(kLanes + 1);
  CHECK_LANES(load_first(bytes.data(), count), i < 4 * count ? bytes[i] : 0);
  CHECK_LANES(u32v(deinterleave_words(u8v(words))), words[i % 4 * (kLanes / 4) + i / 4]);
  const std::vector<float> floats = any_values<float>();
  CHECK_LANES(pick(floats.data(), i32v(words % (kLanes / 2))), floats[words[i] % (kLanes / 2)]);
  expect_same("any", count, any(lane_numbers<i32v>() == count), count < kLanes);
  u8v streamed;
  store_streaming(&streamed, index);
  finish_streaming();
  CHECK_LANES(streamed, index[i]);
}

void check_multiplying() {
  const i16v a = any_vector<i16v>(), b = any_vector<i16v>();
  const u8v left = any_vector<u8v>();
  const i8v right = any_vector<i8v>();
  const i32v sum = any_vector<i32v>();
  const auto pair = [](auto x, auto y, int i) {
    return i64(x[2 * i]) * y[2 * i] + i64(x[2 * i + 1]) * y[2 * i + 1];
  };
  const auto quad = [&](auto x, int i) {
    return pair(x, right, 2 * i) + pair(x, right, 2 * i + 1);
  };
  CHECK_LANES(multiply_pairs(a, b), pair(a, b, i));
  CHECK_LANES(dot_int16x2(a, b, sum), sum[i] + pair(a, b, i));
  CHECK_LANES(multiply_byte_pairs(left >> 1, right), pair(left >> 1, right, i));
  CHECK_LANES(dot_int8x4(left, right, sum),
              sum[i] + (kLeastLhsByte ? quad(i8v(left), i) : quad(left, i)));
  const u32 factor = awkward<u32>();
  u32v high, low;
  multiply_wide(u32v(sum), factor, high, low);
  CHECK_LANES(high, u64(u32(sum[i])) * factor >> 32);
  CHECK_LANES(low, u32(sum[i]) * factor);
}

void check_once() {
  check_widening<u8>(), check_widening<i8>(), check_widening<u16>(), check_widening<i16>();
  check_widening<u32>(), check_widening<i32>(), check_widening<float>();
  check_narrowing(any_vector<u16v>() & 0xff, any_vector<u16v>() & 0xff);
  check_narrowing(any_vector<i32v>() & 0xffff, any_vector<i32v>() & 0xffff);
  check_narrowing(any_vector<i64v>(), any_vector<i64v>());
  check_narrowing(any_vector<f64v>(), any_vector<f64v>());
  i32v four[4];
  for (i32v& x : four) x = any_vector<i32v>() & 0xff;
  CHECK_LANES(narrow(four[0], four[1], four[2], four[3]), four[i / kLanes][i % kLanes]);
  check_floats<f32v>(), check_floats<f64v>();
#if TC_HAS_HALF
  check_halves();
#endif
  check_interleaving<u8v>(), check_interleaving<u32v>(), check_interleaving<u64v>();
  check_moves();
  check_multiplying();
}

}  // namespace
}  // namespace tc::TC_ISA

void checks::check_simd() {
  for (int round = 0; round < 1000; ++round) tc::TC_ISA::check_once();
}
