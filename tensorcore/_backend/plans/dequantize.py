"""Chooses the compute type and the order of products, so that a dequantized value rounds once.

The dictionaries are the struct `Decoding` of _csrc/shared/block_params.h.
"""

from functools import lru_cache
from math import frexp, inf
from typing import Any, NamedTuple

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, is_integer
from tensorcore._quant.ranges import (
    FLOAT32,
    FLOAT64,
    grid_of,
)
from tensorcore._quant.schemes import Scheme


class Bounds(NamedTuple):
    """Bounds on a set of numbers, known from their formats alone."""

    digits: int  # significant bits
    finest: float  # each is a multiple of this
    largest: float

    def times(self, other: "Bounds") -> "Bounds":
        # A power of two adds no digits.
        digits = self.digits + other.digits - (min(self.digits, other.digits) == 1)
        return Bounds(digits, self.finest * other.finest, self.largest * other.largest)

    def fit_float32(self, may_overflow: bool = False) -> bool:
        in_range = may_overflow or self.largest <= finfo(FLOAT32).max
        return self.digits <= 24 and self.finest >= 2**-149 and in_range


def bounds_of(format: DType) -> Bounds:
    grid = grid_of(format)
    if is_integer(format):
        digits = max(format.bits - (grid.lowest < 0), 1)
    else:
        digits = finfo(format).mantissa_bits + 1
    return Bounds(digits, grid.finest, max(grid.highest, -grid.lowest))


@lru_cache(256)
def is_exact_in_float32(scheme: Scheme) -> bool:
    """Whether float32 holds each product of a code and its scales, whatever their values."""
    if scheme.zero_point or scheme.tensor_scale or scheme.flat_scales:
        return False
    product = bounds_of(scheme.element).times(bounds_of(scheme.scale_format))
    if isinstance(scheme.scale, Scheme):
        product = product.times(bounds_of(scheme.scale.scale_format))
    return product.fit_float32()


def _step_bounds(scheme: Scheme, points: DType | None) -> Bounds:
    """The bounds of code - zero point."""
    steps = bounds_of(scheme.element)
    if points is None:
        return steps
    finest = min(steps.finest, bounds_of(points).finest)
    largest = steps.largest + bounds_of(points).largest
    return Bounds(frexp(largest / finest)[1] if largest < 2**1000 else 2000, finest, largest)


def _suits_float32(steps: Bounds, scales: Bounds, target: DType) -> bool:
    # Rounding to odd needs two bits to spare, among the subnormals too.
    spares = target is FLOAT32 or (holds(FLOAT32, target) and grid_of(target).finest >= 2**-147)
    return spares and steps.fit_float32() and scales.fit_float32()


@lru_cache(256)
def least_outer_scale(scheme: Scheme, points: DType | None, target: DType) -> float:
    """The least float32 tensor scale that can be applied last in float32; perhaps infinity."""
    steps, scales = _step_bounds(scheme, points), bounds_of(scheme.scale_format)
    product = steps.times(scales)
    if not (_suits_float32(steps, scales, target) and product.fit_float32()):
        return inf
    return 0.0 if target is FLOAT32 else 2**-124 / product.finest


def float64_decoding(scheme: Scheme, tensor_scale: float) -> dict[str, Any]:
    # Only a float64 scale can overflow before the tensor scale brings it back.
    inner, outer = (tensor_scale, 1.0) if scheme.scale is FLOAT64 else (1.0, tensor_scale)
    return {"inner": inner, "outer": outer, "to_odd": False}


@lru_cache(256)
def plan_decoding(
    scheme: Scheme, points: DType | None, tensor_scale: float, target: DType
) -> tuple[DType, dict[str, Any]]:
    """The compute type, which is float32 if a value then rounds only once, and the products."""
    steps, scales = _step_bounds(scheme, points), bounds_of(scheme.scale_format)
    with numpy.errstate(all="ignore"):
        usable = float(numpy.float32(tensor_scale)) == tensor_scale
    narrows = target is not FLOAT32
    if usable and _suits_float32(steps, scales, target):
        folded = scales.times(Bounds(1, tensor_scale, tensor_scale))
        if frexp(tensor_scale)[0] == 0.5 and folded.fit_float32():
            product = steps.times(folded)
            to_odd = narrows and not product.fit_float32(may_overflow=True)
            if not to_odd or product.finest >= 2**-149:
                return FLOAT32, {"inner": tensor_scale, "outer": 1, "to_odd": to_odd}
        least = least_outer_scale(scheme, points, target)
        if least < inf and abs(tensor_scale) >= least:
            return FLOAT32, {"inner": 1, "outer": tensor_scale, "to_odd": narrows}
    return FLOAT64, float64_decoding(scheme, tensor_scale)
