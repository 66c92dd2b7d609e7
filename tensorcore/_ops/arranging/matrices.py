"""Triangles and diagonals of the last two axes."""

from operator import index
from typing import Any, TypeVar

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted, split_lanes, split_parts
from tensorcore._ops.arranging import codes
from tensorcore._ops.arranging.indexing import select
from tensorcore._ops.cast import copied, reshape
from tensorcore._ops.delegate import delegate
from tensorcore._ops.importing import operand

_A = TypeVar("_A", bound=Array)


def matrix_shape(x: Array, name: str) -> tuple[int, int]:
    if x.ndim < 2:
        raise ValueError(f"{name} needs two axes or more, but the shape is {x.shape}")
    return x.shape[-2], x.shape[-1]


def _triangle(x: _A, k: int, upper: bool) -> _A:
    rows, columns = matrix_shape(x, "triu" if upper else "tril")
    if x.size == 0:
        return copied(x)
    k = min(max(index(k), -rows), columns)
    scalars = split_parts(split_lanes(x))

    def clear(library: Any, values: Any) -> Any:
        # Each row of the mask is the one above it, shifted; so one vector holds them all.
        diagonals = library.arange(1 - rows, columns)
        kept = diagonals >= k if upper else diagonals <= k
        mask = library.lib.stride_tricks.sliding_window_view(kept, columns)[::-1]
        return library.multiply(values, mask[(..., *[None] * (values.ndim - x.ndim))], order="C")

    cleared: _A = codes.from_codes(delegate(clear, codes.to_codes(scalars)), scalars.dtype)
    return reshape(reinterpreted(reshape(cleared, -1), x.dtype), x.shape)


def tril(x: _A, /, *, k: int = 0) -> _A:
    """Each matrix with zero bits above diagonal `k`, which counts up from the main one."""
    x = operand(x)
    return _triangle(x, k, upper=False)


def triu(x: _A, /, *, k: int = 0) -> _A:
    """Each matrix with zero bits below diagonal `k`, which counts up from the main one."""
    x = operand(x)
    return _triangle(x, k, upper=True)


def diagonal(x: _A, /, *, offset: int = 0) -> _A:
    """A copy of each matrix's diagonal. `offset` counts up from the main one."""
    x = operand(x)
    rows, columns = matrix_shape(x, "diagonal")
    offset = min(max(index(offset), -rows), columns)
    picked = numpy.arange(max(-offset, 0), min(rows, columns - offset))
    return select(x, (..., picked, picked + offset))
