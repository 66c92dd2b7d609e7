"""Chooses codes and scales for the least error in a layer's output, by error feedback."""

from collections.abc import Callable
from typing import Any

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.feedback import Panel, plan_feedback, shares_scales
from tensorcore._core.array import Array
from tensorcore._core.policy.resolve import policy
from tensorcore._core.views import permuted
from tensorcore._ops.cast.convert import cast_into, converted, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.matmul.functions import matmul, vecdot
from tensorcore._ops.quantize.covariance import Covariance, first_not_finite
from tensorcore._ops.quantize.regrouping import by_row, without_tiles
from tensorcore._ops.reduce import functions as reductions
from tensorcore._quant.ranges import FLOAT32, ceiling_of, grid_of
from tensorcore._quant.schemes import Scheme

# Whole rows are rounded in chunks. Each reads the factor once, so fewer rows would not repay that.
CHUNK_VALUES, CHUNK_ROWS = 1 << 20, 256


def with_feedback(
    source: Array,
    scheme: Scheme,
    axis: int,
    covariance: Covariance | Array,
    samples: object,
    quantize: Callable[..., Any],
) -> Any:
    """`quantize(importance=)` gives `source` in `scheme`, with no feedback."""
    with policy(precision="float32", rounding="nearest_even", overflow="native"):
        if not isinstance(covariance, Covariance):
            covariance = Covariance(covariance, source.shape[axis], samples, source)
        if fault := first_not_finite(source, "x"):
            raise ValueError(f"error feedback would spread NaN and infinity along a row: {fault}")
        if not source.size:
            return quantize()
        plain = quantize() if covariance.is_guarded else None
        rounder = _Rounder(scheme, covariance)
        fitted = quantize(importance=rounder.factor.importance)
        order = [*(other for other in range(source.ndim) if other != axis), axis]
        values, new = _rows(source, order), _matrix(fitted, order)
        old = None if plain is None else _matrix(plain, order)
        step = max(CHUNK_VALUES // values.shape[1], CHUNK_ROWS)
        total = 0.0
        for rows in (slice(start, start + step) for start in range(0, values.shape[0], step)):
            own = converted(values[rows], FLOAT32)
            rounder.round(own, new[rows])
            if old is None:
                continue
            excess, unit = _excess(own, new[rows], old[rows], covariance, ceiling_of(source.dtype))
            if shares_scales(scheme):
                total += float(reductions.sum(excess.astype("float64") * unit * unit))
            else:
                _take_rows(new[rows], old[rows], ~(excess < 0))
        if scheme.block == "tensor":
            codes = permuted(fitted.codes, order)
            cast_into(codes, reshape(new.codes, codes.shape))
        return fitted if plain is None or total < 0 or not shares_scales(scheme) else plain


def _rows(array: Array, order: list[int]) -> Any:
    return reshape(permuted(array, order), (-1, array.shape[order[-1]]))


def _matrix(q: Any, order: list[int]) -> Any:
    """With blocks along rows. It shares q's memory, but for scales that several rows have.

    If q is one block, its codes may be a copy too.
    """
    q = by_row(without_tiles(q))
    planes = q.planes()
    planes |= {p.role: _rows(planes[p.role], order) for p in q.scheme.planes if p.follows_axes}
    return q._with_planes(planes, q.scheme, 1)


class _Rounder:
    """The kernels take matrices transposed, with their columns in the order of the factor."""

    def __init__(self, scheme: Scheme, covariance: Covariance) -> None:
        self._like, length = covariance.matrix, covariance.matrix.shape[0]
        self._params, *tables = plan_feedback(scheme, length)
        self._tables = [self._array(table) for table in tables]
        self.factor = covariance.factor(self._params.block)
        order = self.factor.order
        self._order, self._places = self._array(order), self._array(numpy.argsort(order))
        block = length if isinstance(scheme.block_columns, str) else scheme.block_columns
        numbers = order[:: self._params.block] // min(block, length)
        self._numbers = self._array(numbers)
        per_super_block = (scheme.super_block or block) // block
        self._super_numbers = self._array(numpy.arange(numbers.max() + 1) // per_super_block)

    def round(self, values: Any, q: Any) -> None:
        """Overwrites the codes of `q`, and the scales and offsets of short blocks."""
        errors = _contiguous(values.T)[self._order]
        codes = allocate_shaped(type(values), FLOAT32, errors.shape, values.device, True)
        blocks, block, start = self._blocks(q), self._params.block, 0
        for shares in self.factor.panels:
            stop = start + shares.shape[0]
            span, numbers = slice(start, stop), self._numbers[start // block : -(-stop // block)]
            if start:
                matmul(self.factor.shares[span, :start], errors[:start], out=codes[span])
            own = blocks[numbers]
            panel = Panel(codes[span], errors[span], own, shares, *self._tables)
            backend_of(values.device).round_with_feedback(panel, self._params)
            if self._params.trials:
                blocks[numbers] = own
            start = stop
        cast_into(q.codes, _contiguous(codes[self._places].T), "nearest_even", "saturate")
        if self._params.trials:
            cast_into(q.scales, blocks[:, 0].T, "nearest_even", "saturate")
            if self._params.offset:
                cast_into(q.offsets, blocks[:, 1].T, "nearest_even", "saturate")

    def _blocks(self, q: Any) -> Any:
        """The fields of `BlockField`, with the shape (blocks, fields, rows)."""
        planes, (rows, count) = q.planes(), q.scales.shape
        blocks: Any = allocate_shaped(type(q.codes), FLOAT32, (count, 4, rows), q.device, True)
        blocks[:, 2:] = 1.0
        places = dict(scales=0, offsets=1, zero_points=1, super_scales=2, super_offsets=3)
        for role in places.keys() & planes.keys():
            plane = converted(planes[role], FLOAT32).T
            blocks[:, places[role]] = plane[self._super_numbers] if "super" in role else plane
        if q.tensor_scale is not None:
            blocks[:, 2] = q.tensor_scale
        return blocks

    def _array(self, values: Any) -> Any:
        return as_array(type(self._like), values, None, self._like.device)


def _contiguous(array: Array) -> Any:
    return cast_into(allocate_shaped(type(array), FLOAT32, array.shape, array.device), array)


def _excess(values: Any, new: Any, old: Any, covariance: Covariance, ceiling: float) -> Any:
    """How much more output error each row has in `new` than in `old`, in the square of a unit.

    Also gives each row's unit. The excess is infinite or NaN for a row that passes the ceiling,
    or the range of float32.
    """
    after, before = new.dequantize("float32"), old.dequantize("float32")
    largest = reductions.max(abs(after), axis=1)
    unit = reductions.max(abs(values), axis=1, keepdims=True) + grid_of(FLOAT32).finest
    change = (after - before) / unit
    excess = vecdot(matmul(change, covariance.matrix), (before - values) / unit * 2 + change)
    return where(largest <= min(ceiling, grid_of(FLOAT32).highest), excess, numpy.inf), unit[:, 0]


def _take_rows(q: Any, other: Any, taken: Any) -> None:
    if reductions.any(taken):
        own, others = q.planes(), other.planes()
        for role in (plane.role for plane in q.scheme.planes if plane.follows_axes):
            own[role][taken] = others[role][taken]
