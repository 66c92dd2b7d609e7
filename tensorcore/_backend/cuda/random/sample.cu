// Samples of a DISTRIBUTION that needs one draw for each, bar the rarest cases.
// `limits` holds the range that integer bounds must keep to, and 1 if the upper one is left out.
#include "random/draws.h"

namespace tc::cuda {

enum Distribution { kUniform, kNormal, kExponential, kBernoulli, kSmallIntegers, kIntegers };

TC_INLINE u64 uniform(Word word, double low, double high, i32* refused) {
  const double first = round_bound(low, TARGET, kUp);
  passes(uniform_accepts(low, first, high, uniform_reach(TARGET)), refused);
  const Codec down{TARGET, kDown, kSaturate};
  if constexpr (sizeof(Word) == 8) {
    return encode(wide_uniform<double>(word, first, high), down, 0);
  } else {
    const double x = narrow_uniform(double(word), first, high);
    return encode(step_down(float(x), -i32(float(x) > x)), down, 0);
  }
}

TC_INLINE u64 bernoulli(u32 word, double p, const RandomBits& random_bits, i64 index,
                        i32* refused) {
  passes(bernoulli_accepts(p), refused);
  const double lead = bernoulli_lead(p, double(word));
  const bool one = lead >= 1 || (lead > 0 && wins_tie(lead, random_bits, index));
  return one ? nearest_code(1) : nearest_code(0);
}

TC_INLINE u64 small_integer(u32 word, u32 low, u32 last, const RandomBits& random_bits, i64 index) {
  const u32 count = last - low + 1;
  u32 offset, remainder;
  multiply_wide(word, count, offset, remainder);
  if (remainder < count && remainder < -count % count)
    offset = redrawn_below(count, random_bits, index);
  return encode(i32(low + offset), {TARGET, kNearestEven, kNative}, 0);
}

template <class T>
TC_INLINE u64 integer(u64 word, u64 low, u64 high, const Parameters& limits,
                      const RandomBits& random_bits, i64 index, i32* refused) {
  const u64 excluded = limits.words[2];
  passes(integers_accept<T>(low, high, excluded, limits.words[0], limits.words[1]), refused);
  const u64 value = low + uniform_below(high - excluded - low + 1, word, random_bits, index);
  return encode(T(value), {TARGET, kNearestEven, kNative}, 0);
}

TC_KERNEL(256, 1)
sample(Output out, Input a, Input b, i64 size, RandomBits random_bits, Parameters limits,
       i32* refused) {
  const bool scales_a_variate = DISTRIBUTION == kNormal || DISTRIBUTION == kExponential;
#pragma unroll 1
  for (i64 start = i64(blockIdx.x) * kTile; start < size; start += i64(gridDim.x) * kTile) {
    const Draws draws(random_bits, start);
    Word words[kWords] = {};
    Real variates[kWords] = {};
    if (DISTRIBUTION == kNormal) draws.normals(variates);
    if (DISTRIBUTION == kExponential) draws.exponentials(variates);
    if (!scales_a_variate) draws.words(words);

    u64 codes[kWords];
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      const i64 index = start + place_of(w), within = min(index, size - 1);
      const u64 first = parameter(a, A, within), second = parameter(b, B, within);
      const double x = value_of<double>(first), y = value_of<double>(second);
      if (scales_a_variate) {
        passes(scaled_accepts(x, y), refused);
        codes[w] = nearest_code(x + y * variates[w]);
      } else if (DISTRIBUTION == kUniform) {
        codes[w] = uniform(words[w], x, y, refused);
      } else if (DISTRIBUTION == kBernoulli) {
        codes[w] = bernoulli(u32(words[w]), x, random_bits, index, refused);
      } else if (DISTRIBUTION == kSmallIntegers) {
        codes[w] = small_integer(u32(words[w]), u32(first), u32(second), random_bits, index);
      } else if (A.seen_as.format.is_signed) {
        codes[w] = integer<i64>(words[w], first, second, limits, random_bits, index, refused);
      } else {
        codes[w] = integer<u64>(words[w], first, second, limits, random_bits, index, refused);
      }
    }
    store_samples(out, start, size, codes);
  }
}

}  // namespace tc::cuda
