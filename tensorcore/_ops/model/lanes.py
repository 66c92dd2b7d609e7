"""Runs a function whose operands broadcast on each lane of their formats."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes, subview
from tensorcore._dtypes.promotion import promote
from tensorcore._ops.delegate import with_lanes
from tensorcore._ops.manipulation.shapes import moveaxis


def lane_by_lane(function: Callable[..., Any], ndim: int, *operands: Any, **options: object) -> Any:
    """The lanes become a new first axis, before the `ndim` axes of the result."""

    def has_lanes(x: object) -> bool:
        return isinstance(x, Array) and x.dtype.lanes != 1

    def lanes_first(x: Array) -> Array:
        return moveaxis(split_lanes(subview(x, (None,) * (ndim - x.ndim))), -1, 0)

    lanes = reduce(promote, [x.dtype for x in operands if has_lanes(x)]).lanes
    result = function(*[lanes_first(x) if has_lanes(x) else x for x in operands], **options)
    return with_lanes(moveaxis(result, 0, -1), lanes)
