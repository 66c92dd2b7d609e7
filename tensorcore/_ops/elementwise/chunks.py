"""Applies an elementwise function in chunks, where it would copy a large input whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import memory_order, permuted, subview
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import assign

CHUNK_VALUES = 1 << 20


def chunk_values(device: Device) -> int:
    return CHUNK_VALUES * backend_of(device).map_chunk_multiple()


def in_chunks(
    function: Callable[..., Array],
    operands: Sequence[Any],
    shape: Sequence[int],
    device: Device,
    out: Array | None,
) -> Any:
    """`function(*operands, out=out)`, which broadcast to `shape`."""
    steps = _chunk_shape(shape, chunk_values(device))
    for index in _indices(shape, steps):
        chunks = (_chunk(value, index) for value in operands)
        if out is None:
            first = function(*chunks)
            out = _laid_out_like(first, shape)
            assign(subview(out, index), first)
        else:
            function(*chunks, out=subview(out, index))
    return out


def _indices(shape: Sequence[int], steps: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Each chunk's index, lazily: `itertools.product` would list every start of a vast view."""
    if not shape:
        yield ()
        return
    # An empty result still has one chunk, which checks the arguments.
    for start in range(0, max(shape[0], 1), steps[0]):
        for rest in _indices(shape[1:], steps[1:]):
            yield slice(start, start + steps[0]), *rest


def _laid_out_like(chunk: Array, shape: Sequence[int]) -> Array:
    order = memory_order(chunk)
    stored = allocate_shaped(type(chunk), chunk.dtype, [shape[at] for at in order], chunk.device)
    return permuted(stored, [order.index(axis) for axis in range(len(shape))])


def _chunk_shape(shape: Sequence[int], most: int) -> list[int]:
    """Cuts the longest axes at powers of two, so that quantized blocks are rarely split."""
    steps = [max(length, 1) for length in shape]
    while prod(steps) > most:
        longest = steps.index(max(steps))
        steps[longest] = 1 << (steps[longest] - 1).bit_length() - 1
    return steps


def _chunk(value: Any, index: tuple[slice, ...]) -> Any:
    if not isinstance(value, Array | Encoded):
        return value
    array: Any = value
    own = zip(index[len(index) - array.ndim :], array.shape, strict=True)
    return array[(*(slice(None) if length == 1 else part for part, length in own), ...)]
