// Quantization parameters: a scheme as plain numbers, from _backend/plans/quantize.py.
#pragma once

namespace tc {

// The finite values of a format. An integer format has `eps` 0 and `finest` 1.
struct Grid {
  double eps;     // the step in the binade of 1
  double finest;  // the smallest step
  double lowest;
  double highest;
};

// One way to choose a block's scale.
struct ScaleRule {
  double double_above;    // a power-of-two scale doubles if extent / scale exceeds this
  double round_up_below;  // any other scale rounds up if it is below this, and else to nearest
  double multiplier;
};

// A block's extent is its largest magnitude, or with a zero point half its range.
struct QuantParams {
  Grid element;
  Grid scale;
  double tensor_scale;
  double full_extent;  // the element format's extent
  double ceiling;      // no dequantized value may exceed this
  double scale_limit;  // a block that needs a larger scale overflows the scale's format

  bool zero_point;
  double lowest_zero_point;
  double highest_zero_point;
  double least_relative_scale;  // keeps the zero point of a block far from zero in its format
  double zero_point_reach;      // the largest magnitude that a zero point can offset

  // Whether values are multiplied by 1 / tensor scale / block scale, or divided by the product.
  bool reciprocal;
};

// A value is (code - zero point) x (block scale x `inner`) x `outer`.
struct Decoding {
  double inner;
  double outer;
  bool to_odd;  // round to odd, so that the cast to a narrower format avoids double rounding
};

// kRangeWithZero widens the range to include zero, and is quick where no value is negative.
enum Measure { kMagnitude, kFiniteMagnitude, kRange, kRangeWithZero };

// Status flags. _backend/plans/quantize.py has the same values.
constexpr int kNotFinite = 1;
constexpr int kBeyondFloat32 = 2;  // so near the ends of float32 that arithmetic needs float64
constexpr int kScaleOverflow = 4;
constexpr int kNegative = 8;  // for an unsigned element with no zero point

}  // namespace tc
