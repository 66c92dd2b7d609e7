"""A scheme as the numbers that the block kernels take, and the float that they may compute in.

The dictionaries are the structs of `_csrc/shared/block_recipe.h` and `kernels/blocks/table.h`.
"""

import sys
from functools import lru_cache
from math import frexp, inf, ldexp, nextafter
from typing import Any, NamedTuple

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_bool, is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._quant.schemes import Scheme, zero_point_format

FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")
# What "search" multiplies a float scale by. Clipping a little helps narrow integers, and a larger
# scale can move a block's peak to where a narrow float's values lie closer.
NEIGHBOURS = (0.8, 0.875, 0.9375, 1.0625, 1.125, 1.25, 1.5)
# Leaves room under a limit for the few roundings of a kernel's float32 arithmetic.
MARGIN = 1 - 2**-20


class Grid(NamedTuple):
    """The finite values of a format."""

    eps: float
    finest: float
    lowest: float
    highest: float

    def step_at(self, value: float) -> float:
        return max(_binade(value) * self.eps, self.finest)


@lru_cache(256)
def _grid(format: DType) -> Grid:
    if is_integer(format):
        return Grid(0, 1, iinfo(format).min, iinfo(format).max)
    info = finfo(format)
    return Grid(info.eps, info.smallest_subnormal, info.min, info.max)


def _binade(value: float) -> float:
    return ldexp(0.5, frexp(value)[1])


def _full_extent(scheme: Scheme) -> float:
    grid = _grid(scheme.element)
    return (grid.highest - grid.lowest) / 2 if scheme.zero_point else grid.highest


def lanes_for(source: DType) -> DType:
    return FLOAT32 if holds(FLOAT32, source) else FLOAT64


def derived_tensor_scale(scheme: Scheme, largest: float) -> float:
    """Maps the largest magnitude to the largest element under the largest scale."""
    if largest == 0:
        return 1.0
    if largest > 2**127:
        # Just under a ceiling, so that the top block can still take the largest scale.
        format = FLOAT32 if largest <= finfo(FLOAT32).max else FLOAT64
        largest = min(largest, _ceiling(format) * MARGIN**2)
    # A scale with float32's range needs no help, and its top would make the factor underflow.
    scale = _grid(scheme.scale)
    top = 1 if scale.highest >= 2**64 and scale.finest <= 2**-24 else scale.highest
    factor = largest / (_full_extent(scheme) * top)
    if finfo(FLOAT32).smallest_normal <= factor <= finfo(FLOAT32).max:
        return float(numpy.float32(factor))
    # A subnormal factor that has rounded down would clip.
    return (
        nextafter(factor, inf) if factor < sys.float_info.min else min(factor, sys.float_info.max)
    )


def may_pass_float32(source: DType) -> bool:
    """Whether the format has magnitudes that the kernels do not accept in float32 lanes."""
    return is_float(source) and (_grid(source).highest > 2**80 or _grid(source).finest < 2**-80)


def encoding_lanes(scheme: Scheme, source: DType, factor: float) -> DType:
    """float32 where no step can leave its range, given the magnitudes that the kernels accept."""
    element, scale = _grid(scheme.element), _grid(scheme.scale)
    in_range = (
        scheme.element.bits <= 8
        and element.finest >= 2**-32
        and 2**-1 <= _full_extent(scheme) <= 2**16
        and holds(FLOAT32, scheme.scale)
        and scale.finest <= 1 <= scale.highest
        and 2**-28 <= factor <= 2**28
        and float(numpy.float32(factor)) == factor
    )
    return lanes_for(source) if in_range else FLOAT64


def _overflow_threshold(format: DType) -> float:
    """Smaller magnitudes round to a finite value of the float format."""
    grid = _grid(format)
    return min(grid.highest + grid.step_at(grid.highest) / 2, sys.float_info.max)


@lru_cache(256)
def _ceiling(source: DType) -> float:
    """The most that a value may come back as, to be finite in the format that it came from."""
    can_overflow = is_float(source) and finfo(source).has_nan
    return _overflow_threshold(source if can_overflow else lanes_for(source)) * MARGIN


