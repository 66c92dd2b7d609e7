"""Functions that build a tensor from copies of others. Within a format, bits never change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._core.counters import Counters
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.encoded import Encoded
from tensorcore._core.interrupts import LONG_WORK
from tensorcore._core.symbolic import Symbolic
from tensorcore._core.views import broadcast_view, normalise_axis
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast import convert as cast
from tensorcore._ops.cast.convert import cast_into, copied, reshape
from tensorcore._ops.delegate import delegate
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.type_functions import result_type
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import (
    as_array,
    dequantized_for,
    device_among,
    operand,
    operands,
)
from tensorcore._ops.indexing.advanced import integer_array
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.manipulation.shapes import Axes, along, integers
from tensorcore._ops.manipulation.small_concat import small_concat

if TYPE_CHECKING:
    from tensorcore import Tensor


def _operands(arrays: Sequence[object], name: str) -> list[Tensor]:
    if isinstance(arrays, Mapping) or not isinstance(arrays, Iterable):
        raise TypeError(f"{name} takes a sequence of tensors, not {type(arrays).__name__}")
    parts: list[Tensor] = operands(*arrays)
    if not parts:
        raise ValueError(f"{name} needs at least one tensor")
    return parts


def astype(
    x: object,
    dtype: object,
    /,
    *,
    copy: bool = True,
    device: Device | str | None = None,
    rounding: str | None = None,
    overflow: str | None = None,
    rng: Counters | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x.astype(dtype, ...)`, on `device` if one is given."""
    if isinstance(x, Symbolic) and device is None:
        return x._cast(dtype, rounding, overflow, rng, out)
    if isinstance(x, Encoded):
        x, copy = dequantized_for(x, as_dtype(dtype), rounding, overflow), False
    place = None if device is None else as_device(device)
    x = operand(x, place or device_among((out,)))
    if place is not None:
        x = as_array(type(x), x, None, place)
    return cast.astype(x, dtype, rounding, overflow, rng, copy, out)


def concat(arrays: Sequence[object], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis, in their promoted format. `axis=None` flattens them."""
    if (joined := small_concat(arrays, axis)) is not None:
        return joined
    parts = _operands(arrays, "concat")
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    first = parts[0]
    axis = normalise_axis(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    lengths = []
    for part in parts:
        shape = part.shape
        if len(shape) != first.ndim or shape[:axis] != before or shape[axis + 1 :] != after:
            raise ValueError(f"cannot join the shapes {first.shape} and {shape} along axis {axis}")
        lengths.append(shape[axis])
    format = result_type(*{part.dtype for part in parts})
    out = allocate_shaped(type(first), format, (*before, sum(lengths), *after), first.device)
    start = 0
    for part, length in zip(parts, lengths, strict=True):
        cast_into(along(out, axis, slice(start, start + length)), part, "nearest_even", "native")
        start += length
    return out


def stack(arrays: Sequence[object], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis, in their promoted format."""
    parts = _operands(arrays, "stack")
    for part in parts:
        if part.shape != parts[0].shape:
            raise ValueError(f"cannot stack the shapes {parts[0].shape} and {part.shape}")
    axis = normalise_axis(axis, parts[0].ndim + 1)
    return concat([along(part, axis, None) for part in parts], axis=axis)


def roll(x: object, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """The elements shifted along axes, or in row-major order. They wrap around the ends."""
    x = operand(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, axis=0), x.shape)
    shifts, axes = integers(shift), integers(axis)
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"the shifts {shift} do not match the axes {axis}")
    out = x
    for step, at in zip(shifts, axes, strict=True):
        at = normalise_axis(at, x.ndim)
        if cut := -step % max(x.shape[at], 1):
            out = concat([along(out, at, slice(cut, None)), along(out, at, slice(cut))], axis=at)
    return copied(x) if out is x else out


def _spread(x: Tensor, pairs: Sequence[tuple[int, int]], shape: Sequence[int]) -> Tensor:
    """A copy in `shape`, from axes given as a length in `x` and a length to broadcast that to."""
    if prod(shape) == 0:
        return allocate_shaped(type(x), x.dtype, shape, x.device)
    # Leaving out the axes of length 1 keeps within the limit on their number.
    pairs = [pair for pair in pairs if pair[1] != 1]
    source = reshape(x, [length for length, _ in pairs])
    return reshape(copied(broadcast_view(source, [length for _, length in pairs])), shape)


def repeat(x: object, repeats: object, /, *, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, or in the flattened tensor.

    `repeats` is one count for all, or a count for each position along the axis.
    """
    x = operand(x, device_among((repeats,)))
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = normalise_axis(axis, x.ndim)
    length = x.shape[axis]
    if type(repeats) is int and 0 <= repeats < 2**63:
        return _repeat_each(x, axis, repeats)
    counts = integer_array(x, repeats, "repeats")
    if counts.shape not in ((), (1,), (length,)):
        raise ValueError(
            f"repeats of shape {counts.shape} do not match axis {axis} of the shape {x.shape}"
        )
    if counts.size != 1:
        return gather(x, axis, (delegate(_repeated_positions, counts),), (None,))
    return _repeat_each(x, axis, _checked_count(to_scalar(counts)))


def _checked_count(times: int) -> int:
    if times < 0:
        raise ValueError(f"cannot repeat an element {times} times")
    return times


def _repeat_each(x: Tensor, axis: int, times: int) -> Tensor:
    pairs = [(size, size) for size in x.shape]
    pairs.insert(axis + 1, (1, times))
    return _spread(x, pairs, (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]))


def _repeated_positions(library: Any, counts: Any) -> Any:
    if counts.size == 0:
        return counts
    _checked_count(int(counts.min()))
    if float(counts.sum(dtype=library.float64)) >= 2**59:
        raise ValueError(f"repeats of up to {int(counts.max())} make a tensor that is too large")
    return run_numbers(library, counts.astype(library.int64))


def run_numbers(library: Any, counts: Any) -> Any:
    """0, 1, 2 and so on, each repeated its count of times."""
    if library is not numpy or (total := int(counts.sum())) <= LONG_WORK:
        return library.repeat(library.arange(counts.size), counts)
    # In chunks, since NumPy's `repeat` holds the GIL, and so keeps Ctrl-C waiting.
    numbers, ends = numpy.empty(total, numpy.int64), counts.cumsum()
    for start in range(0, total, LONG_WORK):
        stop = min(start + LONG_WORK, total)
        first, last = ends.searchsorted([start, stop - 1], "right")
        inside = numpy.diff(ends[first : last + 1].clip(max=stop), prepend=start)
        numbers[start:stop] = numpy.repeat(numpy.arange(first, last + 1), inside)
    return numbers


def tile(x: object, repetitions: int | Sequence[int], /) -> Tensor:
    """The whole tensor repeated along each axis. Missing leading axes or counts are 1."""
    x = operand(x)
    counts = integers(repetitions)
    if min(counts, default=0) < 0:
        raise ValueError(f"the repetitions {counts} have a negative count")
    ndim = max(x.ndim, len(counts))
    counts, lengths = ((1,) * (ndim - len(given)) + given for given in (counts, x.shape))
    axes = list(zip(counts, lengths, strict=True))
    pairs = [pair for count, length in axes for pair in ((1, count), (length, length))]
    return _spread(x, pairs, [count * length for count, length in axes])


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. "xy" swaps the first two axes, and "ij" does not."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    vectors: list[Tensor] = [reshape(array, -1) for array in operands(*arrays)]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].size for axis in axes]
    return tuple(
        _spread(vector, [(size if at == axis else 1, size) for at, size in enumerate(shape)], shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )
