// Reductions and softmax: one or two passes over each result's values, by a thread group.
//
// A result's values lie along `lines`, and are taken in row blocks of eight. If RUNS, a row block
// is eight consecutive values. If not, its values are spread evenly along the line, so that
// neighbouring threads' loads coalesce.
//
// The reducers FIRST and, if there are two PASSES, SECOND take values of the type VALUE. With
// EMITS, each value gets its softmax. If results are split into parts, a launch makes only the pass
// STEP: it merges the parts of the earlier passes, and stores those of its own.
#include "reduce/loaders.h"
#include "reduce/row_blocks.h"
#include "reduce/thread_groups.h"

namespace tc::cuda {

constexpr int kMostColumns = 4, kMostUnroll = 4;

// The settings of a pass that are fixed at compile time.
struct Pass {
  u64 keep;
  u64 flip;
  bool root;
  bool every;
};

// One thread's row blocks.
struct ThreadWork {
  const View& lines;
  const View& line_places;
  i64 start, stride, place, place_stride;
  i64 per_line;     // row blocks
  i64 long_blocks;  // the first of a line, with `long_count` values
  int long_count, short_count;
  i64 first, step, stop;

  TC_INLINE Slice operator[](i64 block) const {
    Slice slice{start, RUNS ? LOADING.format.bits : stride * per_line, place,
                RUNS ? place_stride : place_stride * per_line, 0};
    if (NESTED) {
      const i64 line = i64(u64(block) / u64(per_line));
      block -= line * per_line;
      slice.bit += locate(lines, line);
      slice.place += locate(line_places, line);
    }
    slice.bit += RUNS ? block * kRun * slice.step : block * stride;
    slice.place += (RUNS ? block * kRun : block) * place_stride;
    slice.count = block < long_blocks ? long_count : short_count;
    return slice;
  }
};

template <class R>
TC_INLINE void accumulate(const R& reducer, const Slice& slice, const Run& run,
                          const double* centres, typename R::S* states) {
  const bool can_overflow = LOADING.format.kind == kFloat && LOADING.format.max_exponent > 123;
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= LOADING.columns) continue;
    RowBlock<VALUE> block{
        {}, slice.count, {centres[column], slice.place}, slice.place_step, can_overflow};
#pragma unroll
    for (int i = 0; i < kRun; ++i) block.values[i] = decoded<VALUE>(run.codes[i], column, LOADING);
    states[column] = reducer.merge(states[column], reduce_block(reducer, block));
  }
}

template <class R>
TC_INLINE void make_pass(const R& reducer, const ThreadWork& work, const double* centres,
                         typename R::S* states) {
  i64 next = work.first;
  // While the row blocks are full, UNROLL of them are loaded before any is used.
  const i64 full = work.long_count == kRun ? work.long_blocks : 0;
#pragma unroll 1
  for (; UNROLL > 0 && next + (UNROLL - 1) * work.step < full; next += UNROLL * work.step) {
    Slice slices[kMostUnroll];
    Run runs[kMostUnroll];
#pragma unroll
    for (int at = 0; at < kMostUnroll; ++at) {
      if (at >= UNROLL) continue;
      slices[at] = work[next + at * work.step];
      slices[at].count = kRun;
      runs[at] = load_slice(work.lines.data, slices[at], LOADING);
    }
#pragma unroll
    for (int at = 0; at < kMostUnroll; ++at) {
      if (at < UNROLL) accumulate(reducer, slices[at], runs[at], centres, states);
    }
  }
#pragma unroll 1
  for (; next < work.stop; next += work.step) {
    const Slice slice = work[next];
    accumulate(reducer, slice, load_slice(work.lines.data, slice, LOADING), centres, states);
  }
}

// The results that a thread's group works on, and the states of their parts.
struct Results {
  ThreadGroup group;
  i64 count;
  i64 first;
  bool leads;  // whether this thread writes them
  int parts;
  double* partial;
};

// Replaces each centre by the pass's result; unless the pass is this launch's STEP.
template <class R>
TC_INLINE void find(int number, const ReductionSettings& settings, const ThreadWork& work,
                    const Results& results, const double* earlier, double* centres) {
  R reducer;
  reducer.settings = settings;
  typename R::S states[kMostColumns];
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) states[column] = reducer.identity();
  if (number >= STEP) make_pass(reducer, work, centres, states);
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= LOADING.columns || number >= STEP) continue;
    states[column] = load_parts(reducer, results.group, earlier, results.count,
                                results.first + column, results.parts);
  }
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= LOADING.columns) continue;
    const typename R::S total = merge_group(reducer, results.group, states[column]);
    if (number != STEP) {
      centres[column] = reducer.finish(total, centres[column]);
    } else if (results.leads) {
      store_part(results.partial, results.count, results.first + column, total);
    }
  }
}

template <class T>
TC_INLINE void emit(const ThreadWork& work, const Storer& storer, double centre, T factor) {
#pragma unroll 1
  for (i64 next = work.first; next < work.stop; next += work.step) {
    const Slice slice = work[next];
    const Run run = load_slice(work.lines.data, slice, LOADING);
    storer.write(slice, STORING, [&](int i) TC_LAMBDA {
      return code_of(softmax_term(decoded<T>(run.codes[i], 0, LOADING), centre) * factor);
    });
  }
}

// The strides of `line_places` and `place_stride` are the output's if EMITS, else the indices'.
TC_KERNEL(256)
reduce(Input starts, Output out, Input lines, Input line_places, i64 stride, i64 place_stride,
       i64 per_line, i64 long_blocks, int long_count, int short_count, i64 row_blocks, i64 count,
       i64 result_count, int spacing_shift, int size_shift, int parts, double first_divisor,
       double second_divisor, double power, const double* firsts, const double* seconds,
       double* partial, RandomBits random_bits, u64* overflowed, i64 wanted) {
  const ThreadGroup group = group_of(spacing_shift, size_shift);
  // A spare group has no values, but must still reach the block's barriers.
  const bool spare = group.number * LOADING.columns >= result_count;
  const i64 first = spare ? 0 : group.number * LOADING.columns;
  const Results results{group, result_count, first, !spare && group.member == 0, parts, partial};
  const ThreadWork work{lines,
                        line_places,
                        locate(starts, first),
                        stride,
                        EMITS ? locate(out, first) : 0,
                        place_stride,
                        per_line,
                        long_blocks,
                        long_count,
                        short_count,
                        spare ? row_blocks : i64(blockIdx.y) * group.size + group.member,
                        i64(parts) * group.size,
                        row_blocks};

  double found[kMostColumns] = {};
  find<FIRST<double>>(0,
                      {FIRST_PASS.keep, FIRST_PASS.flip, count, 1, first_divisor, power,
                       FIRST_PASS.root, false, FIRST_PASS.every},
                      work, results, firsts, found);
  if (STEP == 0) return;
  const Storer storer{out.data, random_bits, overflowed, wanted};
#if PASSES == 2
  [[maybe_unused]] const double centre = found[0];
  find<SECOND<double>>(1,
                       {SECOND_PASS.keep, SECOND_PASS.flip, count, 1, second_divisor, power,
                        SECOND_PASS.root, true, SECOND_PASS.every},
                       work, results, seconds, found);
  if (STEP == 1) return;
#endif
#if EMITS
  emit(work, storer, centre, VALUE(found[0]));
#else
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= LOADING.columns || !results.leads) continue;
    const i64 place = locate(out, first + column);
    storer.store(storer.encoded(code_of(found[column]), place, STORING), place, STORING);
  }
#endif
}

}  // namespace tc::cuda
