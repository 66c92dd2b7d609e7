"""How a reduction's axes are shared among threads.

The split depends on the format, the shape and the strides alone, never on the GPU or on an address,
and it fixes the order in which values are merged.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.runtime.launch import RUN, WARP, blocks_for, ceiling_power

ROW_BLOCK = RUN
THREADS = 256  # kBlockThreads
ENOUGH_BLOCKS = 1024  # to fill a large GPU
LINE_BITS = 1024  # in a cache line
UNSPLIT_ROW_BLOCKS = 32  # for each thread: with no more, another launch costs more than parts save


class Axis(NamedTuple):
    """`stride` is in the source. `place_stride` is in the output, or counts argmin's indices."""

    size: int
    stride: int
    place_stride: int


NO_AXIS = Axis(1, 0, 0)


class ThreadGroups(NamedTuple):
    """Each result has `parts` groups of `size` threads, `spacing` apart in their block."""

    spacing: int
    size: int
    parts: int

    @property
    def shifts(self) -> tuple[int, int]:
        return self.spacing.bit_length() - 1, self.size.bit_length() - 1

    def blocks(self, groups: int) -> int:
        return blocks_for(groups, THREADS // self.size)


def in_memory_order(axes: Iterable[Axis]) -> list[Axis]:
    """As few axes as can be, with the most closely spaced last."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -_spacing(axis)):
        size, stride, place_stride = axis
        if merged and merged[-1][1:] == (size * stride, size * place_stride):
            merged[-1] = Axis(merged[-1].size * size, stride, place_stride)
        elif size != 1:
            merged.append(axis)
    return merged or [NO_AXIS]


def count_of(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


def _spacing(axis: Axis) -> int:
    return abs(axis.stride) or 1 << 64


def split_off_line(axes: Sequence[Axis]) -> tuple[list[Axis], Axis]:
    """The other reduced axes, and the innermost that is long enough to fill row blocks."""
    line = max(range(len(axes)), key=lambda at: (min(axes[at].size, ROW_BLOCK), at))
    return [*axes[:line], *axes[line + 1 :]] or [NO_AXIS], axes[line]


def goes_across(kept: Axis, line: Axis) -> bool:
    """Whether neighbouring results lie closer together than the values of one result."""
    return _spacing(kept) < _spacing(line)


def plan_groups(groups: int, abreast: int, row_blocks: int, gap: int, share: int) -> ThreadGroups:
    """For results of this many row blocks, whose thread groups lie `abreast` in memory.

    A thread takes about `share` row blocks if there are enough results, and fewer if not.
    `gap` is the bits between row blocks: a group's loads should cover a cache line.
    """
    spacing = min(ceiling_power(abreast), WARP)
    size = min(ceiling_power(LINE_BITS // max(gap, 1)), ceiling_power(row_blocks))
    size = min(size, WARP // spacing)
    while size * spacing < THREADS:
        is_full = groups * size >= ENOUGH_BLOCKS * THREADS
        if row_blocks < 2 * size * (share if is_full else 2):
            break
        size *= 2
    parts = 1
    if row_blocks > size * UNSPLIT_ROW_BLOCKS:
        parts = min(ENOUGH_BLOCKS // blocks_for(groups, THREADS // size), row_blocks // (4 * size))
    return ThreadGroups(spacing, size, max(parts, 1))
