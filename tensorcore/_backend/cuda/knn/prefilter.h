// A lower bound on a pair's raw score, from a matmul of float16 directions. docs/cuda.md derives
// it.
#pragma once

#include "knn/distances.h"

namespace tc::cuda {

// The length of a direction. It keeps values that matter far above float16's subnormals.
constexpr double kDirectionLength = 0x1p12;

// Whether a squared length is far enough inside float64's range that no term of a bound leaves it.
TC_INLINE bool is_moderate(double square) { return square > 0x1p-800 && square < 0x1p800; }

// A row as a point: on the unit sphere, if the metric is an angle.
class Point {
 public:
  TC_INLINE Point(const View& rows, const Stored& stored, i64 position, RowTerms terms)
      : row_{rows, stored, position, terms}, scale_(1) {
    if (Metric::kGeometry != kAngle) return;
    const double square = row_.terms.square;
    scale_ = is_moderate(square) ? 1 / sqrt(square) : kWideNaN;
  }

  TC_INLINE double operator[](i64 column) const { return row_[column] * scale_; }

 private:
  Row row_;
  double scale_;
};

// The error of a float64 dot product x.y of `width` terms, relative to |x| |y|.
TC_INLINE double wide_error(i64 width) { return (width + 8) * 0x1p-48; }

// A length is |point - centre|. It is NaN if out of range, and the bound is then NaN too.
class Bound {
 public:
  // For an inner product, `offset` is a lower bound on -query.centre.
  TC_INLINE Bound(double length, double offset, i64 width)
      : length_(length), offset_(offset), error_(1.001 * 0x1p-10 + (width + 32) * 0x1p-21) {
    if (Metric::kGeometry == kAngle) offset_ = -wide_error(width);
  }

  TC_INLINE double operator()(float product, double row_length) const {
    const double cosine = fma(double(product), 1 / (kDirectionLength * kDirectionLength), error_);
    const double most = length_ * row_length * cosine;
    if (Metric::kGeometry == kProjection) return offset_ - most;
    const double half = fma(length_, length_, row_length * row_length) * (0.5 - 0x1p-30) - most;
    return Metric::kGeometry == kAngle ? half + offset_ : 2 * half;
  }

 private:
  double length_, offset_, error_;
};

}  // namespace tc::cuda
