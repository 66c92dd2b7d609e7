"""From codes and scales to floats."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView, Encoded, block_view
from tensorcore._core.views import broadcast_view, permuted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._ops.cast.convert import cast_into, copied, reshape
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.quantize.layout import (
    CHUNK_VALUES,
    block_length,
    chunks,
    is_transposed,
    restored,
    working_order,
)
from tensorcore._ops.quantize.planes import ALL
from tensorcore._quant.schemes import Scheme


def dequantize(q: Encoded, target: DType) -> Any:
    """The values of a quantized tensor. The result's memory runs along the blocks."""
    _check_target(target)
    codes = q._planes["codes"]
    order = working_order(codes, q.scheme, q.axis)
    shape = codes.shape
    values = allocate_shaped(type(codes), target, [shape[axis] for axis in order], codes.device)
    _fill_whole(values, q, order)
    return restored(values, order)


def _fill_whole(values: Array, q: Encoded, order: list[int]) -> None:
    """`values` has the axes of `q` in that order."""
    scheme = q._scheme
    if scheme.permuted:
        _fill_permuted(restored(values, order), q)
        return
    view = _in_order(q._block_view or q._new_block_view(), order)
    if view.block_rows == 1:
        _fill(values, view, scheme, 0)
    else:
        _fill_tiles(values, view, scheme)


def _fill_tiles(values: Array, view: BlockView, scheme: Scheme) -> None:
    """A tile's rows get an axis of their own, along which its scale is broadcast."""
    assert view.scales is not None
    *outer, length, _ = values.shape
    whole, rest = divmod(length, view.block_rows)
    for first, tiles, rows in ((0, whole, view.block_rows), (whole, 1, rest)):
        if tiles * rows == 0:
            continue
        start, shape = first * view.block_rows, (*outer, tiles, rows)
        own = (..., slice(start, start + tiles * rows), ALL)
        out, codes = (
            reshape(subview(array, own), (*shape, array.shape[-1]), False)
            for array in (values, view.codes)
        )
        spread = partial(_spread, tiles=slice(first, first + tiles), shape=shape)
        planes = view._replace(codes=view.scales).map(spread)
        _fill(out, planes._replace(codes=codes, block_rows=1), scheme, 0)


def _spread(plane: Array, tiles: slice, shape: tuple[int, ...]) -> Array:
    return broadcast_view(subview(plane, (..., tiles, None, ALL)), (*shape, plane.shape[-1]))


def _fill_permuted(values: Array, q: Any) -> None:
    """Decodes some rows at a time as they are stored, and gathers their columns."""
    from tensorcore._ops.quantize.regrouping import in_stored_order

    if values.size == 0:
        return
    stored, places = in_stored_order(q)
    others = [axis for axis in range(q.ndim) if axis != q.axis]
    keys: list[Any] = [...]
    if others:
        axis = max(others, key=q.shape.__getitem__)
        step = max(CHUNK_VALUES * q.shape[axis] // q.size, 1)
        keys = [(*(ALL,) * axis, slice(at, at + step)) for at in range(0, q.shape[axis], step)]
    for key in keys:
        chunk = gather(dequantize(stored[key], values.dtype), q.axis, (places,), (None,))
        cast_into(subview(values, key), chunk, "nearest_even", "native")


def dequantize_into(q: Any, tile: Array, corner: Sequence[int]) -> None:
    """Fills a tile with the values from the index `corner` on. On a GPU it may split a block."""
    _check_target(tile.dtype)
    check_same_device(q.codes, tile)
    key = [slice(start, start + size) for start, size in zip(corner, tile.shape, strict=True)]
    codes = subview(q.codes, tuple(key))
    if codes.shape != tile.shape:
        raise ValueError(f"{q!r} has no tile of shape {tile.shape} at {corner}")
    if not q.scheme.is_simple:
        part = _window(q, key)
        order = working_order(part.codes, part.scheme, part.axis)
        _fill_whole(permuted(tile, order), part, order)
        return
    skipped = corner[q.axis] % q.scheme.block if isinstance(q.scheme.block, int) else 0
    key[q.axis] = slice(corner[q.axis] - skipped, key[q.axis].stop)
    order = working_order(codes, q.scheme, q.axis)
    view = _in_order(block_view(q[tuple(key)])._replace(codes=codes), order)
    _fill(permuted(tile, order), view, q.scheme, skipped)


def _window(q: Any, key: list[slice]) -> Any:
    """`q[key]`, quantized even if it starts inside a block."""
    from tensorcore._ops.quantize.slicing import taken

    columns = range(q.shape[q.axis])[key[q.axis]]
    rows = q[(*key[: q.axis], ALL, *key[q.axis + 1 :])]
    return rows if len(columns) == q.shape[q.axis] else taken(rows, columns, q.axis)


def _check_target(target: DType) -> None:
    if not is_float(target) or target.lanes != 1:
        raise TypeError(f"dequantize gives a real float format with one lane, not {target}")


def _in_order(view: BlockView, order: list[int]) -> BlockView:
    return view if order == sorted(order) else view.map(lambda plane: permuted(plane, order))


def _fill(values: Array, view: BlockView, scheme: Scheme, skipped: int) -> None:
    if values.size == 0:
        return
    backend = backend_of(values.device)
    view = view._replace(axis=values.ndim - 1, block=block_length(values.shape, scheme, skipped))
    if backend.quantizes_on_host and view.tensor_scale is not None:
        view = view._replace(tensor_scale=None, fixed_scale=to_scalar(view.tensor_scale))
    if not (backend.quantizes_on_host and is_transposed(view.codes)):
        backend.dequantize(values, view, scheme, skipped)
        return
    for out, chunk in chunks(values, view):
        backend.dequantize(out, chunk._replace(codes=copied(chunk.codes)), scheme, skipped)
