"""A scheme as the parameters that the quantizing kernels take, and their compute type.

The dictionaries are the structs of _csrc/shared/block_params.h.
"""

import sys
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, is_bool, is_float, is_integer
from tensorcore._quant.ranges import (
    FLOAT32,
    FLOAT64,
    MARGIN,
    binade,
    ceiling_of,
    compute_type,
    full_extent_of,
    grid_of,
    overflow_threshold,
)
from tensorcore._quant.schemes import Scheme, zero_point_format

# The kernels' status flags.
NOT_FINITE, BEYOND_FLOAT32, SCALE_OVERFLOW, NEGATIVE = 1, 2, 4, 8
# What "search" multiplies a float scale by. Clipping a little helps narrow integers, and a larger
# scale can move a block's peak to where a narrow float's values lie closer.
NEIGHBOURS = (0.8, 0.875, 0.9375, 1.0625, 1.125, 1.25, 1.5)


class SumOrder(NamedTuple):
    """The order in which every device adds a block's squared errors, so that all choose alike.

    Each `group` values give a partial sum. In blocks of `chunks_from` values or more, those are
    first added up per `chunk` values.
    """

    group: int
    chunk: int
    chunks_from: int


SUM_ORDER = SumOrder(group=2048, chunk=32768, chunks_from=262144)


class QuantizePlan:
    """How to quantize one source format. `errors` has the status flags that would raise."""

    def __init__(self, scheme: Scheme, source: DType, tensor_scale: float, saturates: bool) -> None:
        self.scheme, self.tensor_scale = scheme, tensor_scale
        self.compute = encoding_type(scheme, source, tensor_scale)
        self.may_need_float64 = self.compute is FLOAT32 and _may_exceed_float32(source)
        self.errors = 0 if finfo(scheme.scale_format).has_nan else NOT_FINITE
        if not saturates:
            self.errors |= NEGATIVE * _may_lose_sign(scheme, source)
            self.errors |= SCALE_OVERFLOW * _may_overflow_scale(scheme, source, tensor_scale)
        # By compute type: the `QuantParams`, and the scale rules to try.
        self.parameters = cache(
            lambda compute: (
                _quant_params(scheme, source, tensor_scale, compute),
                _scale_rules(scheme, compute),
            )
        )


plan_quantize = lru_cache(256)(QuantizePlan)


def _may_exceed_float32(source: DType) -> bool:
    """Whether the format has magnitudes that the kernels do not accept in float32."""
    return is_float(source) and (grid_of(source).highest > 2**80 or grid_of(source).finest < 2**-80)


def encoding_type(scheme: Scheme, source: DType, tensor_scale: float) -> DType:
    """float32 where no step can leave its range, given the magnitudes that the kernels accept."""
    element, scale = grid_of(scheme.element), grid_of(scheme.scale_format)
    in_range = (
        scheme.element.bits <= 8
        and element.finest >= 2**-32
        and 2**-1 <= full_extent_of(scheme) <= 2**16
        and holds(FLOAT32, scheme.scale_format)
        and scale.finest <= 1 <= scale.highest
        and 2**-28 <= tensor_scale <= 2**28
        and float(numpy.float32(tensor_scale)) == tensor_scale
    )
    return compute_type(source) if in_range else FLOAT64


def _highest_scale(scheme: Scheme, ceiling: float, tensor_scale: float) -> float:
    """Near the ceiling, either the scale or the largest values' codes must step down.

    The scale does if its steps are the finer. Otherwise it only leaves room for one element.
    """
    element, scale, full_extent = (
        grid_of(scheme.element),
        grid_of(scheme.scale_format),
        full_extent_of(scheme),
    )
    highest = ceiling / full_extent / tensor_scale
    if highest >= scale.highest and ceiling >= scale.highest * tensor_scale:
        return scale.highest
    is_finer = scale.step_at(highest) / element.step_at(full_extent) <= highest / full_extent
    if scheme.zero_point or not is_finer:
        highest = ceiling / element.finest / tensor_scale
    highest = max(
        min(highest, sys.float_info.max * MARGIN / tensor_scale, scale.highest), scale.finest
    )
    return highest - highest % scale.step_at(highest)


