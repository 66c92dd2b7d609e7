"""Brings blocks along any axis of any layout to the kernels, which want them along rows."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import memory_order, permuted, subview
from tensorcore._ops.cast.convert import copied
from tensorcore._quant.schemes import Scheme

SLAB_VALUES = 1 << 20
# With fewer rows, a slab would use too little of each cache line to repay its copy.
SLAB_ROWS = 8


class Parts(NamedTuple):
    """The arrays of one job, with the same axes."""

    values: Array
    codes: Array
    scales: Array
    zero_points: Array | None


def scales_shape(shape: tuple[int, ...], scheme: Scheme, axis: int) -> tuple[int, ...]:
    if scheme.block == "tensor":
        return (1,) * len(shape)
    blocks = min(shape[axis], 1) if scheme.block == "row" else -(-shape[axis] // scheme.block)
    return (*shape[:axis], blocks, *shape[axis + 1 :])


def working_order(source: Array, scheme: Scheme, axis: int) -> list[int]:
    """An order of the axes that ends with the one that blocks run along."""
    if scheme.block == "tensor":
        return memory_order(source)
    return [*(other for other in range(source.ndim) if other != axis), axis]


def restored(array: Array, order: Sequence[int]) -> Array:
    """Undoes `permuted(array, order)`."""
    return permuted(array, [order.index(axis) for axis in range(len(order))])


def block_length(shape: tuple[int, ...], scheme: Scheme) -> int:
    if scheme.block == "tensor":
        return prod(shape)
    return shape[-1] if scheme.block == "row" else min(scheme.block, shape[-1])


def takes_slabs(array: Array) -> bool:
    """Whether its rows run across memory, and enough of them fit a slab."""
    shape, fastest = array.shape, memory_order(array)[-1]
    if fastest == len(shape) - 1 or shape[-1] == 1:
        return False
    return min(SLAB_VALUES // shape[-1], shape[fastest]) >= SLAB_ROWS


def slabs(parts: Parts, source: str) -> Iterator[Parts]:
    """The job whole; or, if the named part `takes_slabs`, in small transposed copies."""
    array: Array = getattr(parts, source)
    if not takes_slabs(array):
        yield parts
        return
    shape = array.shape
    rows = SLAB_VALUES // shape[-1]
    # A slab takes whole axes while they fit, then a stretch of the next.
    axis = len(shape) - 2
    while axis > 0 and shape[axis] <= rows:
        rows //= shape[axis]
        axis -= 1
    for outer in numpy.ndindex(shape[:axis]):
        for start in range(0, shape[axis], rows):
            key = (*outer, slice(start, start + rows))
            views = {
                name: subview(part, key)
                for name, part in parts._asdict().items()
                if part is not None
            }
            yield parts._replace(**{**views, source: copied(views[source])})
