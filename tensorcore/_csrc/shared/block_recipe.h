// A block-scaled format as plain numbers, worked out once per call.
#pragma once

namespace tc {

// The finite values of a format. An integer format has `eps` 0 and `finest` 1.
struct Grid {
  double eps;     // the step in the binade of 1
  double finest;  // the smallest step
  double lowest;
  double highest;
};

// One way to pick a block's scale.
struct ScaleRule {
  double double_above;    // a power-of-two scale doubles if the extent over it is above this
  double round_up_below;  // any other scale rounds up if it is below this, and else to nearest
  double multiplier;
};

// A block's extent is its largest magnitude, or with a zero point half its range.
struct BlockRecipe {
  Grid element;
  Grid scale;
  double tensor_scale;
  double full_extent;  // the element format's own
  double ceiling;      // no value may come back larger than this
  double scale_limit;  // a block that needs a larger scale overflows the scale's format

  bool zero_point;
  double lowest_zero_point;
  double highest_zero_point;
  double least_relative_scale;  // keeps the zero point of a block far from zero in its format
  double zero_point_reach;      // the magnitude that they reach, before the tensor scale

  // Whether values are multiplied by 1 / tensor scale / block scale, or divided by the product.
  bool reciprocal;
};

// A value is (code - zero point) x (block scale x `inner`) x `outer`.
struct Decoding {
  double inner;
  double outer;
  bool to_odd;  // rounds so that narrowing the result rounds once in all
};

// kRangeWithZero widens the range to include zero, and is quick where no value is negative.
enum Measure { kMagnitude, kFiniteMagnitude, kRange, kRangeWithZero };

// What a block's extremes may show.
constexpr int kNotFinite = 1;
constexpr int kBeyondFloat32 = 2;  // so near the ends of float32 that arithmetic needs float64
constexpr int kScaleOverflow = 4;
constexpr int kNegative = 8;  // for an unsigned element with no zero point

}  // namespace tc
