"""Sums over several axes at once, as one matrix product."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axes, permuted
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.exchange.importing import device_among, operand
from tensorcore._ops.matmul.rounding import matmul_keeping
from tensorcore._ops.quantize.manipulation import as_matrix

if TYPE_CHECKING:
    from tensorcore import Scheme, Tensor

Axes = int | Sequence[int]


def tensordot(
    a: object,
    b: object,
    /,
    *,
    axes: int | Sequence[Axes] = 2,
    dtype: object = None,
    precision: str | Scheme | None = None,
    allow_tf32: bool | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sums of products over the last `axes` axes of `a` and the first of `b`.

    `axes` may also be a pair: the axes of `a`, and those of `b` that match them. The result has the
    other axes of `a`, then those of `b`. Formats and the other keywords are as for `matmul`.
    """
    device = device_among((a, b, out))
    lhs, rhs = (x if isinstance(x, Encoded) else operand(x, device) for x in (a, b))
    lhs_axes, rhs_axes = _summed_axes(axes, lhs.ndim, rhs.ndim)
    if [lhs.shape[axis] for axis in lhs_axes] != [rhs.shape[axis] for axis in rhs_axes]:
        raise ValueError(
            f"the axes {lhs_axes} of the shape {lhs.shape} and the axes {rhs_axes} of the "
            f"shape {rhs.shape} differ in length"
        )
    rows, row_shape = _as_matrix(lhs, lhs_axes)
    columns, column_shape = _as_matrix(rhs, rhs_axes)
    options = {"dtype": dtype, "precision": precision, "allow_tf32": allow_tf32}
    product = matmul_keeping(rows, columns.T, (not lhs_axes, not rhs_axes), **options)
    result: Tensor = reshape(product, (*row_shape, *column_shape))
    if out is None:
        return result
    return result.astype(result.dtype, overflow="native", out=out)


def _summed_axes(
    axes: int | Sequence[Axes], lhs: int, rhs: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise ValueError(f"axes is a count, or a pair with the axes of each side, not {axes}")
        return normalise_axes(axes[0], lhs), normalise_axes(axes[1], rhs)
    count = operator.index(axes)
    if not 0 <= count <= min(lhs, rhs):
        raise ValueError(f"cannot sum over {count} axes of tensors that have {lhs} and {rhs}")
    return tuple(range(lhs - count, lhs)), tuple(range(count))


def _as_matrix(x: Any, summed: tuple[int, ...]) -> tuple[Any, list[int]]:
    """`x` with its kept axes as rows and its summed ones as columns; and the kept lengths."""
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    lengths = [x.shape[axis] for axis in kept]
    shape = (math.prod(lengths), math.prod(x.shape[axis] for axis in summed))
    if isinstance(x, Encoded):
        return as_matrix(x, kept, summed), lengths
    return reshape(permuted(x, (*kept, *summed)), shape), lengths
