"""Brings blocks along any axis of any layout to the kernels, which want them along rows."""

from collections.abc import Iterator
from math import prod

import numpy

from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._core.views import memory_order, permuted, subview
from tensorcore._quant.schemes import Scheme

CHUNK_VALUES = 1 << 20
# With fewer rows, a chunk would use too little of each cache line to repay its copy.
CHUNK_ROWS = 8


def working_order(source: Array, scheme: Scheme, axis: int) -> list[int]:
    """An order of the axes that ends with the one that blocks run along."""
    if scheme.block == "tensor":
        return memory_order(source)
    return [*(other for other in range(source.ndim) if other != axis), axis]


def restored(array: Array, order: list[int]) -> Array:
    """Undoes `permuted(array, order)`."""
    if order == sorted(order):
        return array
    return permuted(array, [order.index(axis) for axis in range(len(order))])


def block_length(shape: tuple[int, ...], scheme: Scheme, skipped: int = 0) -> int:
    """A block's length, at most a row's, once blocks run along the last axis."""
    if scheme.block == "tensor":
        return prod(shape)
    block = scheme.block_columns
    return shape[-1] if isinstance(block, str) else min(block, skipped + shape[-1])


def is_transposed(array: Array) -> bool:
    """Whether its rows are strided, and a chunk holds enough of them to repay a copy."""
    shape, fastest = array.shape, memory_order(array)[-1]
    if fastest == len(shape) - 1 or shape[-1] == 1:
        return False
    return min(CHUNK_VALUES // shape[-1], shape[fastest]) >= CHUNK_ROWS


def chunks(values: Array, view: BlockView) -> Iterator[tuple[Array, BlockView]]:
    """Views of whole rows of both, of about CHUNK_VALUES values each."""
    shape = values.shape
    rows = CHUNK_VALUES // shape[-1]
    # A chunk takes whole axes while they fit, then a part of the next.
    axis = len(shape) - 2
    while axis > 0 and shape[axis] <= rows:
        rows //= shape[axis]
        axis -= 1
    for outer in numpy.ndindex(shape[:axis]):
        for start in range(0, shape[axis], rows):
            key = (*outer, slice(start, start + rows))
            yield subview(values, key), view.map(lambda plane: subview(plane, key))  # noqa: B023
