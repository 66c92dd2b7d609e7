"""A complex GEMV as one real matmul.

The general path multiplies real and imaginary parts separately, so it reads the matrix four times.
Here the matrix is viewed as real and read once, and only the few rows are rearranged.
"""

from collections.abc import Callable
from typing import Any

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.views import permuted, split_parts, subview
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, copied, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.functions import add, negative, subtract

Multiply = Callable[..., Any]

_FORMATS = (dtype("complex64"), dtype("complex128"))
_MOST_ROWS = 16
_FEWEST_WEIGHTS = 1 << 13  # with fewer, rearranging takes longer than it saves
_MOST_BYTES = 32 << 20  # of what is rearranged


def complex_gemv(a: Array, b: Array, multiply: Multiply) -> Array | None:
    """`a @ b` for two arrays of one complex format, or None if they do not suit."""
    # Narrower parts would be rounded twice.
    if a.dtype not in _FORMATS or not {a.ndim, b.ndim} <= {1, 2}:
        return None
    lhs = a if a.ndim == 2 else subview(a, None)
    rhs = b if b.ndim == 2 else subview(b, (..., None))
    flipped = rhs.size < lhs.size
    rows, weights = (_transposed(rhs), _transposed(lhs)) if flipped else (lhs, rhs)
    (count, k), columns = rows.shape, weights.shape[1]
    if (
        not backend_of(a.device).prefers_real_gemv()
        or k != weights.shape[0]
        or not 0 < count <= min(_MOST_ROWS, columns // 4)
        or weights.size < _FEWEST_WEIGHTS
        or count * (k + columns) * a.dtype.bits // 4 > _MOST_BYTES
    ):
        return None

    if (real := _side_by_side(weights)) is not None:
        fill = _along_n
    elif (real := _side_by_side(_transposed(weights))) is not None:
        fill = _along_k
    else:
        return None
    result = allocate_shaped(type(a), a.dtype, (lhs.shape[0], rhs.shape[1]), a.device)
    fill(split_parts(_transposed(result) if flipped else result), split_parts(rows), real, multiply)
    return reshape(result, (*a.shape[:-1], *b.shape[1:]))


def _along_k(out: Array, rows: Array, weights: Array, multiply: Multiply) -> None:
    """A weight's two parts are consecutive along K. They meet (re, -im) and then (im, re)."""
    count, k, _ = rows.shape
    paired = allocate_shaped(type(rows), rows.dtype, (count, 2, k, 2), rows.device)
    cast_into(subview(paired, (..., 0)), _swapped(rows))
    cast_into(_part(paired, 1, 1), subview(rows, (..., 0)))
    negative(subview(rows, (..., 1)), out=_part(paired, 0, 1))
    multiply(reshape(paired, (count, 2, 2 * k)), _transposed(weights), out=_swapped(out))


def _along_n(out: Array, rows: Array, weights: Array, multiply: Multiply) -> None:
    """A weight's parts are two columns, and a row's are two rows."""
    count, columns, _ = out.shape
    sums = reshape(multiply(copied(_swapped(rows)), weights), (count, 2, columns, 2))
    subtract(_part(sums, 0, 0), _part(sums, 1, 1), out=subview(out, (..., 0)))
    add(_part(sums, 0, 1), _part(sums, 1, 0), out=subview(out, (..., 1)))


def _side_by_side(matrix: Array) -> Array | None:
    """A real view with twice the columns, if the strides allow one."""
    try:
        return reshape(split_parts(matrix), (matrix.shape[0], -1), copy=False)
    except ValueError:
        return None


def _part(values: Array, of_row: int, of_weight: int) -> Array:
    return subview(values, (slice(None), of_row, slice(None), of_weight))


def _transposed(matrix: Array) -> Array:
    return permuted(matrix, (1, 0))


def _swapped(parts: Array) -> Array:
    return permuted(parts, (0, 2, 1))
