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
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.quantize.regrouping import by_row, with_float_scales, without_tiles
from tensorcore._ops.sort.searching import searchsorted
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


class _Levels(NamedTuple):
    """A codebook's distinct values, ascending; the gap above each; and their codes."""

    values: Any
    gaps: Any
    codes: Any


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
    for blocks in _chunks(by_row(without_tiles(with_float_scales(q))), source):
        rounder.fill(blocks, rounding, rng)


def _chunks(q: Any, source: Array) -> Iterator[_Blocks]:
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
        for key in _keys(shape):
            own = {"values": key, "codes": key}
            yield _Blocks(
                **{role: subview(view, own.get(role, key[:-1])) for role, view in views.items()}
            )


def _keys(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    axis = next(at for at in range(len(shape)) if prod(shape[at + 1 :]) <= CHUNK_VALUES)
    step, inner = CHUNK_VALUES // prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for outer in numpy.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*(slice(at, at + 1) for at in outer), slice(start, start + step), *inner)


class _Rounder:
    """A value's position is a real number: between two codes, or two indices of `levels`."""

    def __init__(self, scheme: Scheme, source: Array, compute: DType, tensor_scale: float) -> None:
        self.compute, self.tensor_scale = compute, tensor_scale
        self.ceiling, self.grid, self.levels = ceiling_of(source.dtype), scheme.element, None
        # Whether a position has its value's sign, so that a cast rounds it in the right direction.
        self.keeps_sign = not (scheme.zero_point or is_fitted(scheme))
        if scheme.codebook:
            values, codes = numpy.unique(scheme.codebook, return_index=True)
            tables = (values, compute), (numpy.diff(values), compute), (codes, scheme.element)
            self.levels = _Levels(*(as_array(type(source), *t, source.device) for t in tables))
            self.grid = INT16

    def fill(self, blocks: _Blocks, rounding: str, rng: Counters | None) -> None:
        scales: Any = converted(blocks.scales, self.compute)
        divisors = where(scales == 0, inf, scales * self.tensor_scale)
        # Rounding outward must not take a value past what its own format holds.
        ends = [self.position(end, divisors, blocks) for end in (-self.ceiling, self.ceiling)]
        lowest, highest = self.rounded(minimum(*ends), "up"), self.rounded(maximum(*ends), "down")
        values = blocks.values
        values = values if values.dtype is self.compute else converted(values, self.compute)
        positions = self.position(values, divisors, blocks)
        clip(positions, lowest, highest, out=positions)
        if rounding != "stochastic" and not self.keeps_sign:
            positions = self.directed(positions, values, divisors > 0, rounding)
        if self.levels is None:
            cast_into(blocks.codes, positions, rounding, "saturate", rng)
        else:
            indices = cast_into(_like(positions, INT16), positions, rounding, "saturate", rng)
            codes = gather(self.levels.codes, 0, (indices,), (None,))
            cast_into(blocks.codes, codes, "nearest_even", "native")

    def position(self, values: Any, divisors: Any, blocks: _Blocks) -> Any:
        if blocks.offsets is not None:
            values = values - converted(blocks.offsets, self.compute)
        scaled = values / divisors
        if blocks.zero_points is not None:
            return scaled + converted(blocks.zero_points, self.compute)
        if self.levels is None:
            return scaled
        below = searchsorted(self.levels.values[1:-1], scaled, side="right")
        level, gap = (gather(table, 0, (below,), (None,)) for table in self.levels[:2])
        return converted(below, self.compute) + clip((scaled - level) / gap, 0.0, 1.0)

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
