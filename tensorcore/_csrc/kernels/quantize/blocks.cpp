#include "kernels/quantize/table.h"
#include "kernels/transform.h"
#include "shared/block_scale.h"
#include "shared/float_codec.h"
#include "shared/integer_codec.h"

namespace tc::TC_ISA {
namespace {

template <class F>
TC_INLINE Scalar<F>* entries(PerBlock& values) {
  return reinterpret_cast<Scalar<F>*>(values.bytes);
}

template <class F>
TC_INLINE const Scalar<F>* entries(const PerBlock& values) {
  return reinterpret_cast<const Scalar<F>*>(values.bytes);
}

// Calls `visit(block, its first value, its length)`.
template <class Visit>
TC_INLINE void for_each_block(const GroupShape& shape, Visit visit) {
  const i64 length = shape.length, last_length = shape.last_length, per_row = shape.per_row;
  for (i64 block = 0, blocks = shape.blocks, start = 0, left = shape.left_in_row; block < blocks;
       ++block) {
    const i64 n = --left ? length : last_length;
    if (left == 0) left = per_row;
    visit(block, start, n);
    start += n;
  }
}

// The same, with the loops over the usual lengths unrolled.
template <class F, class Visit>
TC_INLINE void for_each_block_unrolled(const GroupShape& shape, Visit visit) {
  const i64 blocks = shape.blocks;
  const bool uniform =
      sizeof(Scalar<F>) == 4 && (shape.last_length == shape.length || blocks < shape.left_in_row);
  if (uniform && shape.length == 16) {
    for (i64 block = 0; block < blocks; ++block) visit(block, block * 16, 16);
  } else if (uniform && shape.length == 32) {
    for (i64 block = 0; block < blocks; ++block) visit(block, block * 32, 32);
  } else {
    for_each_block(shape, visit);
  }
}

// Horizontal maxima: lane i of the result is the largest lane of vectors[i].
template <int kCount>
TC_INLINE i32v fold(const i32v* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const i32v a = fold<kCount / 2>(vectors), b = fold<kCount / 2>(vectors + kCount / 2);
    return narrow(i64v(max(a, i32v(u64v(a) >> 32))), i64v(max(b, i32v(u64v(b) >> 32))));
  }
}

template <int kCount>
TC_INLINE i64v fold(const i64v* vectors) {
  i64v found;
  for (int vector = 0; vector < kCount; ++vector) {
    i64 largest = vectors[vector][0];
    for (int lane = 1; lane < kCount; ++lane) largest = max(largest, i64(vectors[vector][lane]));
    found[vector] = largest;
  }
  return found;
}

// `key` maps a value's bits to the `ordered` form of what is compared.
template <class F, class Key>
TC_INLINE void raise_to_largest(const void* values, const GroupShape& shape, PerBlock& found,
                                Key key) {
  using I = Int<F>;
  constexpr int kStep = kLanesOf<F>;
  const I nothing = splat<I>(~Ieee<F>::kMagnitude), lanes = lane_numbers<I>();
  I partial[kGroupBlocks];
  for_each_block_unrolled<F>(shape, [&](i64 block, i64 start, i64 n) TC_LAMBDA {
    const auto at = [&](i64 i) TC_LAMBDA {
      return key(load<I>(static_cast<const Scalar<F>*>(values) + start + i));
    };
    I largest = n < kStep ? nothing : at(0);
    for (i64 i = kStep; i + kStep <= n; i += kStep) largest = max(largest, at(i));
    if (const int rest = n % kStep) largest = lanes < rest ? max(largest, at(n - rest)) : largest;
    partial[block] = largest;
  });
  for (i64 block = shape.blocks; block % kStep; ++block) partial[block] = nothing;
  for (i64 block = 0; block < shape.blocks; block += kStep) {
    Scalar<F>* to = entries<F>(found) + block;
    store(to, ordered(max(ordered(load<I>(to)), fold<kStep>(partial + block))));
  }
}

template <class F>
void start(Measure what, i64 blocks, Extremes* extremes) {
  const F least = what == kRange ? -as_float(splat<Int<F>>(Ieee<F>::kInfinity)) : F{};
  for (i64 block = 0; block < blocks; block += kLanesOf<F>) {
    store(entries<F>(extremes->above) + block, least);
    store(entries<F>(extremes->below) + block, least);
  }
}

template <class F>
void measure(Measure what, const void* values, const GroupShape* shape, Extremes* extremes) {
  using I = Int<F>;
  using Wide = Ieee<F>;
  if (what == kMagnitude) {
    raise_to_largest<F>(values, *shape, extremes->above,
                        [](I bits) TC_LAMBDA { return bits & Wide::kMagnitude; });
  } else if (what == kFiniteMagnitude) {
    raise_to_largest<F>(values, *shape, extremes->above, [](I bits) TC_LAMBDA {
      bits &= Wide::kMagnitude;
      return bits & (bits < Wide::kInfinity);
    });
  } else {
    if (what == kRange) {
      raise_to_largest<F>(values, *shape, extremes->above,
                          [](I bits) TC_LAMBDA { return ordered(bits); });
    } else {
      // Negative values lose to the zero that `above` starts at, so their order does not matter.
      I signs{};
      raise_to_largest<F>(values, *shape, extremes->above,
                          [&](I bits) TC_LAMBDA { return signs |= bits, bits; });
      if (!any(signs < 0)) return;
    }
    raise_to_largest<F>(values, *shape, extremes->below,
                        [](I bits) TC_LAMBDA { return ~ordered(bits); });
  }
}

template <class F>
TC_INLINE Int<F> choose_each(const QuantParams& params, const ScaleRule& rule,
                             const Extremes* extremes, i64 blocks, Choices* choices) {
  using I = Int<F>;
  const ScaleChooser<F> chooser(params, rule);
  I flags{};
  for (i64 block = 0; block < blocks; block += kLanesOf<F>) {
    const F above = load<F>(entries<F>(extremes->above) + block);
    const F below = load<F>(entries<F>(extremes->below) + block);
    const BlockChoice<F> choice = chooser(above, below);
    store(entries<F>(choices->scales) + block, choice.scale);
    store(entries<F>(choices->zero_points) + block, choice.zero_point);
    store(entries<F>(choices->factors) + block, choice.factor);
    flags |= choice.flags & (lane_numbers<I>() < Scalar<I>(blocks - block));
  }
  return flags;
}

template <class F>
TC_INLINE bool needs_limits(const QuantParams& params, const Choices* choices, i64 blocks) {
  using I = Int<F>;
  if (!ceiling_is_in_reach<F>(params)) return false;
  I found{};
  for (i64 block = 0; block < blocks; block += kLanesOf<F>) {
    found |= passes_ceiling(params, load<F>(entries<F>(choices->factors) + block),
                            load<F>(entries<F>(choices->zero_points) + block)) &
             (lane_numbers<I>() < Scalar<I>(blocks - block));
  }
  return any(found);
}

template <class F>
int choose(const QuantParams* given, const ScaleRule* rule, const Extremes* extremes, i64 blocks,
           Choices* choices) {
  const QuantParams params = *given;
  const auto run = [&]() TC_LAMBDA {
    return choose_each<F>(params, *rule, extremes, blocks, choices);
  };
  // The identical arms make the compiler specialise the loop for each common kind of scheme.
  const bool is_plain = !params.zero_point && params.element.lowest != 0;
  const Int<F> flags = !is_plain ? run() : params.scale.eps == 1 ? run() : run();
  choices->limited = needs_limits<F>(params, choices, blocks);
  if (!any(flags != 0)) return 0;
  int found = 0;
  for (int lane = 0; lane < kLanesOf<F>; ++lane) found |= int(flags[lane]);
  return found;
}

template <class Scaler, class S>
TC_INLINE auto unlimited(const QuantParams& params, const S* factors, const S* zero_points) {
  return [&params, factors, zero_points](i64 block)
             TC_LAMBDA { return Scaler(params, factors[block], zero_points[block]); };
}

// Calls `run` with a function that gives a block's scaler, specialised for the scheme.
template <class F, class Run>
TC_INLINE void with_scaler(const QuantParams& params, const Choices* choices, i64 blocks, Run run) {
  using S = Scalar<F>;
  const S *factors = entries<F>(choices->factors), *zero_points = entries<F>(choices->zero_points);
  if (choices->limited) {
    S lowest[kGroupBlocks], highest[kGroupBlocks];
    for (i64 block = 0; block < blocks; block += kLanesOf<F>) {
      const CodeLimits<F> limits =
          code_limits(params, load<F>(factors + block), load<F>(zero_points + block));
      store(lowest + block, limits.lowest);
      store(highest + block, limits.highest);
    }
    return run([&](i64 block) TC_LAMBDA {
      return LimitedScaler<F>(params, factors[block], zero_points[block],
                              {lowest[block], highest[block]});
    });
  }
  if (params.zero_point)
    return run(unlimited<BlockScaler<F, false, true>>(params, factors, zero_points));
  if (params.reciprocal)
    return run(unlimited<BlockScaler<F, true, false>>(params, factors, zero_points));
  run(unlimited<BlockScaler<F, false, false>>(params, factors, zero_points));
}

// Eight running sums on every instruction set, so that all of them choose the same scales.
class SquareSum {
  static constexpr int kStep = kLanesOf<f64v>, kVectors = 8 / kStep;