def _highest_scale(scheme: Scheme, ceiling: float, factor: float) -> float:
    """Near the ceiling, either the scale or the largest values' codes must step down.

    The scale does if its steps are the finer. Otherwise it only leaves room for one element.
    """
    element, scale, full_extent = _grid(scheme.element), _grid(scheme.scale), _full_extent(scheme)
    highest = ceiling / full_extent / factor
    if highest >= scale.highest and ceiling >= scale.highest * factor:
        return scale.highest
    is_finer = scale.step_at(highest) / element.step_at(full_extent) <= highest / full_extent
    if scheme.zero_point or not is_finer:
        highest = ceiling / element.finest / factor
    highest = max(min(highest, sys.float_info.max * MARGIN / factor, scale.highest), scale.finest)
    return highest - highest % scale.step_at(highest)


def _scale_limit(scheme: Scheme) -> float:
    scale = _grid(scheme.scale)
    return scale.highest if scale.eps == 1 else _overflow_threshold(scheme.scale)


def _zero_point_reach(scheme: Scheme) -> float:
    """A float element's blocks include zero, so only an integer's zero point can fall short."""
    if not is_integer(scheme.element):
        return inf
    element, points = _grid(scheme.element), _grid(zero_point_format(scheme.element))
    return min((points.highest - element.highest) * _grid(scheme.scale).highest, sys.float_info.max)


def may_overflow_scale(scheme: Scheme, source: DType, factor: float) -> bool:
    """Whether the source's format has values too large for the scheme's scales."""
    if scheme.tensor_scale is True and factor < sys.float_info.max:
        return False
    largest = (1 if is_bool(source) else _bounds(source).largest) / factor
    if _grid(scheme.scale).eps == 1 and largest < inf and not scheme.zero_point:
        return _binade(largest) / _binade(_full_extent(scheme)) > _scale_limit(scheme)
    return largest / _full_extent(scheme) > _scale_limit(scheme) * MARGIN


def may_lose_sign(scheme: Scheme, source: DType) -> bool:
    """Whether the source's format has negative values, and the scheme has none."""
    is_signed = not is_bool(source) and _grid(source).lowest < 0
    return is_signed and _grid(scheme.element).lowest == 0 and not scheme.zero_point


@lru_cache(256)
def recipe(scheme: Scheme, source: DType, factor: float, lanes: DType) -> dict[str, object]:
    element, scale = _grid(scheme.element), _grid(scheme.scale)
    points, full_extent = _grid(zero_point_format(scheme.element)), _full_extent(scheme)
    ceiling = _ceiling(source)
    highest = _highest_scale(scheme, ceiling * MARGIN, factor)
    shifts = scheme.zero_point and is_integer(scheme.element)
    # Multiplying by a reciprocal is exact for powers of two. Under a derived tensor scale it is
    # what makes nvfp4 agree with torchao's on values next to a tie.
    multiplies = scheme.tensor_scale is True or (scale.eps == 1 and factor == _binade(factor))
    return {
        "element": element._asdict(),
        "scale": scale._replace(lowest=scale.finest, highest=highest)._asdict(),
        "tensor_scale": factor,
        "full_extent": full_extent,
        "ceiling": ceiling,
        "scale_limit": _scale_limit(scheme),
        "zero_point": scheme.zero_point,
        "lowest_zero_point": points.lowest,
        "highest_zero_point": points.highest,
        "least_relative_scale": 4 / -points.lowest if shifts else 0,
        "zero_point_reach": _zero_point_reach(scheme),
        "reciprocal": lanes is FLOAT32 and not scheme.zero_point and multiplies,
    }


