"""A scheme as the parameters of the kernels that round with error feedback.

_csrc/shared/feedback.h has the method, and feedback_params.h the constants.
"""

from functools import lru_cache
from math import sqrt
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.plans.fit import plan_fit
from tensorcore._core.array import Array
from tensorcore._quant.ranges import FLOAT32, Grid, grid_of
from tensorcore._quant.schemes import Scheme

LONGEST_PANEL, TRIALS_AT_ONCE = 128, 4


class FeedbackParams(NamedTuple):
    element: Grid
    scale: Grid
    levels: int
    block: int
    trials: int
    wide_trials: int
    offset: bool
    zero_point: bool


class Panel(NamedTuple):
    """Contiguous float32 arrays, of which the kernels overwrite the first three."""

    codes: Array  # (columns, rows)
    errors: Array  # (columns, rows)
    blocks: Array  # (blocks, 4, rows)
    shares: Array  # (columns, columns)
    trials: Array
    codebook: Array


class FeedbackPlan(NamedTuple):
    params: FeedbackParams
    trials: NDArray[numpy.float32]
    codebook: NDArray[numpy.float32]


def shares_scales(scheme: Scheme) -> bool:
    """Whether a scale belongs to several rows."""
    return scheme.block == "tensor" or scheme.block_rows > 1


@lru_cache(256)
def plan_feedback(scheme: Scheme, length: int) -> FeedbackPlan:
    """A block that spans panels or rows keeps its scale, and then each value counts as a block."""
    block = length if isinstance(scheme.block_columns, str) else min(scheme.block_columns, length)
    searches = block <= LONGEST_PANEL and not shares_scales(scheme)
    fit = plan_fit(scheme.replace(scale_rule="search"), FLOAT32, block, 1.0, True, True)
    scale, limit = fit.params.scale, grid_of(FLOAT32).highest
    scale = scale._replace(lowest=max(scale.lowest, -limit), highest=min(scale.highest, limit))
    wide, narrow = _trials(scheme, fit.params.signed_scales and not scheme.zero_point)
    params = FeedbackParams(
        element=fit.params.element,
        scale=scale,
        levels=fit.params.levels,
        block=block if searches else 1,
        trials=len(wide + narrow) * searches,
        wide_trials=len(wide),
        offset=scheme.offset,
        zero_point=scheme.zero_point,
    )
    trials = numpy.array(wide + narrow, numpy.float32)
    return FeedbackPlan(params, trials, fit.codebook.astype(numpy.float32))


Trials = list[tuple[float, float]]


def _trials(scheme: Scheme, is_signed: bool) -> tuple[Trials, Trials]:
    """Factors for a scale, with shifts of its offset: around the given one, and around the best."""
    if grid_of(scheme.scale_format).eps == 1:
        return [(1, 0), (0.5, 0), (2, 0), (1, 0)], []
    # With more levels, a smaller change of scale is enough to round every value anew.
    levels = len(scheme.codebook or ()) or 1 << min(scheme.element.bits, 8)
    reach = min(0.7 / sqrt(levels), 0.25)
    if scheme.offset:
        return [(1, 0), *_spread(31, reach * 0.7, 0.6)], _spread(16, reach / 5, 0.2)
    wide = [(1.0, 0.0), *_spread(11, reach * 0.75, 0)]
    if is_signed:
        wide += [(-factor, 0) for factor, _ in _spread(8, reach * 0.6, 0)]
    return wide, _spread(4, reach / 15, 0)


def _spread(count: int, reach: float, shift: float) -> Trials:
    """Points that cover a rectangle evenly, by the golden ratio."""
    across = [(2 * i + 1) / count - 1 for i in range(count)]
    return [(1 + reach * x, shift * (i * 1.236068 % 2 - 1)) for i, x in enumerate(across)]
