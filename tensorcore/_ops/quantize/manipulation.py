"""Copies, joins, gathers and reshapes quantized tensors plane by plane, keeping their values."""

from collections.abc import Sequence
from math import gcd, prod
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axis, permuted
from tensorcore._ops.cast.convert import copied, reshape
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.delegate import delegate
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.exchange.exporting import to_bytes, to_scalar
from tensorcore._ops.indexing.advanced import positions
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.manipulation import assembly
from tensorcore._ops.quantize import regrouping
from tensorcore._ops.quantize.layout import restored, working_order
from tensorcore._ops.quantize.regrouping import (
    Q,
    by_row,
    fold_tensor_scale,
    varied,
    with_block,
    with_float_scales,
    without_tiles,
)
from tensorcore._quant.planes import row_axis


def copy(q: Q) -> Q:
    """New planes, which are contiguous along the blocks."""
    order = working_order(q._planes["codes"], q.scheme, q.axis)
    planes: dict[str, Any] = q.planes()
    for plane in q.scheme.planes:
        axes = order if plane.follows_axes else range(planes[plane.role].ndim)
        planes[plane.role] = restored(copied(permuted(planes[plane.role], axes)), list(axes))
    return q._view(planes, q.axis)


def shared_planes(q: Encoded, permutation: bool = True) -> dict[str, object]:
    """The values of the planes that all rows share."""
    return {
        role: bytes(to_bytes(moved(part, device("cpu")))) if part.ndim else to_scalar(part)
        for role, part in q._planes.items()
        if not part.ndim or (permutation and role == "permutation")
    }


def _encoding(q: Encoded, permutation: bool = True) -> object:
    """All that must agree for two tensors' planes to be joined."""
    block = "row" if q.scheme.block == "tensor" else q.scheme.block
    return varied(q.scheme, scale_rule="floor", block=block), shared_planes(q, permutation)


def can_concat_rows(first: Encoded, second: Encoded) -> bool:
    """Whether blocks run along the rows of both, and they join with no plane growing."""
    formats = [[part.dtype for part in q._planes.values() if part.ndim] for q in (first, second)]
    return (
        0 != first.axis == second.axis
        and not first.scheme.flat_scales
        and len(first) % first.scheme.block_rows == 0
        and formats[0] == formats[1]
        and _encoding(first) == _encoding(second)
    )


def concat(tensors: Sequence[Q], axis: int = 0) -> Q:
    """Joins tensors, under a looser scheme if their own cannot hold the result."""
    first, shape = tensors[0], tensors[0].shape
    axis = normalise_axis(axis, len(shape))
    for q in tensors[1:]:
        check_same_device(first._planes["codes"], q._planes["codes"])
        own = q.shape
        if (len(own), own[:axis], own[axis + 1 :]) != (len(shape), shape[:axis], shape[axis + 1 :]):
            raise ValueError(f"cannot join the shapes {shape} and {own} along axis {axis}")
        if q.axis != first.axis:
            raise ValueError(f"cannot join blocks along axis {first.axis} and axis {q.axis}")
    parts = _in_one_scheme(list(tensors), axis)
    first = parts[0]
    planes: dict[str, Any] = first.planes()
    order = working_order(planes["codes"], first.scheme, first.axis)
    for plane in first.scheme.planes:
        pieces = [q._planes[plane.role] for q in parts]
        if plane.follows_axes and first.axis == len(shape) - 1:
            planes[plane.role] = assembly.concat(pieces, axis=axis)
        elif plane.follows_axes:
            pieces = [permuted(piece, order) for piece in pieces]
            planes[plane.role] = restored(assembly.concat(pieces, axis=order.index(axis)), order)
        elif plane.span == "axis" and axis == first.axis:
            planes[plane.role] = delegate(_joined_permutations, *pieces)
    return first._view(planes, first.axis)


def _joined_permutations(library: Any, *permutations: Any) -> Any:
    starts = [sum(each.size for each in permutations[:at]) for at in range(len(permutations))]
    return library.concatenate([p + start for p, start in zip(permutations, starts, strict=True)])


def _in_one_scheme(parts: list[Q], axis: int) -> list[Q]:
    """Loosens the parts until they agree, and no joint lies inside a block."""
    given, blocked = [q.scheme for q in parts], axis == parts[0].axis

    def agree() -> bool:
        first = _encoding(parts[0], not blocked)
        return all(_encoding(q, not blocked) == first for q in parts[1:])

    if not blocked and all(scheme._row_roles for scheme in given) and agree():
        return parts
    joints = gcd(*(q.shape[axis] for q in parts[:-1]))

    def loosened(q: Q) -> Q:
        if q.scheme.flat_scales or (blocked and joints % (q.scheme.super_block or 1)):
            return with_float_scales(q)
        cuts_tiles = axis == row_axis(q.ndim, q.axis) and joints % q.scheme.block_rows
        return without_tiles(q) if cuts_tiles else by_row(q)

    parts = [loosened(q) for q in parts]
    if blocked:
        extents = [q.scheme.block_columns for q in parts]
        block = gcd(joints, *(extent for extent in extents if isinstance(extent, int)))
        if block and set(extents) != {block}:
            parts = [with_block(q, block) for q in parts]
    for loosen in (without_tiles, with_float_scales, fold_tensor_scale, None):
        if agree():
            return parts
        parts = [loosen(q) for q in parts] if loosen else parts
    other = next((scheme for scheme in given if scheme != given[0]), None)
    what = "permutations" if given[0].permuted else "tensor scales"
    raise ValueError(
        f"cannot join tensors of {given[0]} and {other}; dequantize them first"
        if other
        else f"cannot join tensors whose {what} differ; dequantize them first"
    )


