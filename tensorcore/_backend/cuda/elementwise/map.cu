// Casts, copies, fills and elementwise operations. Each thread takes one run of the output.
//
// FUNCTOR, declared in HEADER, maps the inputs of the loaders A, B and C to a code of the format
// RESULT, which TARGET encodes. CONTIGUOUS says that each view is one aligned, contiguous row.
// If TARGET raises, only `overflowed` is written: the first index that does not fit, then the
// result at `wanted`.
#include "elementwise/map.h"
#include HEADER

namespace tc::cuda {

template <bool kUsed>
TC_INLINE Run load_input(const View& view, const Loader& loader, i64 first, int count,
                         bool contiguous) {
  Run run{};
  if constexpr (kUsed) {
    const int bits = loader.format.bits;
    if (loader.by_value) {
#pragma unroll
      for (u64& code : run.codes) code = u64(view.offset) & low_bits(bits);
    } else if (contiguous) {
      run = load_packed_run(view.data + (view.offset >> 3) + first / kRun * bits, bits);
    } else {
      run = load_run(view, bits, first, count);
    }
  }
  return run;
}

struct Runs {
  Run a, b, c;
};

TC_INLINE Runs load_inputs(const View& a, const View& b, const View& c, i64 first, int count,
                           bool contiguous) {
  return {load_input<(FUNCTOR::kArity > 0)>(a, A, first, count, contiguous),
          load_input<(FUNCTOR::kArity > 1)>(b, B, first, count, contiguous),
          load_input<(FUNCTOR::kArity > 2)>(c, C, first, count, contiguous)};
}

template <int kNumber>
TC_INLINE u64 as_seen(u64 code, const Loader& loader) {
  return kNumber < FUNCTOR::kArity ? convert_signed(code, loader.format, loader.seen_as, 0) : 0;
}

TC_KERNEL(256)
map(Output out, Input a, Input b, Input c, i64 size, RandomBits random_bits, Parameters parameters,
    u64* overflowed, i64 wanted) {
  const i64 first = thread_number() * kRun;
  if (first >= size) return;
  const int count = int(min(size - first, i64(kRun))), bits = TARGET.format.bits;
  // With no branch between them, all of a thread's loads are in flight together.
  const bool contiguous = CONTIGUOUS && count == kRun;
  const Runs in = contiguous ? load_inputs(a, b, c, first, count, true)
                             : load_inputs(a, b, c, first, count, false);
  Run run;
  int first_overflow = kRun;
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const u64 result = FUNCTOR()(as_seen<0>(in.a.codes[j], A), as_seen<1>(in.b.codes[j], B),
                                 as_seen<2>(in.c.codes[j], C), first + j, parameters);
    const u32 word = TARGET.rounding == kStochastic ? random_word(random_bits, first + j) : 0;
    run.codes[j] = convert_signed(result, RESULT, TARGET, word);
    if (TARGET.overflow != kRaise) continue;
    if (run.codes[j] != 0) first_overflow = min(first_overflow, j);
    if (first + j == wanted) overflowed[1] = result;
  }
  if (TARGET.overflow == kRaise) {
    if (first_overflow < count) atomicMin(overflowed, u64(first + first_overflow));
  } else if (contiguous) {
    store_packed_run(out.data + (out.offset >> 3) + first / kRun * bits, bits, run);
  } else {
    store_run(out, bits, first, count, run);
  }
}

}  // namespace tc::cuda
