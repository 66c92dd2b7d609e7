#include "kernels/fit/table.h"
#include "kernels/zip.h"
#include "shared/block_fit.h"

namespace tc::TC_ISA {
namespace {

TC_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// Where a super-block's values and blocks start, and how many values it has.
struct Place {
  i64 start, first_block, length;
};

// The super-blocks in order, from the one with this number.
class Places {
 public:
  Places(const FitJob& job, i64 number) : job_(job), blocks_(ceil_div(job.super_block, job.block)) {
    const i64 per_row = ceil_div(job.row_length, job.super_block), row = number / per_row;
    column_ = number % per_row * job.super_block;
    start_ = row * job.row_length + column_;
    block_ = row * ceil_div(job.row_length, job.block) + column_ / job.block;
  }

  TC_INLINE Place take() {
    const Place place = {start_, block_, min(job_.super_block, job_.row_length - column_)};
    start_ += place.length, column_ += place.length;
    block_ += place.length == job_.super_block ? blocks_ : ceil_div(place.length, job_.block);
    if (column_ == job_.row_length) column_ = 0;
    return place;
  }

 private:
  const FitJob& job_;
  const i64 blocks_;
  i64 start_, block_, column_;
};

// One thread's buffers, one after another. Each has a spare vector, since stores are whole ones.
template <class F>
struct Scratch {
  using S = Scalar<F>;

  Scratch(const FitJob& job, void* memory) : end(u64(memory)) {
    const i64 blocks = ceil_div(job.super_block, job.block);
    const i64 vectors = job.is_long ? kSumChunk / kLanesOf<F> : blocks * job.block;
    fits = take<BlockFit<F>>(blocks);
    codings = take<Coding<F>>(blocks);
    loaded = take<F>(vectors), values = take<F>(vectors), weights = take<F>(vectors);
    scales = take<F>(blocks), offsets = take<F>(blocks);
  }

  template <class T>
  T* take(i64 count) {
    const u64 start = (end + 63) & ~u64(63);
    end = start + count * sizeof(T) + sizeof(F);
    return reinterpret_cast<T*>(start);
  }

  u64 end;
  BlockFit<F>* fits;
  Coding<F>* codings;
  F *loaded, *values, *weights, *scales, *offsets;
};

// The values that a `Fitter` reads: a super-block for each lane, transposed; or one long one, which
// is loaded again for each pass, and whose results every lane gets.
template <class F>
class Blocks {
  using S = Scalar<F>;
  static constexpr int kStep = kLanesOf<F>;

 public:
  Blocks(const FitJob& job, const Scratch<F>& scratch)
      : count(ceil_div(job.super_block, job.block)), job_(job), scratch_(scratch) {
    with_levels(job.params, static_cast<const S*>(job.codebook), [&](auto levels) {
      using Levels = decltype(levels);
      moments_ = job.params.offset ? moments_of<Levels, true> : moments_of<Levels, false>;
    });
  }

  void start_long(const Place& place) { long_ = place, unit_ = splat<F>(1); }

  // Returns the values as they were loaded.
  const S* start_short(const Place* places, int lanes) {
    const i64 start = places[0].start, length = count * job_.block;
    const i64 total = places[lanes - 1].start + places[lanes - 1].length - start;
    const bool in_place = (job_.block | job_.row_length) % kStep == 0;
    const bool is_padded = total != kStep * length;
    const auto transposed = [&](FitInput input, F* to) {
      const void* loaded = job_.load(job_.arrays, input, start, total, scratch_.loaded, in_place);
      transpose_into(to, static_cast<const S*>(loaded), places, lanes, is_padded);
      return static_cast<const S*>(loaded);
    };
    has_weights_ = job_.is_weighted || is_padded;
    if (job_.is_weighted) {
      transposed(kWeights, scratch_.weights);
    } else if (is_padded) {
      F lengths{};
      for (int lane = 0; lane < lanes; ++lane) lengths[lane] = S(places[lane].length);
      for (i64 i = 0; i < length; ++i) scratch_.weights[i] = lengths > S(i) ? splat<F>(1) : F{};
    }
    const S* values = transposed(kValues, scratch_.values);
    upcoming_ = u64(values + total), upcoming_end_ = upcoming_ + total * sizeof(S);
    return values;
  }

  TC_INLINE BlockFit<F>& fit(i64 block) const { return scratch_.fits[block]; }

  BlockRange<F> range(i64 block) const {
    const auto add = [](BlockRange<F>& range, F x, auto weight) TC_LAMBDA { range.add(x, weight); };
    if (job_.is_long) return fold_long(block, BlockRange<F>::empty(), add);
    BlockRange<F> range = BlockRange<F>::empty();
    fold_short(block, range, add);
    return {range.least, range.greatest, range.magnitude, range.weight};
  }

  void rescale(F unit) {
    unit_ = unit;
    if (job_.is_long) return;
    for (i64 i = 0, length = count * job_.block; i < length; ++i) scratch_.values[i] *= unit;
  }

