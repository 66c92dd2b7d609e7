"""Joins, gathers and reshapes quantized tensors plane by plane, without dequantizing them."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeVar

import numpy

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import broadcast_view, permuted
from tensorcore._dtypes.limits import holds
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import delegate
from tensorcore._ops.elementwise.functions import multiply
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.indexing import advanced
from tensorcore._ops.manipulation.assembly import concat
from tensorcore._quant.schemes import Scheme

Q = TypeVar("Q", bound=Encoded)
FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")


def _by_row(scheme: Scheme) -> Scheme:
    return scheme.replace(block="row") if scheme.block == "tensor" else scheme


def can_concat_rows(first: Encoded, second: Encoded) -> bool:
    """Whether blocks run along the rows of both, and their formats and 0-d planes agree."""

    def encoding(q: Encoded) -> object:
        planes = [part.dtype if part.ndim else to_scalar(part) for part in q.planes().values()]
        return _by_row(q.scheme), q.axis, planes

    return first.axis != 0 and encoding(first) == encoding(second)


def concat_rows(tensors: Sequence[Q]) -> Q:
    """Joins tensors along axis 0, given `can_concat_rows`. A "tensor" block becomes "row"."""
    first = tensors[0]
    scheme, planes = _by_row(first.scheme), first.planes()
    for plane in scheme.planes:
        if plane.block:
            shaped = [(q._planes[plane.role], plane.shape(q.shape, q.axis)) for q in tensors]
            planes[plane.role] = concat([broadcast_view(*each) for each in shaped])
    return first._with_planes(planes, scheme)


def fold_tensor_scale(q: Q) -> Q:
    """The tensor scale multiplied into float64 block scales, if that is exact; otherwise `q`."""
    planes = q.planes()
    scales, factor = planes["scales"], planes.pop("tensor_scale", None)
    if factor is None or not (holds(FLOAT32, scales.dtype) and holds(FLOAT32, factor.dtype)):
        return q
    planes["scales"] = multiply(converted(scales, FLOAT64), converted(factor, FLOAT64))
    return q._with_planes(planes, q.scheme.replace(scale=FLOAT64, tensor_scale=False))


def take(q: Q, indices: Array, axis: int) -> Q:
    """The slices at 1-D `indices`. Along the blocked axis, each value becomes its own block."""
    planes: dict[str, Any] = q.planes()
    for plane in q.scheme.planes:
        extent = plane.extents(q.ndim, q.axis)[axis] if plane.block else "tensor"
        if isinstance(extent, int):
            # The codes come first, so a bad index has raised before it is wrapped here.
            entries = indices if extent == 1 else _block_indices(indices, q.shape[axis], extent)
            planes[plane.role] = advanced.take(planes[plane.role], entries, axis=axis)
    splits = axis == q.axis and isinstance(q.scheme.block, int)
    return q._with_planes(planes, q.scheme.replace(block=1) if splits else q.scheme)


def _block_indices(indices: Array, length: int, block: int) -> Any:
    return delegate(lambda library, at: at.astype(library.int64) % length // block, indices)


def as_matrix(q: Q, rows: Sequence[int], columns: Sequence[int]) -> Q:
    """Merges two groups of axes into a matrix's two. It is a view where the strides allow."""
    groups, side, length = (rows, columns), int(q.axis in columns), q.shape[q.axis]
    shape = tuple(prod(q.shape[axis] for axis in group) for group in groups)
    block, planes = q.scheme.block, q.planes()
    if block == "row":
        block = max(length, 1)
    # Merging must leave each block contiguous and whole, or else each value becomes its own block.
    splits = block != "tensor" and (
        groups[side][-1] != q.axis or (len(groups[side]) > 1 and length % block != 0)
    )
    scheme = q.scheme.replace(block=1 if splits else block)
    for plane in scheme.planes:
        if plane.block:
            part = planes[plane.role]
            if splits and plane.block != (1,):
                part = part[(slice(None),) * q.axis + (numpy.arange(length) // block,)]
            part = permuted(part, (*rows, *columns))
            planes[plane.role] = reshape(part, plane.shape(shape, side))
    return q._with_planes(planes, scheme, side)