@lru_cache(256)
def scale_rules(scheme: Scheme, lanes: DType) -> list[dict[str, object]]:
    """The rules to try. The first wins a tie."""
    # Subnormal scales lie far apart, so one that rounded down could clip a third of the range.
    normal = finfo(scheme.scale).smallest_normal

    def rule(above: float = inf, up: float = normal, multiplier: float = 1) -> dict[str, object]:
        return {"double_above": above, "round_up_below": up, "multiplier": multiplier}

    full_extent = _full_extent(scheme)
    if scheme.scale_rule == "ceil":
        return [rule(full_extent, up=inf)]
    if scheme.scale_rule == "even":
        # From half a step below the next binade, the extent rounds up into it.
        step = _grid(scheme.element).step_at(full_extent) / (2 if scheme.zero_point else 1)
        tie = numpy.array(2 * _binade(full_extent) - step / 2, lanes.name)
        return [rule(float(numpy.nextafter(tie, numpy.zeros_like(tie))))]
    if scheme.scale_rule == "floor":
        return [rule()]
    if finfo(scheme.scale).mantissa_bits == 0:
        return [rule(), rule(multiplier=2), rule(multiplier=0.5)]
    return [rule(), rule(up=inf), *(rule(up=0, multiplier=near) for near in NEIGHBOURS)]


class Bounds(NamedTuple):
    """What is known of some numbers without looking at them."""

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


def _bounds(format: DType) -> Bounds:
    grid = _grid(format)
    digits = format.bits if is_integer(format) else finfo(format).mantissa_bits + 1
    return Bounds(digits, grid.finest, max(grid.highest, -grid.lowest))


def _step_bounds(scheme: Scheme, points: DType | None) -> Bounds:
    """Of a code less its zero point."""
    steps = _bounds(scheme.element)
    if points is None:
        return steps
    finest = min(steps.finest, _bounds(points).finest)
    largest = steps.largest + _bounds(points).largest
    return Bounds(frexp(largest / finest)[1] if largest < 2**1000 else 2000, finest, largest)


def _suits_float32(steps: Bounds, scales: Bounds, target: DType) -> bool:
    # Rounding to odd needs two bits to spare, among the subnormals too.
    spares = target is FLOAT32 or (holds(FLOAT32, target) and _grid(target).finest >= 2**-147)
    return spares and steps.fit_float32() and scales.fit_float32()


@lru_cache(256)
def least_outer_factor(scheme: Scheme, points: DType | None, target: DType) -> float:
    """From what size a float32 tensor scale can be applied last in float32; perhaps infinity."""
    steps, scales = _step_bounds(scheme, points), _bounds(scheme.scale)
    product = steps.times(scales)
    if not (_suits_float32(steps, scales, target) and product.fit_float32()):
        return inf
    return 0.0 if target is FLOAT32 else 2**-124 / product.finest


def wide_decoding(scheme: Scheme, factor: float) -> dict[str, Any]:
    # Only a float64 scale can overflow before the tensor scale brings it back.
    inner, outer = (factor, 1.0) if scheme.scale is FLOAT64 else (1.0, factor)
    return {"inner": inner, "outer": outer, "to_odd": False}


@lru_cache(256)
def decoding(
    scheme: Scheme, points: DType | None, factor: float, target: DType
) -> tuple[DType, dict[str, Any]]:
    """The lanes and the order of products: float32 where a value then rounds only once."""
    steps, scales = _step_bounds(scheme, points), _bounds(scheme.scale)
    with numpy.errstate(all="ignore"):
        usable = float(numpy.float32(factor)) == factor
    narrows = target is not FLOAT32
    if usable and _suits_float32(steps, scales, target):
        folded = scales.times(Bounds(1, factor, factor))
        if frexp(factor)[0] == 0.5 and folded.fit_float32():
            product = steps.times(folded)
            to_odd = narrows and not product.fit_float32(may_overflow=True)
            if not to_odd or product.finest >= 2**-149:
                return FLOAT32, {"inner": factor, "outer": 1, "to_odd": to_odd}
        least = least_outer_factor(scheme, points, target)
        if least < inf and abs(factor) >= least:
            return FLOAT32, {"inner": 1, "outer": factor, "to_odd": narrows}
    return FLOAT64, wide_decoding(scheme, factor)
