// Each row's direction from the centre in float16, and its length. LANES threads take a row: a
// warp, or so few that a warp reads whole sectors of a column-major matrix.
// Queries also get their `offsets`. For an inner product the centre is not subtracted from them.
//
// If SPLIT, what the rounding left over is stored too, in a second `padded_width` of the row:
// after a query's direction, and before a row's. One matmul then gives both cross terms.
#include "knn/prefilter.h"
#include "runtime/sums.h"

namespace tc::cuda {

TC_KERNEL(256)
find_directions(u16* directions, i64 padded_width, double* lengths, double* offsets, Input matrix,
                const i64* listed, Span span, const double* terms, const double* centre) {
  const Rows rows(ROWS.is_listed ? listed : nullptr, span);
  // Threads past the last row repeat it and store nothing, since a whole warp takes part in a sum.
  const i64 wanted = u64(thread_number()) / LANES, width = matrix.sizes[1];
  const i64 row = min(wanted, rows.count - 1);
  const int lane = threadIdx.x % LANES;
  if (thread_number() / kWarp * (kWarp / LANES) >= rows.count) return;
  const Point point(matrix, ROWS, rows.position(row), terms_of(terms, row));
  const bool projects = Metric::kGeometry == kProjection && offsets;
  double square = 0, along_centre = 0, centre_square = 0;
  for (i64 column = lane; column < width; column += LANES) {
    const double middle = centre[column], x = point[column] - (projects ? 0 : middle);
    square = fma(x, x, square);
    along_centre = fma(x, middle, along_centre), centre_square = fma(middle, middle, centre_square);
  }
  square = group_sum(square, LANES);
  const bool has_bound = is_moderate(square);
  const double length = has_bound ? sqrt(square) : kWideNaN, scale = kDirectionLength / length;
  u16* own = directions + row * padded_width * (SPLIT ? 2 : 1);
  u16* rounded = own + (SPLIT && !offsets ? padded_width : 0);
  u16* rest = own + (SPLIT && offsets ? padded_width : 0);
  // A few lanes each store a run, so that they too fill whole sectors.
  const int each = LANES == kWarp ? 1 : kRun;
  for (i64 first = lane * each; wanted == row && first < padded_width; first += LANES * each) {
    Run high{}, low{};
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const i64 column = first + j;
      if (j >= each || !has_bound || column >= width) continue;
      const double x = (point[column] - (projects ? 0 : centre[column])) * scale;
      high.codes[j] = to_float16(float(x));
      if (SPLIT) low.codes[j] = to_float16(float(x - from_float16(u16(high.codes[j]))));
    }
    const auto store = [&](u16* to, const Run& run) {
      if (each == 1) return void(*to = u16(run.codes[0]));
      store_packed_run(reinterpret_cast<u8*>(to), 16, run);
    };
    store(rounded + first, high);
    if (SPLIT) store(rest + first, low);
  }
  double offset = 0;
  if (projects) {
    const double error_bound = wide_error(width) * length * sqrt(group_sum(centre_square, LANES));
    offset = -group_sum(along_centre, LANES) - error_bound;
  }
  if (lane != 0 || wanted != row) return;
  lengths[row] = length;
  if (offsets) offsets[row] = offset;
}

}  // namespace tc::cuda
