"""A scheme as the parameters of the kernels that fit scales by least squares.

_csrc/shared/block_fit.h has the method, and the tuples here are the structs of fit_params.h.
"""

from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy

from tensorcore._backend.plans.quantize import (
    NEGATIVE,
    NOT_FINITE,
    SCALE_OVERFLOW,
    encoding_type,
)
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, is_bool, is_float, is_integer
from tensorcore._quant.ranges import (
    FLOAT32,
    FLOAT64,
    Grid,
    ceiling_of,
    compute_type,
    grid_of,
    overflow_threshold,
)
from tensorcore._quant.schemes import Scheme

# Beyond these many values, a vector's lanes or a warp's threads share one super-block.
SHORT_BLOCK, SHORT_SUPER_BLOCK = 1024, 16384


class FitSearch(NamedTuple):
    first_trial: float = 0.0
    trial_step: float = 0.0
    super_step: float = 0.0
    trials: int = 0
    refits: int = 0
    neighbours: int = 0
    super_trials: int = 0


class FitParams(NamedTuple):
    element: Grid
    scale: Grid
    super_scale: Grid
    tensor_scale: float
    ceiling: float
    product_ceiling: float
    scale_limit: float
    round_up_below: float
    search: FitSearch
    levels: int
    offset: bool
    has_super_scales: bool
    signed_scales: bool
    both_signs: bool


class FitLayout(NamedTuple):
    """Lengths in values. Where no block is short, the whole array counts as one row."""

    row_length: int
    block: int
    super_block: int
    super_blocks: int  # in the array
    is_long: bool


def is_fitted(scheme: Scheme) -> bool:
    """Whether a scheme takes these kernels, and not those that choose by a block's extremes."""
    if scheme.is_affine:
        return True
    # One block for a tensor gains next to nothing by its sign, and needs all threads to share it.
    if scheme.scale_rule != "search" or scheme.zero_point or scheme.block == "tensor":
        return False
    scale = grid_of(scheme.scale_format)
    has_spare_code = is_integer(scheme.element) and grid_of(scheme.element).lowest < 0
    return has_spare_code and scale.lowest < 0 and scale.eps < 1


def layout_of(shape: tuple[int, ...], size: int, view: BlockView) -> FitLayout:
    """A block is no longer than a row, unless all blocks are whole and run on through rows."""
    block = view.block
    super_block = block if view.super_scales is None else min(view.super_block, shape[-1])
    length = size if block > shape[-1] or shape[-1] % super_block == 0 else shape[-1]
    if super_block % block:
        length = shape[-1]
    is_long = block > SHORT_BLOCK or super_block > SHORT_SUPER_BLOCK
    return FitLayout(
        length, block, super_block, size // length * -(-length // super_block), is_long
    )


class FitPlan:
    """How to quantize one source format, in blocks of this length.

    `errors` has the status flags that would raise, and `codebook` is `CodebookLevels`' table.
    """

    def __init__(
        self,
        scheme: Scheme,
        source: DType,
        block: int,
        tensor_scale: float,
        saturates: bool,
        weighted: bool,
    ) -> None:
        self.params = params = _fit_params(scheme, source, block, tensor_scale, weighted)
        self.compute = _fitting_type(scheme, source, params)
        self.codebook = _table(scheme.codebook or (0.0,), self.compute)
        self.errors = 0 if finfo(outer_format(scheme)).has_nan else NOT_FINITE
        if not saturates:
            self.errors |= NEGATIVE * _may_lose_sign(params, source)
            self.errors |= SCALE_OVERFLOW * _may_overflow(params, source)


plan_fit = lru_cache(256)(FitPlan)


def outer_format(scheme: Scheme) -> DType:
    """The float format of the super-scales, or of the scales if there are none."""
    return (scheme.scale if isinstance(scheme.scale, Scheme) else scheme).scale_format


def _extent(grid: Grid) -> float:
    return max(grid.highest, -grid.lowest)


def _fitting_type(scheme: Scheme, source: DType, params: FitParams) -> DType:
    if not scheme.is_affine:
        return encoding_type(scheme, source, params.tensor_scale)
    extents = [_extent(params.element), _extent(params.scale) if params.has_super_scales else 1]
    in_range = all(2**-8 <= extent <= 2**16 for extent in extents)
    return compute_type(source) if in_range else FLOAT64


def _table(codebook: tuple[float, ...], compute: DType) -> numpy.ndarray:
    levels, codes = numpy.unique(codebook, return_index=True)
    midpoints = numpy.concatenate([[-inf], (levels[1:] + levels[:-1]) / 2]).astype(compute.name)
    # Rounding must not take a midpoint up to the level above, or that level would be passed over.
    midpoints = numpy.where(midpoints < levels, midpoints, numpy.roll(levels, 1))
    return numpy.array([levels, midpoints, codes], compute.name)


