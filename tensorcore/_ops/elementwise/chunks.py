"""Applies an elementwise function piece by piece, where it would copy a large input whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import memory_order, permuted, subview
from tensorcore._ops.devices import allocate_shaped, on_gpu
from tensorcore._ops.exchange.importing import assign

PIECE_VALUES = 1 << 20


def piece_values(device: Device) -> int:
    """On a GPU a piece must outlast the calls that launch its kernels."""
    return PIECE_VALUES * (8 if on_gpu(device) else 1)


def in_pieces(
    function: Callable[..., Array],
    operands: Sequence[Any],
    shape: Sequence[int],
    device: Device,
    out: Array | None,
) -> Any:
    """`function(*operands, out=out)`, which broadcast to `shape`."""
    steps = _piece_shape(shape, piece_values(device))
    for key in _keys(shape, steps):
        pieces = (_piece(value, key) for value in operands)
        if out is None:
            first = function(*pieces)
            out = _laid_out_like(first, shape)
            assign(subview(out, key), first)
        else:
            function(*pieces, out=subview(out, key))
    return out


def _keys(shape: Sequence[int], steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """One at a time: `itertools.product` would first list every start of a vast view."""
    if not shape:
        yield ()
        return
    # An empty result still has one piece, which checks the arguments.
    for start in range(0, max(shape[0], 1), steps[0]):
        for rest in _keys(shape[1:], steps[1:]):
            yield slice(start, start + steps[0]), *rest


def _laid_out_like(piece: Array, shape: Sequence[int]) -> Array:
    order = memory_order(piece)
    stored = allocate_shaped(type(piece), piece.dtype, [shape[at] for at in order], piece.device)
    return permuted(stored, [order.index(axis) for axis in range(len(shape))])


def _piece_shape(shape: Sequence[int], most: int) -> list[int]:
    """The longest axes are cut, at powers of two, which the usual block lengths divide."""
    steps = [max(length, 1) for length in shape]
    while prod(steps) > most:
        longest = steps.index(max(steps))
        steps[longest] = 1 << (steps[longest] - 1).bit_length() - 1
    return steps


def _piece(value: Any, key: tuple[slice, ...]) -> Any:
    if not isinstance(value, Array | Encoded):
        return value
    array: Any = value
    own = zip(key[len(key) - array.ndim :], array.shape, strict=True)
    return array[(*(slice(None) if length == 1 else span for span, length in own), ...)]
