// Reductions and softmax: one or two passes over each result's values, by a team of threads.
//
// A result's values lie along `lines`, each of `length` values, and are taken in bands of eight.
// If RUNS, a band is eight values in a row. If not, its values are spread evenly along the line, so
// that neighbouring bands are neighbours in memory.
//
// The reducers FIRST and, if there are two PASSES, SECOND take values of the type VALUE. With
// EMITS, each value gets its softmax. A launch for results in parts makes only the pass STEP: it
// joins the parts of the earlier passes, and stores those of its own.
#include "reduce/bands.h"
#include "reduce/loaders.h"
#include "reduce/thread_groups.h"

namespace tc::cuda {

constexpr int kMostColumns = 4, kMostTurns = 4;

// The settings of a pass that its recipe fixes.
struct Pass {
  u64 keep;
  u64 flip;
  bool root;
  bool every;
};

// One thread's bands.
struct Sweep {
  const View& lines;
  const View& line_places;
  i64 start, stride, place, place_stride;
  i64 per_line;    // bands
  i64 long_bands;  // the first of a line, with `long_count` values
  int long_count, short_count;
  i64 first, step, stop;

  TC_INLINE Span operator[](i64 band) const {
    Span span{start, RUNS ? READING.format.bits : stride * per_line, place,
              RUNS ? place_stride : place_stride * per_line, 0};
    if (NESTED) {
      const i64 line = i64(u64(band) / u64(per_line));
      band -= line * per_line;
      span.bit += locate(lines, line);
      span.place += locate(line_places, line);
    }
    span.bit += RUNS ? band * kRun * span.step : band * stride;
    span.place += (RUNS ? band * kRun : band) * place_stride;
    span.count = band < long_bands ? long_count : short_count;
    return span;
  }
};

template <class R>
TC_INLINE void accumulate(const R& reducer, const Span& span, const Run& run, const double* centres,
                          typename R::S* states) {
  const bool can_overflow = READING.format.kind == kFloat && READING.format.max_exponent > 123;
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= READING.columns) continue;
    Band<VALUE> band{{}, span.count, {centres[column], span.place}, span.place_step, can_overflow};
#pragma unroll
    for (int i = 0; i < kRun; ++i) band.values[i] = carried<VALUE>(run.codes[i], column, READING);
    states[column] = reducer.merge(states[column], reduce_band(reducer, band));
  }
}

template <class R>
TC_INLINE void make_pass(const R& reducer, const Sweep& sweep, const double* centres,
                         typename R::S* states) {
  i64 next = sweep.first;
  // While the bands are full, TURNS of them are loaded before any is used.
  const i64 full = sweep.long_count == kRun ? sweep.long_bands : 0;
#pragma unroll 1
  for (; TURNS > 0 && next + (TURNS - 1) * sweep.step < full; next += TURNS * sweep.step) {
    Span spans[kMostTurns];
    Run runs[kMostTurns];
#pragma unroll
    for (int turn = 0; turn < kMostTurns; ++turn) {
      if (turn >= TURNS) continue;
      spans[turn] = sweep[next + turn * sweep.step];
      spans[turn].count = kRun;
      runs[turn] = load_span(sweep.lines.data, spans[turn], READING);
    }
#pragma unroll
    for (int turn = 0; turn < kMostTurns; ++turn) {
      if (turn < TURNS) accumulate(reducer, spans[turn], runs[turn], centres, states);
    }
  }
#pragma unroll 1
  for (; next < sweep.stop; next += sweep.step) {
    const Span span = sweep[next];
    accumulate(reducer, span, load_span(sweep.lines.data, span, READING), centres, states);
  }
}

// The results that a thread's team works on, and the states of their parts.
struct Results {
  Team team;
  i64 count;
  i64 first;
  bool leads;  // whether this thread writes them
  int parts;
  double* partial;
};

// Replaces each centre by the pass's result; unless the pass is this launch's STEP.
template <class R>
TC_INLINE void find(int number, const ReductionSettings& settings, const Sweep& sweep,
                    const Results& results, const double* earlier, double* centres) {
  R reducer;
  reducer.settings = settings;
  typename R::S states[kMostColumns];
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) states[column] = reducer.identity();
  if (number >= STEP) make_pass(reducer, sweep, centres, states);
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= READING.columns || number >= STEP) continue;
    states[column] = load_parts(reducer, results.team, earlier, results.count,
                                results.first + column, results.parts);
  }
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= READING.columns) continue;
    const typename R::S total = join_team(reducer, results.team, states[column]);
    if (number != STEP) {
      centres[column] = reducer.finish(total, centres[column]);
    } else if (results.leads) {
      store_part(results.partial, results.count, results.first + column, total);
    }
  }
}

template <class T>
TC_INLINE void emit(const Sweep& sweep, const Writer& writer, double centre, T factor) {
#pragma unroll 1
  for (i64 next = sweep.first; next < sweep.stop; next += sweep.step) {
    const Span span = sweep[next];
    const Run run = load_span(sweep.lines.data, span, READING);
    writer.write(span, WRITING, [&](int i) TC_LAMBDA {
      return code_of(softmax_term(carried<T>(run.codes[i], 0, READING), centre) * factor);
    });
  }
}

// The strides of `line_places` and `place_stride` are the output's if EMITS, else the indices'.
TC_KERNEL(256)
reduce(Input starts, Output out, Input lines, Input line_places, i64 stride, i64 place_stride,
       i64 per_line, i64 long_bands, int long_count, int short_count, i64 bands, i64 count,
       i64 result_count, int spacing_shift, int size_shift, int parts, double first_divisor,
       double second_divisor, double power, const double* firsts, const double* seconds,
       double* partial, RandomBits random_bits, u64* overflowed, i64 wanted) {
  const Team team = team_of(spacing_shift, size_shift);
  // A spare team still takes its part in the block's exchanges, but has no bands.
  const bool spare = team.number * READING.columns >= result_count;
  const i64 first = spare ? 0 : team.number * READING.columns;
  const Results results{team, result_count, first, !spare && team.member == 0, parts, partial};
  const Sweep sweep{lines,
                    line_places,
                    locate(starts, first),
                    stride,
                    EMITS ? locate(out, first) : 0,
                    place_stride,
                    per_line,
                    long_bands,
                    long_count,
                    short_count,
                    spare ? bands : i64(blockIdx.y) * team.size + team.member,
                    i64(parts) * team.size,
                    bands};

  double found[kMostColumns] = {};
  find<FIRST<double>>(0,
                      {FIRST_PASS.keep, FIRST_PASS.flip, count, 1, first_divisor, power,
                       FIRST_PASS.root, false, FIRST_PASS.every},
                      sweep, results, firsts, found);
  if (STEP == 0) return;
  const Writer writer{out.data, random_bits, overflowed, wanted};
#if PASSES == 2
  [[maybe_unused]] const double centre = found[0];
  find<SECOND<double>>(1,
                       {SECOND_PASS.keep, SECOND_PASS.flip, count, 1, second_divisor, power,
                        SECOND_PASS.root, true, SECOND_PASS.every},
                       sweep, results, seconds, found);
  if (STEP == 1) return;
#endif
#if EMITS
  emit(sweep, writer, centre, VALUE(found[0]));
#else
#pragma unroll
  for (int column = 0; column < kMostColumns; ++column) {
    if (column >= READING.columns || !results.leads) continue;
    const i64 place = locate(out, first + column);
    writer.store(writer.narrowed(code_of(found[column]), place, WRITING), place, WRITING);
  }
#endif
}

}  // namespace tc::cuda