def _may_lose_sign(params: FitParams, source: DType) -> bool:
    is_signed = not is_bool(source) and grid_of(source).lowest < 0
    shifts_down = params.offset and min(params.scale.lowest, params.super_scale.lowest) < 0
    no_negatives = params.element.lowest >= 0 and not shifts_down
    return (is_signed and no_negatives) or (params.element.highest <= 0 and not params.offset)


def _may_overflow(params: FitParams, source: DType) -> bool:
    """Whether the source's format has values that might be too large for the scheme."""
    largest = 1 if is_bool(source) else _extent(grid_of(source))
    ends = [abs(end) for end in (params.element.lowest, params.element.highest) if end]
    if params.offset:
        # An offset can be as large as any value, and larger if the levels lie far from zero.
        width = params.element.highest - params.element.lowest
        ends = [width / 2, 1 / (1 + 2 * abs(params.element.lowest) / width)]
    reach = _extent(params.scale) if params.has_super_scales else 1
    limit = min(ends) * reach * params.scale_limit * params.tensor_scale
    return largest > min(limit, params.product_ceiling * (1 + 2**-18))


def _floats(grid: Grid) -> Grid:
    return Grid(*map(float, grid))


def _fit_params(
    scheme: Scheme, source: DType, block: int, tensor_scale: float, weighted: bool
) -> FitParams:
    levels = sorted(set(scheme.codebook or ()))
    element = Grid(0, 1, levels[0], levels[-1]) if levels else grid_of(scheme.element)
    scale, outer = grid_of(scheme.scale_format), outer_format(scheme)
    searches = scheme.scale_rule == "search"
    is_symmetric = (
        levels == [-level for level in reversed(levels)] and element.lowest == -element.highest
    )
    is_two_sided = element.lowest < 0 < element.highest
    signed = searches and scale.lowest < 0 and is_two_sided and not (is_symmetric or scheme.offset)
    ceiling = ceiling_of(source)
    product_ceiling = ceiling_of(FLOAT32) if scheme.is_affine else ceiling_of(FLOAT64)
    if not scheme.is_affine and compute_type(source) is FLOAT32:
        product_ceiling = ceiling_of(FLOAT32)
    # Subnormal scales and powers of two lie so far apart that rounding down would clip much.
    round_up_below = finfo(scheme.scale_format).smallest_normal if scale.eps else 1
    if scheme.scale_rule == "ceil" or scale.eps == 1:
        round_up_below = inf
    return FitParams(
        element=_floats(element),
        scale=_floats(scale),
        super_scale=_floats(grid_of(outer)),
        tensor_scale=tensor_scale,
        ceiling=min(ceiling, product_ceiling),
        product_ceiling=product_ceiling,
        scale_limit=overflow_threshold(outer),
        round_up_below=float(round_up_below),
        search=_search(scheme, len(levels) or 1 << scheme.element.bits, block, weighted)
        if searches
        else FitSearch(),
        levels=len(levels),
        offset=scheme.offset,
        has_super_scales=scheme.super_block is not None,
        signed_scales=signed,
        # Evenly spaced levels are the same under either sign, but for the one at the end.
        both_signs=signed and bool(levels),
    )


def _search(scheme: Scheme, levels: int, block: int, weighted: bool) -> FitSearch:
    """Which scales to try. The counts are where more stop paying, on normal and trained weights."""
    scale = grid_of(scheme.scale_format)
    if is_float(scheme.element):
        # A float's steps are widest at its ends, which is where the trials differ.
        element = grid_of(scheme.element)
        levels = round(2 * element.highest / element.step_at(element.highest))
    # How many steps between levels a block's extreme may stop short of the last, or pass it.
    if scheme.offset:
        extent, short, past = levels - 1.0, 1.0, 0.55
        trials = 3 if levels <= 4 else 5
    else:
        extent, short, past = levels / 2, min(max(levels / 10, 1.5), 10), 0.85
        trials = 1 if levels == 2 else 6 if scheme.codebook else min(max(levels // 2, 4), 12)
    # The longer a block is, the more of its tail it pays to clip, and the more rounds that takes.
    doublings = max(block.bit_length() - 6, 0)
    past += doublings * (0.3 if scheme.offset else 0.6)
    refits = (scheme.offset or weighted or doublings > 0) + min(doublings, 3)
    # A few heavy columns decide a block's error, and the scale that suits them may lie far off.
    if weighted and trials > 1:
        short, past, trials = 1.5 * short, 3 * past, (2 if scheme.offset else 3) * trials
    first, last = -min(short / extent, 0.25), min(past / extent, 3)
    nested, reach = scheme.super_block is not None, _extent(scale)
    super_trials = 16 if weighted else 4 if levels <= 8 else 8
    return FitSearch(
        first_trial=first,
        trial_step=(last - first) / max(trials - 1, 1),
        super_step=0.35 * scale.step_at(reach) / reach if nested else 0.0,
        trials=trials,
        refits=refits if trials > 1 else 0,
        neighbours=6 if weighted and nested else 2,
        super_trials=super_trials if nested else 0,
    )