 public:
  // The sums take turns by rotating, which keeps them in registers. `total` ignores a rotation.
  TC_INLINE void add(f64v x) {
    const f64v sum = sums_[0] + x * x;
    for (int i = 1; i < kVectors; ++i) sums_[i - 1] = sums_[i];
    sums_[kVectors - 1] = sum;
  }

  TC_INLINE void add(f32v x) {
    float lanes[kLanes];
    store(lanes, x);
    add(widen(lanes));
    add(widen(lanes + kStep));
  }

  TC_INLINE double total() const { return (pair(0) + pair(2)) + (pair(1) + pair(3)); }

 private:
  TC_INLINE double pair(int i) const {
    if constexpr (kVectors == 1) return sums_[0][i] + sums_[0][i + 4];
    return (sums_[i / kStep] + sums_[(i + 4) / kStep])[i % kStep];
  }

  f64v sums_[kVectors] = {};
};

template <class F>
void add_errors(const QuantParams* given, const void* values, const void* error_factors,
                const GroupShape* shape, const Extremes* extremes, const Choices* choices,
                double* errors) {
  using S = Scalar<F>;
  const QuantParams params = *given;
  const Int<F> lanes = lane_numbers<Int<F>>();
  with_scaler<F>(params, choices, shape->blocks, [&](auto scaler_of) TC_LAMBDA {
    for_each_block_unrolled<F>(*shape, [&](i64 block, i64 start, i64 n) TC_LAMBDA {
      const auto scaler = scaler_of(block);
      const S scale = entries<F>(choices->scales)[block];
      const S zero_point = entries<F>(choices->zero_points)[block];
      const S unit =
          error_unit(entries<F>(extremes->above)[block], entries<F>(extremes->below)[block]);
      SquareSum sum;
      for (i64 i = 0; i < n; i += kLanesOf<F>) {
        const F x = load<F>(static_cast<const S*>(values) + start + i);
        F error = element_error(x, scaler(x), params, scale, zero_point) * unit;
        if (error_factors) error *= load<F>(static_cast<const S*>(error_factors) + start + i);
        sum.add(i + kLanesOf<F> <= n ? error : lanes < Scalar<Int<F>>(n - i) ? error : F{});
      }
      errors[block] += sum.total();
    });
  });
}

template <class F>
void keep_better(const Choices* trial, const double* errors, i64 blocks, Choices* best,
                 double* least) {
  const auto keep = [&](const PerBlock& tried, PerBlock& kept) TC_LAMBDA {
    for (i64 block = 0; block < blocks; ++block) {
      const Scalar<F> better = entries<F>(tried)[block], old = entries<F>(kept)[block];
      entries<F>(kept)[block] = errors[block] < least[block] ? better : old;
    }
  };
  keep(trial->scales, best->scales);
  keep(trial->zero_points, best->zero_points);
  keep(trial->factors, best->factors);
  best->limited |= trial->limited;
  for (i64 block = 0; block < blocks; ++block) least[block] = min(errors[block], least[block]);
}

// Prefetches `upcoming` as it goes, since no other step of a group has memory traffic to hide it.
template <class F, class Finish>
TC_INLINE void scale_then(const QuantParams params, const void* values, const GroupShape& shape,
                          const Choices* choices, void* to, const void* upcoming, Finish finish) {
  using S = Scalar<F>;
  with_scaler<F>(params, choices, shape.blocks, [&](auto scaler_of) TC_LAMBDA {
    for_each_block_unrolled<F>(shape, [&](i64 block, i64 start, i64 n) TC_LAMBDA {
      const auto scaler = scaler_of(block);
      for (i64 i = 0; i < n; i += kLanesOf<F>) {
        if (i * sizeof(S) % 64 == 0)
          __builtin_prefetch(static_cast<const S*>(upcoming) + start + i);
        const F x = load<F>(static_cast<const S*>(values) + start + i);
        store(static_cast<S*>(to) + start + i, finish(scaler(x)));
      }
    });
  });
}

template <class F>
void scale(const QuantParams* params, const void* values, const GroupShape* shape,
           const Choices* choices, void* to, const void* upcoming) {
  scale_then<F>(*params, values, *shape, choices, to, upcoming, [](F x) TC_LAMBDA { return x; });
}

void encode_bytes(const QuantParams* params, const Format* element, const void* values,
                  const GroupShape* shape, i64 n, const Choices* choices, void* to,
                  const void* upcoming) {
  const Codec codec = {*element, kNearestEven, kSaturate};
  if (codec.format.kind == kInteger) {
    const IntegerEncoder<f32v> encode(codec);
    scale_then<f32v>(*params, values, *shape, choices, to, upcoming,
                     [&](f32v x) TC_LAMBDA { return encode(x, u32v{}); });
  } else if (codec.format.is_signed && codec.format.specials != kFnuz) {
    // No other float comes here, and saying so takes their branches out of the loop.
    scale_then<f32v>(*params, values, *shape, choices, to, upcoming, NearestEncoder<f32v>(codec));
  }
  transform<i32, i32v, u8>(to, to, n, [](i32v code) TC_LAMBDA { return code; });
}

template <class F>
void dequantize(const Decoding* decoding, const void* codes, const GroupShape* shape,
                const void* scales, const void* zero_points, void* to) {
  using S = Scalar<F>;
  const S inner = S(decoding->inner), outer = S(decoding->outer);
  const auto run = [&](auto last_product) TC_LAMBDA {
    for_each_block_unrolled<F>(*shape, [&](i64 block, i64 start, i64 n) TC_LAMBDA {
      const S scale = load<S>(static_cast<const S*>(scales) + block) * inner;
      const S zero_point = zero_points ? load<S>(static_cast<const S*>(zero_points) + block) : 0;
      for (i64 i = 0; i < n; i += kLanesOf<F>) {
        const F steps = load<F>(static_cast<const S*>(codes) + start + i) - zero_point;
        store(static_cast<S*>(to) + start + i, last_product(steps, scale));
      }
    });
  };
  if constexpr (sizeof(S) == 4) {
    if (decoding->to_odd && outer == 1)
      return run([](F x, S scale) TC_LAMBDA { return multiply_to_odd(x, scale); });
    if (decoding->to_odd) {
      return run([&](F x, S scale) TC_LAMBDA { return multiply_to_odd(x * scale, outer); });
    }
  }
  run([&](F x, S scale) TC_LAMBDA { return x * scale * outer; });
}

template <class F>
constexpr BlockKernels kernels_for = {start<F>,       measure<F>, choose<F>,    add_errors<F>,
                                      keep_better<F>, scale<F>,   dequantize<F>};

}  // namespace

const BlockKernelsByWidth block_kernels = {kernels_for<f32v>, kernels_for<f64v>, encode_bytes};

}  // namespace tc::TC_ISA
