"""Copies the rows added to an index, and joins small additions to keep its segments few."""

from collections.abc import Callable
from typing import Any

from tensorcore._core.array import Array
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.manipulation.assembly import concat
from tensorcore._ops.quantize.manipulation import can_concat_rows
from tensorcore._ops.quantize.regrouping import fold_tensor_scale

JOINED_BYTES = 1 << 22
# A segment's overhead is about this, so smaller rows gain by joining even with float64 scales.
FOLDED_BYTES = 1 << 13


def owned(rows: Any, copy: Callable[[Any], Array] = copied) -> Any:
    """Rows that share no memory with these. `copy` is applied to each plane."""
    return copy(rows) if isinstance(rows, Array) else rows.map_planes(copy)


def joined(first: Any, second: Any) -> Any:
    """Both as one matrix of the same values; or None, if they are better kept apart.

    Only matrices of similar size are joined, so each row is copied O(log n) times.
    """
    if not first.nbytes <= 2 * second.nbytes <= JOINED_BYTES:
        return None
    if isinstance(first, Array) and isinstance(second, Array):
        return concat([first, second]) if first.dtype is second.dtype else None
    if isinstance(first, Array) or isinstance(second, Array) or 0 in (first.axis, second.axis):
        return None
    pair = [first, second]
    if not can_concat_rows(*pair):
        pair = [fold_tensor_scale(q) if q.nbytes <= FOLDED_BYTES else q for q in pair]
    return first.concat(pair) if can_concat_rows(*pair) else None
