"""Stores small additions to an index together, so that a search has few parts to visit."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.views import broadcast_view
from tensorcore._dtypes.limits import holds
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.elementwise.functions import multiply
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.knn.operands import FLOAT32, FLOAT64
from tensorcore._ops.manipulation.assembly import concat
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._quant.schemes import Scheme

JOINED_BYTES = 1 << 22
# A part of its own costs about this much, which is more than wider scales add to smaller rows.
FOLDED_BYTES = 1 << 13


def joined(first: Any, second: Any) -> Any:
    """Both as one matrix of the same values; or None, if they are better kept apart.

    Joining only parts of like size copies each row a few times, however they arrive.
    """
    if not first.nbytes <= 2 * second.nbytes <= JOINED_BYTES:
        return None
    if isinstance(first, Array) and isinstance(second, Array):
        return concat([first, second]) if first.dtype is second.dtype else None
    if isinstance(first, Array) or isinstance(second, Array) or 0 in (first.axis, second.axis):
        return None
    if _encoding(first) != _encoding(second):
        first, second = _folded(first), _folded(second)
    return _stacked(first, second) if _encoding(first) == _encoding(second) else None


def _encoding(rows: Any) -> object:
    zeros = None if rows.zero_points is None else rows.zero_points.dtype
    factor = None if rows.tensor_scale is None else to_scalar(rows.tensor_scale)
    return _by_row(rows.scheme), zeros, factor


def _by_row(scheme: Scheme) -> Scheme:
    return scheme.replace(block="row") if scheme.block == "tensor" else scheme


def _folded(rows: Any) -> Any:
    """A few rows with their tensor scale multiplied into the blocks' scales, if that is exact."""
    factor = rows.tensor_scale
    if factor is None or rows.nbytes > FOLDED_BYTES:
        return rows
    if not all(holds(FLOAT32, part.dtype) for part in (rows.scales, factor)):
        return rows
    scales = multiply(converted(rows.scales, FLOAT64), converted(factor, FLOAT64))
    scheme = rows.scheme.replace(scale=FLOAT64, tensor_scale=False)
    return QuantizedTensor(rows.codes, scales, scheme, 1, rows.zero_points)


def _stacked(first: Any, second: Any) -> Any:
    def field(name: str) -> Any:
        parts = [(getattr(rows, name), len(rows)) for rows in (first, second)]
        return concat([broadcast_view(part, (count, part.shape[1])) for part, count in parts])

    zeros = None if first.zero_points is None else field("zero_points")
    scheme = _by_row(first.scheme)
    return QuantizedTensor(field("codes"), field("scales"), scheme, 1, zeros, first.tensor_scale)
