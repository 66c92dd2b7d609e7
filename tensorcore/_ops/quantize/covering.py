"""Room for stochastic rounding in schemes with zero points or offsets.

Those are rounded to nearest, which shifts a block's codes and can leave one of its extremes
outside them. So the scales are taken from each block's extremes, moved outward by that much.
"""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.views import broadcast_view, permuted
from tensorcore._dtypes.limits import is_integer
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.composites import clip
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.manipulation.assembly import concat, stack
from tensorcore._ops.quantize.layout import restored
from tensorcore._ops.quantize.regrouping import by_row, varied, with_float_scales, without_tiles
from tensorcore._ops.quantize.rounding import block_views
from tensorcore._ops.reduce import functions as reductions
from tensorcore._quant.ranges import FLOAT64, ceiling_of, grid_of
from tensorcore._quant.schemes import Scheme


def widened_extremes(q: Any, source: Array) -> tuple[Array, Scheme]:
    """Two values for each block of `q`, and the scheme in which each such pair is a block."""
    order = [*(axis for axis in range(q.ndim) if axis != q.axis), q.axis]
    views = list(block_views(by_row(without_tiles(with_float_scales(q))), source))
    least, greatest = (
        concat([converted(extreme(view.values, axis=-1), FLOAT64) for view in views], axis=-1)
        for extreme in (reductions.min, reductions.max)
    )
    margins = where((least == 0) & (greatest == 0), 0, permuted(_margins(q), order))
    ceiling = ceiling_of(source.dtype)
    pairs = clip(stack([least - margins, greatest + margins], axis=-1), -ceiling, ceiling)
    block = q.scheme.block if isinstance(q.scheme.block, str) else (q.scheme.block_rows, 2)
    scheme = varied(q.scheme, block=block, permuted=False, scale_rule="ceil")
    return restored(reshape(pairs, (*least.shape[:-1], -1)), order), scheme


def _margins(q: Any) -> Any:
    """For each row's blocks. A NaN scale gives NaN."""
    scheme, grid = q.scheme, grid_of(q.scheme.scale_format)
    if scheme.super_block:
        one = as_array(type(q.codes), 1, scheme.scale_format, q.device)
        q = q._with_planes(q.planes() | {"offsets": broadcast_view(one, q.offsets.shape)})
    q = by_row(without_tiles(with_float_scales(q)))
    scales = converted(q.scales, FLOAT64)
    if scheme.offset:
        relative = grid.step_at(grid.highest) if scheme.super_block else grid.eps
        return abs(converted(q.offsets, FLOAT64)) * relative + 0 * scales
    # Half of the widest step, at the scale that makes room for it. One step has no such scale.
    element = grid_of(scheme.element)
    step = 1 if is_integer(scheme.element) else element.step_at(element.highest)
    steps = (element.highest - element.lowest) / step
    margins = scales * (step / 2 * steps / max(steps - 1, 1))
    return margins if q.tensor_scale is None else margins * converted(q.tensor_scale, FLOAT64)
