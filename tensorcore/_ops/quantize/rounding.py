"""Chooses the codes again, under scales that are settled, by a rounding other than nearest even."""

from collections.abc import Iterator
from math import inf, prod
from typing import Any, NamedTuple

import numpy

from tensorcore._backend.plans.fit import is_fitted
from tensorcore._backend.plans.quantize import encoding_type
from tensorcore._core.array import Array
from tensorcore._core.counters import Counters
from tensorcore._core.views import broadcast_view, permuted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, converted, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.composites import clip
from tensorcore._ops.elementwise.functions import maximum, minimum
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.fuse.calls import Fused
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.quantize.regrouping import by_row, with_float_scales, without_tiles
from tensorcore._quant.ranges import FLOAT64, ceiling_of
from tensorcore._quant.schemes import Scheme

# Each chunk draws its own random bits, so every device must cut the same chunks.
CHUNK_VALUES = 1 << 20
INT16 = dtype("int16")


class _Blocks(NamedTuple):
    """Views of the same blocks, with each block along the last axis."""

    values: Any
    codes: Any
    scales: Any
    offsets: Any = None
    zero_points: Any = None


def round_codes(
    q: Any, source: Array, tensor_scale: float, rounding: str, rng: Counters | None
) -> None:
    """Overwrites the codes of `q`, which `source` was quantized to."""
    scheme = q.scheme
    is_shifted = scheme.zero_point or scheme.is_affine
    # A float32 quotient can land on a code that the value lies just beside.
    is_lenient = rounding == "stochastic" and not is_shifted
    compute = encoding_type(scheme, source.dtype, tensor_scale) if is_lenient else FLOAT64
    rounder = _Rounder(scheme, source, compute, tensor_scale)
    for blocks in block_views(by_row(without_tiles(with_float_scales(q))), source):
        for key in _keys(blocks.values.shape):
            planes = (None if plane is None else subview(plane, key[:-1]) for plane in blocks[2:])
            rounder.fill(_Blocks(blocks.values[key], blocks.codes[key], *planes), rounding, rng)


def block_views(q: Any, source: Array) -> Iterator[_Blocks]:
    """The whole blocks of all rows, and then the short ones. `q` has one float scale for each."""
    order = [*(axis for axis in range(q.ndim) if axis != q.axis), q.axis]
    arrays = {"values": source} | {
        role: plane for role, plane in q.planes().items() if role in _Blocks._fields
    }
    length = q.shape[q.axis]
    block = length if q.scheme.block == "row" else q.scheme.block
    whole, rest = divmod(length, block)
    for first, count, size in ((0, whole, block), (whole, 1, rest)):
        if count * size == 0:
            continue
        shape, views = (*(q.shape[axis] for axis in order[:-1]), count, size), {}
        for role, array in arrays.items():
            if role in ("values", "codes"):
                span = slice(first * block, first * block + count * size)
                views[role] = reshape(subview(permuted(array, order), (..., span)), shape, False)
            else:
                plane = subview(permuted(array, order), (..., slice(first, first + count), None))
                views[role] = broadcast_view(plane, (*shape[:-1], 1))
        yield _Blocks(**views)


def _keys(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    axis = next(at for at in range(len(shape)) if prod(shape[at + 1 :]) <= CHUNK_VALUES)
    step, inner = CHUNK_VALUES // prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for outer in numpy.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(at, at + 1) for at in outer), slice(start, start + step), *inner)


def _position(x: Any, divisor: Any, offset: Any, zero_point: Any, levels: tuple[float, ...]) -> Any:
    """Where a value lies among the codes, or among the indices of a codebook's sorted levels."""
    x = (x if offset is None else x - offset) / divisor
    if not levels:
        return x if zero_point is None else x + zero_point
    x = clip(x, levels[0], levels[-1])
    index = x * 0
    below, above = index + levels[0], index + levels[1]
    for number in range(1, len(levels) - 1):
        passes = x >= levels[number]
        index, below = where(passes, number, index), where(passes, levels[number], below)
        above = where(passes, levels[number + 1], above)
    return index + (x - below) / (above - below)


@Fused
def _divisors(scales: Any, tensor_scale: float) -> Any:
    return where(scales == 0, inf, scales * tensor_scale)


@Fused
def _limits(ceiling: float, *coding: Any) -> Any:
    ends = _position(-ceiling, *coding), _position(ceiling, *coding)
    return minimum(*ends), maximum(*ends)


@Fused
def _positions(values: Any, lowest: Any, highest: Any, *coding: Any) -> Any:
    return clip(_position(values.astype(lowest.dtype), *coding), lowest, highest)


class _Rounder:
    def __init__(self, scheme: Scheme, source: Array, compute: DType, tensor_scale: float) -> None:
        self.compute, self.tensor_scale = compute, tensor_scale
        self.ceiling, self.grid = ceiling_of(source.dtype), scheme.element
        # Whether a position has its value's sign, so that a cast rounds it in the right direction.
        self.keeps_sign = not (scheme.zero_point or is_fitted(scheme))
        levels, codes = numpy.unique(scheme.codebook or (), return_index=True)
        self.levels = tuple(levels.tolist())
        if self.levels:
            self.grid = INT16
            self.level_codes = as_array(type(source), codes, scheme.element, source.device)

    def fill(self, blocks: _Blocks, rounding: str, rng: Counters | None) -> None:
        scales, offsets, zero_points = (
            None if plane is None else converted(plane, self.compute) for plane in blocks[2:]
        )
        divisors = _divisors(scales, self.tensor_scale)
        coding = divisors, offsets, zero_points, self.levels
        # Rounding outward must not take a value past what its own format holds.
        limits = map(self.rounded, _limits(self.ceiling, *coding), ("up", "down"))
        positions = _positions(blocks.values, *limits, *coding)
        if rounding != "stochastic" and not self.keeps_sign:
            positions = self.directed(positions, blocks.values, divisors > 0, rounding)
        if self.levels:
            indices = cast_into(_like(positions, INT16), positions, rounding, "saturate", rng)
            codes = gather(self.level_codes, 0, (indices,), (None,))
            cast_into(blocks.codes, codes, "nearest_even", "native")
        else:
            cast_into(blocks.codes, positions, rounding, "saturate", rng)

    def rounded(self, positions: Any, rounding: str) -> Any:
        narrow = cast_into(_like(positions, self.grid), positions, rounding, "saturate")
        return converted(narrow, self.compute)

    def directed(self, positions: Any, values: Any, ascends: Any, rounding: str) -> Any:
        """Whole positions. `ascends` marks the blocks in which values rise with them."""
        below, above = self.rounded(positions, "down"), self.rounded(positions, "up")
        if rounding == "nearest_away":
            lead = (positions - below) - (above - positions)
            return where(where(lead == 0, ascends == (values > 0), lead > 0), above, below)
        rises = values < 0 if rounding == "toward_zero" else rounding == "up"
        return where(ascends == rises, above, below)


def _like(array: Array, format: DType) -> Any:
    return allocate_shaped(type(array), format, array.shape, array.device)
