"""How a reduction's axes are shared among threads.

A plan depends on the format, the shape and the strides alone, never on the GPU or on an address,
and it fixes the order in which values are joined.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.runtime.launch import RUN, WARP, blocks_for, ceiling_power

BAND = RUN
THREADS = 256  # kTeamBlock
ENOUGH_BLOCKS = 1024  # to fill a large GPU
LINE_BITS = 1024  # of the cache
UNCUT_BANDS = 32  # for each thread: with no more, another launch costs more than parts save


class Axis(NamedTuple):
    """Its stride is in the source. That of its places is in the output, or counts indices."""

    size: int
    stride: int
    place_stride: int


NO_AXIS = Axis(1, 0, 0)


class Teams(NamedTuple):
    """Each result has `parts` teams of `size` threads, which are `spacing` apart in their block."""

    spacing: int
    size: int
    parts: int

    @property
    def shifts(self) -> tuple[int, int]:
        return self.spacing.bit_length() - 1, self.size.bit_length() - 1

    def blocks(self, teams: int) -> int:
        return blocks_for(teams, THREADS // self.size)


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
    """The other reduced axes, and the innermost that is long enough to fill bands."""
    line = max(range(len(axes)), key=lambda at: (min(axes[at].size, BAND), at))
    return [*axes[:line], *axes[line + 1 :]] or [NO_AXIS], axes[line]


def goes_across(kept: Axis, line: Axis) -> bool:
    """Whether neighbouring results lie closer together than the values of one result."""
    return _spacing(kept) < _spacing(line)


def plan_teams(teams: int, side_by_side: int, bands: int, band_bits: int, share: int) -> Teams:
    """For results of this many bands, whose teams lie in rows of `side_by_side`.

    A thread takes about `share` bands if there are enough results, and fewer if not. `band_bits`
    is the distance between bands, of which a team should cover a line of the cache.
    """
    spacing = min(ceiling_power(side_by_side), WARP)
    size = min(ceiling_power(LINE_BITS // max(band_bits, 1)), ceiling_power(bands))
    size = min(size, WARP // spacing)
    while size * spacing < THREADS:
        is_full = teams * size >= ENOUGH_BLOCKS * THREADS
        if bands < 2 * size * (share if is_full else 2):
            break
        size *= 2
    parts = 1
    if bands > size * UNCUT_BANDS:
        parts = min(ENOUGH_BLOCKS // blocks_for(teams, THREADS // size), bands // (4 * size))
    return Teams(spacing, size, max(parts, 1))
