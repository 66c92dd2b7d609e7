"""From codes and scales to floats."""

from collections.abc import Sequence
from typing import Any

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView, Encoded, block_view
from tensorcore._core.views import permuted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.quantize.layout import (
    block_length,
    chunks,
    is_transposed,
    restored,
    working_order,
)
from tensorcore._quant.schemes import Scheme


def dequantize(q: Encoded, target: DType) -> Any:
    """The values of a quantized tensor. The result's memory runs along the blocks."""
    _check_target(target)
    view = block_view(q)
    order = working_order(view.codes, q.scheme, q.axis)
    view = _in_order(view, order)
    values = allocate_shaped(type(view.codes), target, view.codes.shape, q.device)
    _fill(values, view, q.scheme, 0)
    return restored(values, order)


def dequantize_into(q: Any, tile: Array, corner: Sequence[int]) -> None:
    """Fills a tile with the values from the index `corner` on. On a GPU it may split a block."""
    _check_target(tile.dtype)
    check_same_device(q.codes, tile)
    key = [slice(start, start + size) for start, size in zip(corner, tile.shape, strict=True)]
    codes = subview(q.codes, tuple(key))
    if codes.shape != tile.shape:
        raise ValueError(f"{q!r} has no tile of shape {tile.shape} at {corner}")
    skipped = corner[q.axis] % q.scheme.block if isinstance(q.scheme.block, int) else 0
    key[q.axis] = slice(corner[q.axis] - skipped, key[q.axis].stop)
    order = working_order(codes, q.scheme, q.axis)
    view = _in_order(block_view(q[tuple(key)])._replace(codes=codes), order)
    _fill(permuted(tile, order), view, q.scheme, skipped)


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
