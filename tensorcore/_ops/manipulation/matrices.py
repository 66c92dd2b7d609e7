"""Triangles and diagonals of the last two axes."""

from __future__ import annotations

from operator import ge, index, le
from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted, split_lanes, split_parts
from tensorcore._dtypes.limits import finfo, is_float
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, copied, reshape
from tensorcore._ops.delegate import delegate
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.indexing.advanced import positions
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.sort import codes

if TYPE_CHECKING:
    from tensorcore import Tensor


def matrix_shape(x: Array, name: str) -> tuple[int, int]:
    if x.ndim < 2:
        raise ValueError(f"{name} needs two axes or more, but the shape is {x.shape}")
    return x.shape[-2], x.shape[-1]


def _triangle(x: Tensor, k: int, upper: bool) -> Tensor:
    rows, columns = matrix_shape(x, "triu" if upper else "tril")
    if is_float(x.dtype) and finfo(x.dtype).min > 0:
        x = converted(x, dtype("float32").with_lanes(x.dtype.lanes))  # its own has no zero
    if x.size == 0:
        return copied(x)
    k = min(max(index(k), -rows), columns)
    scalars = split_parts(split_lanes(x))
    keeps = ge if upper else le

    def clear(library: Any, values: Any) -> Any:
        result = library.empty(values.shape, values.dtype)
        if library is not numpy:
            mask = keeps(library.arange(columns), library.arange(k, k + rows)[:, None])
        else:
            # Each row of the mask is the one above it, shifted; so one vector holds them all.
            kept = keeps(library.arange(1 - rows, columns), k)
            mask = library.lib.stride_tricks.sliding_window_view(kept, columns)[::-1]
        mask = mask[(..., *[None] * (values.ndim - x.ndim))]
        return library.multiply(values, mask, out=result)

    cleared: Tensor = codes.from_codes(delegate(clear, codes.to_codes(scalars)), scalars.dtype)
    return reshape(reinterpreted(reshape(cleared, -1), x.dtype), x.shape)


def tril(x: object, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`, which counts up from the main one."""
    x = operand(x)
    return _triangle(x, k, upper=False)


def triu(x: object, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`, which counts up from the main one."""
    x = operand(x)
    return _triangle(x, k, upper=True)


def diagonal(x: object, /, *, offset: int = 0) -> Tensor:
    """A copy of each matrix's diagonal. `offset` counts up from the main one."""
    x = operand(x)
    rows, columns = matrix_shape(x, "diagonal")
    offset = min(max(index(offset), -rows), columns)
    start, stop = max(-offset, 0), min(rows, columns - offset)
    indexed = positions(x, start, stop), positions(x, start + offset, stop + offset)
    return gather(x, x.ndim - 2, indexed, (None, None))