  TC_INLINE Moments<F> moments(i64 block, F inverse, F offset) {
    // The search reads nothing but the cache, so it has time to fetch the values that come next.
    for (int line = 0; line < 4 && upcoming_ < upcoming_end_; ++line, upcoming_ += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming_), 0, 2);
    }
    return moments_(*this, block, inverse, offset);
  }

  const i64 count;

 private:
  // Gives each super-block a lane. Padding is zero.
  void transpose_into(F* to, const S* from, const Place* places, int lanes, bool is_padded) const {
    const i64 length = count * job_.block;
    i64 done = 0;
    for (; !is_padded && done + kStep <= length; done += kStep) {
      F rows[kStep];
      for (int lane = 0; lane < kStep; ++lane) rows[lane] = load<F>(from + lane * length + done);
      transpose(rows, [](F& a, F& b) TC_LAMBDA {
        const F first = zip<0>(a, b);
        b = zip<1>(a, b), a = first;
      });
      for (int i = 0; i < kStep; ++i) to[done + i] = rows[i];
    }
    if (done == length) return;
    for (i64 i = done; i < length; ++i) to[i] = F{};
    for (int lane = 0; lane < lanes; ++lane) {
      const S* own = from + (places[lane].start - places[0].start);
      S* column = reinterpret_cast<S*>(to) + lane;
      for (i64 i = done; i < places[lane].length; ++i) column[i * kStep] = load<S>(own + i);
    }
  }

  static IntegerLevels<S> levels_of(const FitJob& job, IntegerLevels<S>*) {
    return {S(job.params.element.lowest), S(job.params.element.highest)};
  }

  static FloatLevels levels_of(const FitJob& job, FloatLevels*) { return {job.params.element}; }

  static CodebookLevels<S> levels_of(const FitJob& job, CodebookLevels<S>*) {
    return {static_cast<const S*>(job.codebook), job.params.levels};
  }

  template <class Levels, bool kOffset>
  static Moments<F> moments_of(const Blocks& self, i64 block, F inverse, F offset) {
    const Levels levels = levels_of(self.job_, static_cast<Levels*>(nullptr));
    const auto add = [=](Moments<F>& sums, F x, auto weight)
                         TC_LAMBDA { sums.add(levels, kOffset, x, weight, inverse, offset); };
    if (self.job_.is_long) return self.fold_long(block, Moments<F>{}, add);
    Moments<F> sums{};
    self.fold_short(block, sums, add);
    return {sums.rr, sums.rq, sums.qq, sums.r, sums.q};
  }

  // Calls `add(sums, value, weight)` for each value of a block. GCC keeps `sums` in registers only
  // if the caller never copies it whole.
  template <class Sums, class Add>
  TC_INLINE void fold_short(i64 block, Sums& sums, Add add) const {
    const i64 length = job_.block;
    const F *values = scratch_.values + block * length,
            *weights = scratch_.weights + block * length;
    if (has_weights_) {
      for (i64 i = 0; i < length; ++i) add(sums, values[i], weights[i]);
    } else {
#pragma GCC unroll 4
      for (i64 i = 0; i < length; ++i) add(sums, values[i], Unweighted{});
    }
  }

  template <class Sums, class Add>
  __attribute__((noinline)) Sums fold_long(i64 block, const Sums nothing, Add add) const {
    constexpr int kVectors = kPartialSums / kStep;
    Sums totals[kVectors];
    for (Sums& total : totals) total = nothing;
    const i64 stop = min((block + 1) * job_.block, long_.length);
    for (i64 start = block * job_.block; start < stop; start += kSumChunk) {
      const int n = int(min(stop - start, i64(kSumChunk)));
      const auto loaded = [&](FitInput input, F* to) {
        return static_cast<const S*>(
            job_.load(job_.arrays, input, long_.start + start, n, to, n % kStep == 0));
      };
      const S* values = loaded(kValues, scratch_.loaded);
      const S* weights = job_.is_weighted ? loaded(kWeights, scratch_.weights) : nullptr;
      for (int vector = 0; vector < kVectors; ++vector) {
        Sums sums = nothing;
        int i = vector * kStep;
        for (; !weights && i + kStep <= n; i += kPartialSums) {
          add(sums, load<F>(values + i) * unit_, Unweighted{});
        }
        for (; i < n; i += kPartialSums) {
          const F weight = weights ? load<F>(weights + i) : splat<F>(1);
          const auto is_value = lane_numbers<Int<F>>() < n - i;
          add(sums, (is_value ? load<F>(values + i) : F{}) * unit_, is_value ? weight : F{});
        }
        totals[vector] = totals[vector] + sums;
      }
    }
    for (int gap = kVectors / 2; gap; gap /= 2) {
      for (int i = 0; i < gap; ++i) totals[i] = totals[i] + totals[i + gap];
    }
    for (int gap = kStep / 2; gap; gap /= 2) totals[0] = totals[0] + swap_lanes(totals[0], gap);
    return totals[0];
  }

  // Lane i of each member gets lane i ^ gap.
  template <class Sums>
  static Sums swap_lanes(const Sums& sums, int gap) {
    constexpr int kCount = sizeof(Sums) / sizeof(S);
    S lanes[kCount], swapped[kCount];
    store(lanes, sums);
    for (int i = 0; i < kCount; ++i) swapped[i] = lanes[i ^ gap];
    return load<Sums>(swapped);
  }

