// One pass of a fused function. PROGRAM is its steps, as source.py writes them with these helpers.
//
// The shape has AXES axes, and a row runs along the last. If the program reduces (BY_ROWS), a
// thread group takes each row, or each segment of SEGMENT values if that is not 0. Otherwise each
// thread takes one run.
#include "elementwise/operations.h"
#include "reduce/thread_groups.h"
#include "shared/fused_reducers.h"

namespace tc::cuda {

// As in runtime/launch.py. `words` holds the sizes, then each array's offset and strides in bits,
// Python numbers and random bits.
struct Operands {
  u8* inputs[96];
  u8* outputs[32];
  i64 words[376];
};

// A thread's share of the work: the runs of one row that start at begin, begin + step and so on.
struct Span {
  i64 row, begin, end, step;
  i64 index[AXES];  // of the row, then of the segment
  bool active;
};

TC_INLINE Span find_span(const i64* sizes, i64 rows, const ThreadGroup& group) {
  const i64 columns = sizes[AXES - 1], length = BY_ROWS ? SEGMENT : kRun;
  const i64 parts = length ? (columns + length - 1) / max(length, i64(1)) : 1;
  Span span;
  span.active = group.number < rows * parts;
  span.row = AXES == 1 ? 0 : i64(u64(group.number) / u64(parts));
  const i64 part = group.number - span.row * parts;
  span.begin = part * length + group.member * kRun;
  span.end = !span.active ? 0 : length ? min(columns, (part + 1) * length) : columns;
  span.step = group.size * kRun;
  span.index[AXES - 1] = BY_ROWS ? part : 0;
  i64 outer = span.row;
#pragma unroll
  for (int axis = AXES - 2; axis >= 0; --axis) {
    const i64 next = axis ? i64(u64(outer) / u64(sizes[axis])) : 0;
    span.index[axis] = outer - next * sizes[axis];
    outer = next;
  }
  return span;
}

// One row of an array. If `packed`, each whole run of it is contiguous and aligned.
struct Row {
  u8* data;
  i64 bit, step;
  int bits;
  bool packed;

  TC_INLINE Row(u8* base, const i64* layout, const Span& span, const Format& format, bool is_packed)
      : data(base), bit(layout[0]), step(layout[AXES]), bits(format.bits), packed(is_packed) {
#pragma unroll
    for (int axis = 0; axis < AXES - 1; ++axis) bit += span.index[axis] * layout[1 + axis];
  }

  // These two are for an array with one value for each row or segment.
  TC_INLINE u64 load(const Span& span) const {
    return span.active ? load_code(data, bit + span.index[AXES - 1] * step, bits) : 0;
  }
  TC_INLINE void store(const Span& span, u64 code) const {
    store_code(data, bit + span.index[AXES - 1] * step, bits, code);
  }

  TC_INLINE Run load(i64 column, int count) const {
    if (packed && count == kRun) {
      return load_packed_run(data + (bit >> 3) + column / kRun * bits, bits);
    }
    Run run{};
    if (count == kRun) {
#pragma unroll
      for (int j = 0; j < kRun; ++j)
        run.codes[j] = load_code(data, bit + (column + j) * step, bits);
      return run;
    }
#pragma unroll 1
    for (int j = 0; j < kRun; ++j) {
      shift_run(run, j < count ? load_code(data, bit + (column + j) * step, bits) : 0);
    }
    return run;
  }

  TC_INLINE void store(i64 column, int count, Run run) const {
    if (packed && count == kRun) {
      return store_packed_run(data + (bit >> 3) + column / kRun * bits, bits, run);
    }
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
      store_code(data, bit + (column + j) * step, bits, run.codes[0]);
      shift_run(run, 0);
    }
  }
};

// The greatest value is the least once kFlip has reversed the order.
template <template <class> class Kind, u64 kFlip = 0>
struct Reduction {
  Kind<double> reducer;
  typename Kind<double>::S state;
  double centre;

  TC_INLINE Reduction(i64 columns, u64 centre_code) : centre(value_of<double>(centre_code)) {
    reducer.settings = {~u64(0), kFlip, columns, 1, 1.0};
    state = reducer.identity();
  }
  TC_INLINE void add(double x) { state = reducer.merge(state, reducer.lift(x, {centre, 0})); }
  TC_INLINE u64 finish(const ThreadGroup& group) const {
    return code_of(reducer.finish(merge_group(reducer, group, state), centre));
  }
};

TC_INLINE u32 random_word_of(const i64* words, i64 index) {
  return random_word({u64(words[0]), u64(words[1]), u64(words[2])}, index);
}

#define FOR_EACH_RUN for (i64 column = span.begin; column < span.end; column += span.step)
#define FOR_EACH_VALUE _Pragma("unroll") for (int j = 0; j < kRun; ++j)

// `first` is the row-major index that the first value's random bits have.
TC_KERNEL(256, 2) fused(Operands operands, i64 rows, i64 first, int size_shift) {
  const i64* words = operands.words;
  const i64 columns = words[AXES - 1];
  const ThreadGroup group = group_of(0, BY_ROWS ? size_shift : 0);
  const Span span = find_span(words, rows, group);
  PROGRAM
}

}  // namespace tc::cuda