def _scale_limit(scheme: Scheme) -> float:
    scale = grid_of(scheme.scale_format)
    return scale.highest if scale.eps == 1 else overflow_threshold(scheme.scale_format)


def _zero_point_reach(scheme: Scheme) -> float:
    """A float element's blocks include zero, so only an integer's zero point can fall short."""
    if not is_integer(scheme.element):
        return inf
    element, points = grid_of(scheme.element), grid_of(zero_point_format(scheme.element))
    return min(
        (points.highest - element.highest) * grid_of(scheme.scale_format).highest,
        sys.float_info.max,
    )


def _may_overflow_scale(scheme: Scheme, source: DType, tensor_scale: float) -> bool:
    """Whether the source's format has values too large for the scheme's scales."""
    if scheme.tensor_scale is True and tensor_scale < sys.float_info.max:
        return False
    largest = 1 if is_bool(source) else max(grid_of(source).highest, -grid_of(source).lowest)
    largest /= tensor_scale
    if grid_of(scheme.scale_format).eps == 1 and largest < inf and not scheme.zero_point:
        return binade(largest) / binade(full_extent_of(scheme)) > _scale_limit(scheme)
    return largest / full_extent_of(scheme) > _scale_limit(scheme) * MARGIN


def _may_lose_sign(scheme: Scheme, source: DType) -> bool:
    """Whether the source's format has negative values, and the scheme has none."""
    is_signed = not is_bool(source) and grid_of(source).lowest < 0
    return is_signed and grid_of(scheme.element).lowest == 0 and not scheme.zero_point


def _quant_params(
    scheme: Scheme, source: DType, tensor_scale: float, compute: DType
) -> dict[str, object]:
    element, scale = grid_of(scheme.element), grid_of(scheme.scale_format)
    points, full_extent = grid_of(zero_point_format(scheme.element)), full_extent_of(scheme)
    ceiling = ceiling_of(source)
    highest = _highest_scale(scheme, ceiling * MARGIN, tensor_scale)
    shifts = scheme.zero_point and is_integer(scheme.element)
    # Multiplying by a reciprocal is exact for powers of two. Under a derived tensor scale it is
    # what makes nvfp4 agree with torchao's on values next to a tie.
    multiplies = scheme.tensor_scale is True or (
        scale.eps == 1 and tensor_scale == binade(tensor_scale)
    )
    return {
        "element": element._asdict(),
        "scale": scale._replace(lowest=scale.finest, highest=highest)._asdict(),
        "tensor_scale": tensor_scale,
        "full_extent": full_extent,
        "ceiling": ceiling,
        "scale_limit": _scale_limit(scheme),
        "zero_point": scheme.zero_point,
        "lowest_zero_point": points.lowest,
        "highest_zero_point": points.highest,
        "least_relative_scale": 4 / -points.lowest if shifts else 0,
        "zero_point_reach": _zero_point_reach(scheme),
        "reciprocal": compute is FLOAT32 and not scheme.zero_point and multiplies,
    }


def _scale_rules(scheme: Scheme, compute: DType) -> list[dict[str, object]]:
    """The rules to try. The first wins a tie."""
    # Subnormal scales lie far apart, so one that rounded down could clip a third of the range.
    normal = finfo(scheme.scale_format).smallest_normal

    def rule(above: float = inf, up: float = normal, multiplier: float = 1) -> dict[str, object]:
        return {"double_above": above, "round_up_below": up, "multiplier": multiplier}

    full_extent = full_extent_of(scheme)
    if scheme.scale_rule == "ceil":
        return [rule(full_extent, up=inf)]
    if scheme.scale_rule == "even":
        # From half a step below the next binade, the extent rounds up into it.
        step = grid_of(scheme.element).step_at(full_extent) / (2 if scheme.zero_point else 1)
        tie = numpy.array(2 * binade(full_extent) - step / 2, compute.name)
        return [rule(float(numpy.nextafter(tie, numpy.zeros_like(tie))))]
    if scheme.scale_rule == "floor":
        return [rule()]
    if finfo(scheme.scale_format).mantissa_bits == 0:
        return [rule(), rule(multiplier=2), rule(multiplier=0.5)]
    return [rule(), rule(up=inf), *(rule(up=0, multiplier=near) for near in NEIGHBOURS)]