  const FitJob& job_;
  const Scratch<F>& scratch_;
  Moments<F> (*moments_)(const Blocks&, i64, F, F);
  bool has_weights_ = false;
  u64 upcoming_ = 0, upcoming_end_ = 0;  // addresses
  Place long_{};
  F unit_{};
};

template <class F>
TC_INLINE Coding<Scalar<F>> lane_of(const Coding<F>& coding, int lane) {
  return {coding.unit[lane], coding.offset[lane], coding.divisor[lane]};
}

// Reads and writes whole vectors.
template <class F, class Levels, class S>
TC_INLINE void encode(const Levels& levels, const Coding<S> coding, const S* values, i64 n, S* to) {
  for (i64 i = 0; i < n; i += kLanesOf<F>) store(to + i, coding.code(levels, load<F>(values + i)));
}

// `values` are those of all the super-blocks; null for a long one, which is loaded in chunks.
template <class F, class Levels>
void write_codes(const FitJob& job, const Levels levels, const Scratch<F>& scratch,
                 const Scalar<F>* values, const Place* places, int lanes) {
  using S = Scalar<F>;
  S* codes = reinterpret_cast<S*>(scratch.values);
  i64 done = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const i64 length = places[lane].length;
    for (i64 block = 0, start = 0; start < length; ++block, start += job.block) {
      const Coding<S> coding = lane_of(scratch.codings[block], lane);
      const i64 stop = min(start + job.block, length);
      if (values) {
        encode<F>(levels, coding, values + done, stop - start, codes + done);
        done += stop - start;
        continue;
      }
      for (i64 at = start; at < stop; at += kSumChunk) {
        const i64 first = places[lane].start + at, n = min(stop - at, i64(kSumChunk));
        const void* chunk =
            job.load(job.arrays, kValues, first, n, scratch.loaded, n % kLanesOf<F> == 0);
        encode<F>(levels, coding, static_cast<const S*>(chunk), n, codes);
        job.store(job.arrays, kCodes, first, n, codes);
      }
    }
  }
  if (values) job.store(job.arrays, kCodes, places[0].start, done, codes);
}

template <class F>
void write_scales(const FitJob& job, const Scratch<F>& scratch, const Place* places, int lanes) {
  using S = Scalar<F>;
  S *scales = reinterpret_cast<S*>(scratch.scales),
    *offsets = reinterpret_cast<S*>(scratch.offsets);
  i64 n = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    for (i64 block = 0; block * job.block < places[lane].length; ++block, ++n) {
      scales[n] = scratch.fits[block].stored_scale[lane];
      offsets[n] = scratch.fits[block].stored_offset[lane];
    }
  }
  job.store(job.arrays, kScales, places[0].first_block, n, scales);
  if (job.params.offset) job.store(job.arrays, kOffsets, places[0].first_block, n, offsets);
}

template <class F>
i64 scratch_bytes(const FitJob* job) {
  // Conversions read whole blocks of values, and the memory may need aligning.
  return i64(Scratch<F>(*job, nullptr).end) + kBlock * sizeof(double) + 64;
}

template <class F>
int quantize(const FitJob* given, i64 first, i64 stop, void* memory) {
  using S = Scalar<F>;
  const FitJob& job = *given;
  const FitParams params = job.params;
  const Scratch<F> scratch(job, memory);
  Blocks<F> blocks(job, scratch);
  Places upcoming(job, first);
  int flags = 0;
  while (first < stop) {
    const int lanes = job.is_long ? 1 : int(min(stop - first, i64(kLanesOf<F>)));
    Place places[kLanesOf<F>];
    for (int lane = 0; lane < lanes; ++lane) places[lane] = upcoming.take();
    const S* values = nullptr;
    if (job.is_long) {
      blocks.start_long(places[0]);
    } else {
      values = blocks.start_short(places, lanes);
    }

    Fitter<F, Blocks<F>> fitter(params, blocks);
    const Int<F> found = fitter.run();
    for (int lane = 0; lane < lanes; ++lane) flags |= int(found[lane]);
    for (i64 block = 0; block < blocks.count; ++block) {
      scratch.codings[block] = fitter.coding(blocks.fit(block));
    }

    with_levels(params, static_cast<const S*>(job.codebook),
                [&](auto levels) { write_codes(job, levels, scratch, values, places, lanes); });
    write_scales(job, scratch, places, lanes);
    const auto write_super = [&](FitPlane plane, F factors) {
      *scratch.scales = factors;
      job.store(job.arrays, plane, first, lanes, scratch.scales);
    };
    if (params.has_super_scales) write_super(kSuperScales, fitter.super_scale);
    if (params.has_super_scales && params.offset) write_super(kSuperOffsets, fitter.super_offset);
    first += lanes;
  }
  return flags;
}

}  // namespace

const FitKernelsByWidth fit_kernels = {{scratch_bytes<f32v>, quantize<f32v>},
                                       {scratch_bytes<f64v>, quantize<f64v>}};

}  // namespace tc::TC_ISA
