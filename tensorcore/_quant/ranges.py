"""The ranges of formats and schemes, and the tensor scale that follows from them."""

import sys
from functools import lru_cache
from math import frexp, inf, ldexp, nextafter
from typing import NamedTuple

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._quant.schemes import Scheme

FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")
# Leaves room under a limit for the few roundings of a kernel's float32 arithmetic.
MARGIN = 1 - 2**-20


class Grid(NamedTuple):
    """The finite values of a format."""

    eps: float
    finest: float
    lowest: float
    highest: float

    def step_at(self, value: float) -> float:
        return max(binade(value) * self.eps, self.finest)


@lru_cache(256)
def grid_of(format: DType) -> Grid:
    if is_integer(format):
        return Grid(0, 1, iinfo(format).min, iinfo(format).max)
    info = finfo(format)
    return Grid(info.eps, info.smallest_subnormal, info.min, info.max)


def binade(value: float) -> float:
    return ldexp(0.5, frexp(value)[1])


def full_extent_of(scheme: Scheme) -> float:
    grid = grid_of(scheme.element)
    return (grid.highest - grid.lowest) / 2 if scheme.zero_point else grid.highest


def compute_type(source: DType) -> DType:
    return FLOAT32 if holds(FLOAT32, source) else FLOAT64


def derived_tensor_scale(scheme: Scheme, largest: float) -> float:
    """Maps the largest magnitude to the largest element under the largest scale."""
    if largest == 0:
        return 1.0
    if largest > 2**127:
        # Just under a ceiling, so that the top block can still take the largest scale.
        format = FLOAT32 if largest <= finfo(FLOAT32).max else FLOAT64
        largest = min(largest, ceiling_of(format) * MARGIN**2)
    # A scale with float32's range needs no help, and its top would make the tensor_scale underflow.
    scale = grid_of(scheme.scale)
    top = 1 if scale.highest >= 2**64 and scale.finest <= 2**-24 else scale.highest
    tensor_scale = largest / (full_extent_of(scheme) * top)
    if finfo(FLOAT32).smallest_normal <= tensor_scale <= finfo(FLOAT32).max:
        return float(numpy.float32(tensor_scale))
    # A subnormal tensor_scale that has rounded down would clip.
    return (
        nextafter(tensor_scale, inf)
        if tensor_scale < sys.float_info.min
        else min(tensor_scale, sys.float_info.max)
    )


def overflow_threshold(format: DType) -> float:
    """Smaller magnitudes round to a finite value of the float format."""
    grid = grid_of(format)
    return min(grid.highest + grid.step_at(grid.highest) / 2, sys.float_info.max)


@lru_cache(256)
def ceiling_of(source: DType) -> float:
    """The largest dequantized magnitude that is still finite in the source format."""
    can_overflow = is_float(source) and finfo(source).has_nan
    return overflow_threshold(source if can_overflow else compute_type(source)) * MARGIN
