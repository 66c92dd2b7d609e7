// Each row's direction from the centre in float16, and its length. A warp takes a row.
// Queries also get their `offsets`. For an inner product the centre is not subtracted from them.
#include "knn/prefilter.h"
#include "runtime/sums.h"

namespace tc::cuda {

TC_KERNEL(256)
find_directions(u16* directions, i64 padded_width, double* lengths, double* offsets, Input rows,
                const double* terms, const double* centre) {
  const i64 row = thread_number() / kWarp, width = rows.sizes[1];
  const int lane = threadIdx.x % kWarp;
  if (row >= rows.sizes[0]) return;
  const Point point(rows, ROWS, terms, row);
  const bool projects = Metric::kGeometry == kProjection && offsets;
  double square = 0, along_centre = 0, centre_square = 0;
  for (i64 column = lane; column < width; column += kWarp) {
    const double middle = centre[column], x = point[column] - (projects ? 0 : middle);
    square = fma(x, x, square);
    along_centre = fma(x, middle, along_centre), centre_square = fma(middle, middle, centre_square);
  }
  square = group_sum(square, kWarp);
  const bool has_bound = is_moderate(square);
  const double length = has_bound ? sqrt(square) : kWideNaN, scale = kDirectionLength / length;
  for (i64 column = lane; column < padded_width; column += kWarp) {
    const bool is_set = has_bound && column < width;
    const double x = is_set ? (point[column] - (projects ? 0 : centre[column])) * scale : 0;
    directions[row * padded_width + column] = to_float16(float(x));
  }
  double offset = 0;
  if (projects) {
    const double error_bound = wide_error(width) * length * sqrt(group_sum(centre_square, kWarp));
    offset = -group_sum(along_centre, kWarp) - error_bound;
  }
  if (lane == 0) lengths[row] = length;
  if (lane == 0 && offsets) offsets[row] = offset;
}

}  // namespace tc::cuda
