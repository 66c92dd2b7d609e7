// Running totals by the reducer FIRST. In each iteration, every member of a line's thread group
// takes the next eight values, and starts from the total of all that come before them.
//
// A line in parts takes two launches. With TOTALS, one only stores each part's total.
#include "reduce/loaders.h"
#include "reduce/thread_groups.h"

namespace tc::cuda {

TC_KERNEL(256)
scan(Input starts, Output out, i64 length, i64 stride, i64 place_stride, i64 part_length,
     i64 line_count, int spacing_shift, int size_shift, const double* earlier, double* partial,
     RandomBits random_bits, u64* overflowed, i64 wanted) {
  using R = FIRST<double>;
  R reducer;
  reducer.settings = {~u64(0), 0, length, 1, 1, 1, false, false, false};
  const ThreadGroup group = group_of(spacing_shift, size_shift);
  const bool spare = group.number >= line_count;
  const i64 line = spare ? 0 : group.number, start = locate(starts, line),
            place = locate(out, line);
  const Storer storer{out.data, random_bits, overflowed, wanted};
  if (LOADING.access == kContiguous) stride = LOADING.format.bits;

  R::S carry = reducer.identity();
  if (!TOTALS && blockIdx.y > 0) {
    carry = load_parts(reducer, group, earlier, line_count, line, blockIdx.y);
    carry = merge_group(reducer, group, carry);
  }
  const i64 stop = min((blockIdx.y + 1) * part_length, length);
#pragma unroll 1
  for (i64 at = blockIdx.y * part_length; at < stop; at += group.size * kRun) {
    const i64 first = at + group.member * kRun;
    const int count = spare ? 0 : int(max(min(stop - first, i64(kRun)), i64(0)));
    const Slice slice{start + first * stride, stride, place + first * place_stride, place_stride,
                      count};
    const Run run = load_slice(starts.data, slice, LOADING);
    const auto lifted = [&](int i) TC_LAMBDA {
      return reducer.lift(decoded<double>(run.codes[i], 0, LOADING), Place<double>{});
    };
    R::S own = reducer.identity(), state = carry;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) own = reducer.merge(own, lifted(i));
    }
    carry = reducer.merge(carry, TOTALS ? own : scan_group(reducer, group, own, state));
    if (TOTALS) continue;
    storer.write(slice, STORING, [&](int i) TC_LAMBDA {
      state = reducer.merge(state, lifted(i));
      return code_of(reducer.finish(state, 0));
    });
  }
  if (!TOTALS) return;
  carry = merge_group(reducer, group, carry);
  if (!spare && group.member == 0) store_part(partial, line_count, line, carry);
}

}  // namespace tc::cuda
