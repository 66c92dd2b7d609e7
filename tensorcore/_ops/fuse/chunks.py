"""Cuts a shape into chunks that each hold consecutive row-major indices."""

from collections.abc import Iterator, Sequence
from itertools import product

Index = tuple[slice, ...]


def row_major_chunks(shape: Sequence[int], most: int, whole_rows: bool = False) -> Iterator[Index]:
    """Cuts at powers of two, so that blocks are rarely split. An empty shape has one chunk."""
    lengths = [max(length, 1) for length in shape]
    steps = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        if lengths[axis] > most and not (whole_rows and axis == len(shape) - 1):
            steps[axis] = 1 << max(most, 1).bit_length() - 1
            break
        steps[axis] = lengths[axis]
        most //= lengths[axis]
    for starts in product(*map(range, [0] * len(shape), lengths, steps)):
        ends = zip(starts, steps, shape, strict=True)
        yield tuple(slice(start, min(start + step, length)) for start, step, length in ends)


def key_for(shape: Sequence[int], index: Index) -> Index:
    """What a chunk takes of an array that broadcasts to the whole."""
    parts = zip(shape, index[len(index) - len(shape) :], strict=True)
    return tuple(slice(0, 1) if length == 1 else part for length, part in parts)


def lengths_of(index: Index) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in index)


def position_of(corner: Sequence[int], shape: Sequence[int]) -> int:
    """The row-major index of an element."""
    position = 0
    for start, length in zip(corner, shape, strict=True):
        position = position * length + start
    return position