def take(q: Q, indices: Array, axis: int) -> Q:
    """The slices at 1-D `indices`. Along the blocked axis, each value becomes its own block."""
    if axis == q.axis:
        q = with_float_scales(q)
        if q.scheme.permuted:
            q, places = regrouping.in_stored_order(q)
            indices = gather(places, 0, (indices,), (axis,))
    planes: dict[str, Any] = q.planes()
    if axis != q.axis and (roles := q.scheme._row_roles):
        for role in roles:
            checked = axis if role == "codes" else None
            planes[role] = gather(planes[role], axis, (indices,), (checked,))
        return q._view(planes, q.axis)
    for plane in q.scheme.planes:
        extent = plane.extents(q.ndim, q.axis)[axis] if plane.follows_axes else "tensor"
        if isinstance(extent, int):
            # The codes come first, so a bad index has raised before it is wrapped here.
            entries = indices if extent == 1 else _block_indices(indices, q.shape[axis], extent)
            checked = axis if plane.role == "codes" else None
            planes[plane.role] = gather(planes[plane.role], axis, (entries,), (checked,))
        elif plane.follows_axes:
            planes[plane.role] = copied(planes[plane.role])
    scheme, columns = q.scheme, q.scheme.block_columns
    if scheme.flat_scales:
        supers = regrouping.flat_super_scales(q, indices, axis)
        scales = regrouping.flat_scales(q, planes["scales"], supers, 1)
        return regrouping.with_scales(q, planes["codes"], scales)
    if axis == q.axis and isinstance(columns, int):
        scheme = varied(scheme, block=(scheme.block_rows, 1))
    elif axis == q.axis:
        # The scales of "row" blocks are kept, but an empty row has none.
        return q._with_planes(planes)
    elif scheme.block_rows > 1 and axis == row_axis(q.ndim, q.axis):
        scheme = varied(scheme, block=columns)
    return q._view(planes, q.axis, scheme)


def _block_indices(indices: Array, length: int, block: int) -> Any:
    return delegate(lambda library, at: at.astype(library.int64) % length // block, indices)


def take_shaped(q: Q, indices: Array, axis: int) -> Q:
    """`take`, with the shape of `indices` in place of `axis`."""
    if indices.ndim == 1:
        return take(q, indices, axis)
    if axis == q.axis:
        raise ValueError(f"indices along the blocked axis must be 1-D, not {indices.shape}")
    taken = take(q, reshape(indices, -1), axis)
    shape = (*q.shape[:axis], *indices.shape, *q.shape[axis + 1 :])
    blocked, planes = q.axis + (indices.ndim - 1) * (axis < q.axis), taken.planes()
    for plane in taken.scheme.planes:
        if plane.follows_axes:
            planes[plane.role] = reshape(planes[plane.role], plane.shape(shape, blocked))
    return taken._view(planes, blocked)


def as_matrix(q: Q, rows: Sequence[int], columns: Sequence[int]) -> Q:
    """Merges two groups of axes into a matrix's two. It is a view where the strides allow."""
    groups, side, length = (rows, columns), int(q.axis in columns), q.shape[q.axis]
    shape = tuple(prod(q.shape[axis] for axis in group) for group in groups)
    is_merged = len(groups[side]) > 1
    if is_merged and q.scheme.permuted:
        q = take(q, positions(q._planes["codes"], 0, length), q.axis)
    if is_merged or q.ndim > 2:
        q = without_tiles(q)
        if q.scheme.flat_scales or (is_merged and length % (q.scheme.super_block or 1)):
            q = with_float_scales(q)
    block: Any = max(length, 1) if q.scheme.block == "row" else q.scheme.block
    # Merging must leave each block contiguous and whole, or else each value becomes its own block.
    if block != "tensor" and is_merged and (groups[side][-1] != q.axis or length % block):
        q, block = with_block(q, 1), 1
    scheme, planes = varied(q.scheme, block=block), q.planes()
    for plane in scheme.planes:
        if plane.follows_axes:
            part = permuted(planes[plane.role], (*rows, *columns))
            planes[plane.role] = reshape(part, plane.shape(shape, side))
    return q._with_planes(planes, scheme, side)
