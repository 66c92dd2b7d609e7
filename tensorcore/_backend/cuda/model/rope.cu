// Rotary embeddings of `heads` x `length` rows, with a position for each of `length`. A thread
// finds one pair's angle in float64, and turns that pair in up to `step` heads. `out` may be `x`.
#include "cast/convert.h"
#include "runtime/access.h"

namespace tc::cuda {

constexpr double kTurn = 6.283185307179586;

TC_KERNEL(256)
rope(Output out, Input x, Input positions, double base, i64 half, i64 length, i64 heads, i64 step) {
  using T = COMPUTE;
  const i64 index = thread_number(), pair = index % half, row = index / half % length;
  const i64 first = index / half / length * step, stop = min(first + step, heads);
  if (first >= heads) return;
  const u64 position = load_code(positions.data, locate(positions, row), POSITIONS.bits);
  const double frequency = __builtin_pow(base, -double(pair) / half) / kTurn;
  const double turns = decode<double>(position, POSITIONS) * frequency;
  const double angle = (turns - rint(turns)) * kTurn;
  const T cosine = T(__builtin_cos(angle)), sine = T(__builtin_sin(angle));
  for (i64 head = first; head < stop; ++head) {
    const i64 at = (head * length + row) * 2 * half + (INTERLEAVED ? 2 * pair : pair);
    const i64 other = at + (INTERLEAVED ? 1 : half);
    const T a = decode<T>(load_code(x.data, locate(x, at), SOURCE.bits), SOURCE);
    const T b = decode<T>(load_code(x.data, locate(x, other), SOURCE.bits), SOURCE);
    const int bits = OUT.format.bits;
    store_code(out.data, locate(out, at), bits, encode(a * cosine - b * sine, OUT, 0));
    store_code(out.data, locate(out, other), bits, encode(b * cosine + a * sine, OUT, 0));
  }
}

}  // namespace tc::cuda
