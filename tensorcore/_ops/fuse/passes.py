"""Runs the passes of a plan that has temporaries, lanes, quantized inputs or checks of overflow."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from tensorcore._backend.plans.fuse import SEGMENT, Runner
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import split_lanes, subview
from tensorcore._ops.cast.convert import cast_into, overflow_error
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.chunks import chunk_values
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.fuse.chunks import Index, key_for, lengths_of, position_of, row_major_chunks
from tensorcore._ops.fuse.nodes import Node
from tensorcore._ops.fuse.planner import Pass

# By `Rounding`. Stochastic rounding overflows wherever either of its two choices would.
_CHECKED_ROUNDINGS = [
    *(["nearest_even"], ["nearest_away"], ["toward_zero"], ["up"], ["down"]),
    ["up", "down"],
]


def run(
    passes: Sequence[Pass],
    runners: list[Runner],
    slots: list[Any],
    cls: type[Array],
    device: Device,
) -> None:
    temporaries: dict[int, Array | None] = {}
    for each, runner in zip(passes, runners, strict=True):
        written = None
        if each.temporary and not each.check:
            written = _allocate(cls, each.temporary, each.temporary.shape, device)
            temporaries[each.operands[-1].slot] = written
        values = [
            temporaries.get(o.slot) if o.is_temporary else slots[o.slot] for o in each.operands
        ]
        if each.is_quantized or each.check:
            _run_in_chunks(each, runner, values, cls, device)
        else:
            _call(each, runner, each.frame.shape, values, 0)


def _allocate(cls: type[Array], node: Node, shape: Sequence[int], device: Device) -> Array:
    return allocate_shaped(cls, node.held.with_lanes(node.format.lanes), shape, device)


def _call(
    each: Pass, runner: Runner, shape: tuple[int, ...], values: list[Any], first: int
) -> None:
    """Gives each array its new axes, and then one for the lanes if the pass has any."""
    lanes = each.frame.lanes
    for index, (value, how) in enumerate(zip(values, each.operands, strict=True)):
        if isinstance(value, Array):
            new_axes = how.new_axes + (lanes > value.dtype.lanes)
            values[index] = split_lanes(subview(value, (..., *[None] * new_axes)))
    runner((*shape, lanes) if lanes > 1 else shape, values, first * lanes)


def _run_in_chunks(
    each: Pass, runner: Runner, values: list[Any], cls: type[Array], device: Device
) -> None:
    frame = each.frame
    buffers = sum(isinstance(value, Encoded) for value in values) + 2 * frame.lanes * bool(
        each.check
    )
    most = max(chunk_values(device) >> (buffers - 1).bit_length(), SEGMENT)
    for index in row_major_chunks(frame.shape, most, frame.by_rows and not frame.segmented):
        indices = [index[: len(index) - how.new_axes] for how in each.operands]
        if frame.segmented:
            columns = index[-1]
            indices[-1] = (
                *index[:-1],
                slice(columns.start // SEGMENT, -(-columns.stop // SEGMENT)),
            )
        parts = list(map(_part, values, indices))
        if each.check:
            key = key_for(each.check.shape, indices[-1])
            assert each.temporary is not None
            parts[-1] = _allocate(cls, each.temporary, lengths_of(key), device)
        first = position_of([part.start for part in index], frame.shape)
        _call(each, runner, lengths_of(index), parts.copy(), first)
        if each.check:
            _check(each.check, parts[-1], key)


def _part(value: Any, index: Index) -> Any:
    if not isinstance(value, Array | Encoded):
        return value
    tensor: Any = value
    return operand(tensor[(*key_for(tensor.shape, index), ...)])


def _check(cast: Node, values: Array, key: Index) -> None:
    """Raises what the plain cast would, if this chunk of its argument overflows."""
    scratch = _allocate(type(values), cast, values.shape, values.device)
    try:
        for rounding in _CHECKED_ROUNDINGS[cast.rounding]:
            cast_into(scratch, values, rounding, "raise")
    except OverflowError as error:
        value, within = vars(error)["overflowed"]
        shape = (*cast.shape, cast.format.lanes)[: len(within)]
        starts = [part.start for part in key]
        position = position_of(list(map(sum, zip_longest(starts, within, fillvalue=0))), shape)
        raise overflow_error(value, position, shape, cast.held) from None
