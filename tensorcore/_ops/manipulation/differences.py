"""Differences between neighbours."""

from __future__ import annotations

from operator import index, ne, sub
from typing import TYPE_CHECKING

import numpy

from tensorcore._core.views import broadcast_view, normalise_axis
from tensorcore._dtypes.limits import is_bool
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.elementwise.type_functions import result_type
from tensorcore._ops.exchange.importing import as_array, device_among, operand
from tensorcore._ops.manipulation.assembly import concat
from tensorcore._ops.manipulation.shapes import along

if TYPE_CHECKING:
    from tensorcore import Tensor


def _edge(x: Tensor, axis: int, values: object) -> Tensor:
    if isinstance(values, int | float | complex | list | tuple):
        format = result_type(x.dtype.scalar, *numpy.ravel(numpy.asarray(values, object)))
        values = as_array(type(x), values, format, x.device)
    edge: Tensor = operand(values, x.device)
    return edge if edge.ndim else broadcast_view(edge, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def diff(
    x: object, /, *, axis: int = -1, n: int = 1, prepend: object = None, append: object = None
) -> Tensor:
    """Each element minus the one before it along an axis, `n` times over. Booleans give `!=`.

    `prepend` and `append` first extend the axis. Python numbers there promote as in `+`.
    """
    x, n = operand(x, device_among((prepend, append))), index(n)
    axis = normalise_axis(axis, x.ndim)
    if n < 0:
        raise ValueError(f"cannot take differences {n} times")
    parts = [_edge(x, axis, part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        x = concat(parts, axis=axis)
    n, difference = min(n, x.shape[axis]), ne if is_bool(x.dtype) else sub
    for _ in range(n):
        x = difference(along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x if n else copied(x)
