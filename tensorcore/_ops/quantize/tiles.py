"""Brings tiles to the kernels that quantize, which want each block's values in a run."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import permuted, subview
from tensorcore._ops.cast.convert import reshape
from tensorcore._quant.schemes import Scheme

CHUNK_VALUES = 1 << 23


class _Run(NamedTuple):
    """Tiles of one length along an axis."""

    values: slice
    tiles: slice
    tile_count: int
    length: int


def _runs(size: int, extent: int) -> Iterator[_Run]:
    whole, rest = divmod(size, extent)
    if whole:
        yield _Run(slice(size - rest), slice(whole), whole, extent)
    if rest:
        yield _Run(slice(size - rest, size), slice(whole, whole + 1), 1, rest)


def _by_tile(array: Array, rows: _Run, columns: _Run, per_value: bool) -> Array:
    """A view whose last axes are (tile's row, tile's column, row in it, column in it)."""
    key = (rows.values, columns.values) if per_value else (rows.tiles, columns.tiles)
    lead = array.ndim - 2
    shape = (*array.shape[:lead], rows.tile_count, -1, columns.tile_count)
    split = reshape(
        subview(array, (..., *key)), (*shape, columns.length if per_value else 1), False
    )
    return permuted(split, [*range(lead + 1), lead + 2, lead + 1, lead + 3])


def _keys(shape: tuple[int, ...]) -> Iterator[tuple[int | slice, ...]]:
    """Indices of whole tiles, of about CHUNK_VALUES values each."""
    axis = len(shape) - 3
    while axis > 0 and prod(shape[axis:]) <= CHUNK_VALUES:
        axis -= 1
    step = max(CHUNK_VALUES // prod(shape[axis + 1 :]), 1)
    for outer in numpy.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def tile_chunks(arrays: dict[str, Array], scheme: Scheme) -> Iterator[dict[str, Array]]:
    """Views of "values", their "weights" and their planes, whose last two axes are one tile."""
    assert isinstance(scheme.block, tuple)
    for rows, columns in product(*map(_runs, arrays["values"].shape[-2:], scheme.block)):
        parts = {
            role: _by_tile(array, rows, columns, role in ("values", "weights", "codes"))
            for role, array in arrays.items()
        }
        for key in _keys(parts["values"].shape):
            yield {role: subview(part, key) for role, part in parts.items()}
