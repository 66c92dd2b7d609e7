"""Applies an elementwise function piece by piece, where it would copy a large input whole."""

from collections.abc import Callable, Sequence
from itertools import islice, product, repeat
from math import prod
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import memory_order, permuted, subview
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.importing import assign

PIECE_VALUES = 1 << 20


def in_pieces(function: Callable[..., Array], operands: Sequence[Any], shape: Sequence[int]) -> Any:
    """`function(*operands)`, which broadcast to `shape`. The first piece sets the layout."""
    steps = _piece_shape(shape)
    key = tuple(map(slice, steps))
    first = function(*(_piece(value, key) for value in operands))
    order = memory_order(first)
    stored = allocate_shaped(type(first), first.dtype, [shape[at] for at in order], first.device)
    out = permuted(stored, [order.index(axis) for axis in range(len(shape))])
    assign(subview(out, key), first)
    for starts in islice(product(*map(range, repeat(0), shape, steps)), 1, None):
        key = tuple(slice(start, start + step) for start, step in zip(starts, steps, strict=True))
        function(*(_piece(value, key) for value in operands), out=subview(out, key))
    return out


def _piece_shape(shape: Sequence[int]) -> list[int]:
    """The longest axes are cut, at powers of two, which the usual block lengths divide."""
    steps = [max(length, 1) for length in shape]
    while prod(steps) > PIECE_VALUES:
        longest = steps.index(max(steps))
        steps[longest] = 1 << (steps[longest] - 1).bit_length() - 1
    return steps


def _piece(value: Any, key: tuple[slice, ...]) -> Any:
    if not isinstance(value, Array | Encoded):
        return value
    array: Any = value
    own = zip(key[len(key) - array.ndim :], array.shape, strict=True)
    return array[(*(slice(None) if length == 1 else span for span, length in own), ...)]
