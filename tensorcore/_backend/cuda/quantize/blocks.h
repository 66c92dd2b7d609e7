// Where the blocks of an array lie, when they run along its last axis.
//
// ALIGNED says that each run lies in one block. With that, PACKED says that the array which a
// kernel reads is one aligned, contiguous row; and a REGULAR_BLOCK other than 0 is the length of
// every block, in an array that counts as one row.
#pragma once

#include "elementwise/map.h"
#include "shared/block_scale.h"

namespace tc::cuda {

// a / b for a, b >= 0. The usual cases need no division.
TC_INLINE i64 quotient(i64 a, i64 b) {
  if (a < b) return 0;
  return (b & (b - 1)) == 0 ? a >> __popcll(b - 1) : i64(u64(a) / u64(b));
}

// Some consecutive values, by row-major index.
struct ValueRange {
  i64 start;
  i64 length;
};

struct Cursor {
  i64 block;
  i64 left;         // values in it, counting this one
  i64 rest_of_row;  // values after it
};

// The blocks of one array. It arrives as a launch's `Parameters`.
struct Blocking {
  i64 size;
  i64 length;   // of a row
  i64 block;    // the length of a whole one
  i64 per_row;  // blocks
  i64 blocks;
  i64 skipped;  // values of each row's first block that lie before the array
  i64 across;   // the number of rows, if they run across memory; else 0
  i64 chunks;   // of each block, for a kernel that splits long blocks

  // Reorders tasks, of which each row has `in_row`, so that neighbours read neighbouring memory.
  TC_INLINE i64 in_memory_order(i64 task, i64 in_row) const {
    if (REGULAR_BLOCK || across == 0) return task;
    const i64 column = quotient(task, across);
    return (task - column * across) * in_row + column;
  }

  // Where the run with this number starts.
  TC_INLINE i64 run_start(i64 number) const {
    return kRun * (length % kRun ? number : in_memory_order(number, length / kRun));
  }

  TC_INLINE Cursor cursor_at(i64 index) const {
    if (REGULAR_BLOCK) return {i64(u64(index) / max(REGULAR_BLOCK, 1)), REGULAR_BLOCK, 0};
    const i64 row = quotient(index, length), column = index - row * length;
    const i64 within = quotient(column + skipped, block);
    const i64 end = min((within + 1) * block - skipped, length);
    return {row * per_row + within, end - column, length - end};
  }

  TC_INLINE Cursor next_block(const Cursor& cursor) const {
    const bool new_row = cursor.rest_of_row == 0;
    const i64 room = new_row ? length : cursor.rest_of_row;
    const i64 left = min(new_row ? block - skipped : block, room);
    return {cursor.block + 1, left, room - left};
  }

  TC_INLINE ValueRange values_of(i64 number) const {
    if (REGULAR_BLOCK) return {number * REGULAR_BLOCK, REGULAR_BLOCK};
    const i64 row = quotient(number, per_row), column = (number - row * per_row) * block;
    return {row * length + column, min(block, length - column)};
  }

  // A chunk of a short block may have a length below 1.
  TC_INLINE ValueRange values_of_chunk(i64 chunk, i64 chunk_length) const {
    const i64 number = quotient(chunk, chunks), before = (chunk - number * chunks) * chunk_length;
    const ValueRange whole = values_of(number);
    return {whole.start + before, min(chunk_length, whole.length - before)};
  }
};

// How many of `left` values a run takes.
TC_INLINE int run_count(i64 left) { return ALIGNED ? kRun : int(min(left, i64(kRun))); }

TC_INLINE Run read_run(const View& view, int bits, i64 first, int count) {
  if (!PACKED) return load_run(view, bits, first, count);
  return load_packed_run(view.data + (view.offset >> 3) + u64(first) / kRun * bits, bits);
}

// Maps each code of a run through what `for_block(number)` gives for its block.
template <class ForBlock>
TC_INLINE Run map_by_block(const Blocking& blocking, i64 first, int count, Run run,
                           ForBlock for_block) {
  Cursor cursor = blocking.cursor_at(first);
  auto function = for_block(cursor.block);
  if (ALIGNED) {
#pragma unroll
    for (u64& code : run.codes) code = function(code);
    return run;
  }
#pragma unroll 1
  for (int j = 0; j < kRun; ++j, --cursor.left) {
    if (cursor.left == 0 && j < count) {
      cursor = blocking.next_block(cursor);
      function = for_block(cursor.block);
    }
    shift_run(run, function(run.codes[0]));
  }
  return run;
}

template <class F>
TC_INLINE F read_value(const View& view, const Format& format, i64 index) {
  return decode<F>(load_code(view.data, locate(view, index), format.bits), format);
}

}  // namespace tc::cuda
