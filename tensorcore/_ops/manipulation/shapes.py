"""Functions that rearrange a tensor's axes. All but `reshape` always give views."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import (
    broadcast_view,
    normalise_axes,
    normalise_axis,
    permuted,
    subview,
)
from tensorcore._ops.cast import convert as cast
from tensorcore._ops.exchange.importing import operand, operands

if TYPE_CHECKING:
    from tensorcore import Tensor

_A = TypeVar("_A", bound=Array)

Axes = int | Sequence[int]
ALL = slice(None)


def along(array: _A, axis: int, entry: int | slice | None) -> _A:
    """A view with one axis indexed. The axis is not negative."""
    return subview(array, (ALL,) * axis + (entry,))


def integers(values: Any) -> tuple[int, ...]:
    many = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    return tuple(map(index, values if many else (values,)))


def reshape(x: object, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The elements in another shape: a view where strides allow. One length may be -1."""
    x = operand(x)
    return cast.reshape(x, shape, copy)


def permute_dims(x: object, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in this order."""
    x = operand(x)
    return permuted(x, axes if type(axes) is tuple else integers(axes))


def matrix_transpose(x: object, /) -> Tensor:
    """A view with the last two axes swapped."""
    x = operand(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs two axes or more, but the shape is {x.shape}")
    return permuted(x, (*range(x.ndim - 2), -1, -2))


def moveaxis(x: object, source: Axes, destination: Axes, /) -> Tensor:
    """A view with some axes moved to new places, and the others in their old order."""
    x = operand(x)
    moved, places = (normalise_axes(integers(axes), x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise ValueError(f"cannot move the axes {source} to {destination}: their counts differ")
    placed = dict(zip(places, moved, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved)
    return permuted(x, [placed[at] if at in placed else next(others) for at in range(x.ndim)])


def flip(x: object, /, *, axis: Axes | None = None) -> Tensor:
    """A view with the order reversed along some axes, or along all."""
    x = operand(x)
    axes = normalise_axes(axis, x.ndim)
    return subview(x, tuple(slice(None, None, -1) if at in axes else ALL for at in range(x.ndim)))


def squeeze(x: object, /, axis: Axes | None = None) -> Tensor:
    """A view without these axes of length 1, or without all such axes."""
    x = operand(x)
    units = tuple(at for at, length in enumerate(x.shape) if length == 1)
    axes = units if axis is None else normalise_axes(axis, x.ndim)
    for at in axes:
        if at not in units:
            raise ValueError(
                f"cannot squeeze axis {at} of the shape {x.shape}: its length is not 1"
            )
    return subview(x, tuple(0 if at in axes else ALL for at in range(x.ndim)))


def expand_dims(x: object, /, axis: Axes = 0) -> Tensor:
    """A view with axes of length 1 at these places of the result."""
    x = operand(x)
    places = integers(axis)
    ndim = x.ndim + len(places)
    places = normalise_axes(places, ndim)
    return subview(x, tuple(None if at in places else ALL for at in range(ndim)))


def unstack(x: object, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along an axis."""
    x = operand(x)
    axis = normalise_axis(axis, x.ndim)
    return tuple(along(x, axis, at) for at in range(x.shape[axis]))


def split(x: object, indices_or_sections: int | Sequence[int], /, axis: int = 0) -> list[Tensor]:
    """Views of that many equal parts along an axis, or of the parts between those indices.

    The parts of a quantized tensor are what slicing it gives.
    """
    whole: Any = x if isinstance(x, Encoded) else operand(x)
    axis = normalise_axis(axis, whole.ndim)
    length, cuts = whole.shape[axis], integers(indices_or_sections)
    if not isinstance(indices_or_sections, Sequence) and not getattr(
        indices_or_sections, "ndim", 0
    ):
        (sections,) = cuts
        if sections <= 0 or length % sections:
            raise ValueError(f"cannot split an axis of length {length} into {sections} equal parts")
        cuts = tuple(length // sections * part for part in range(1, sections))
    return [whole[(ALL,) * axis + (slice(*ends),)] for ends in pairwise((0, *cuts, length))]


def broadcast_to(x: object, /, shape: int | Sequence[int]) -> Tensor:
    """A view in a larger shape. It is read-only if it repeats elements."""
    x = operand(x)
    return broadcast_view(x, shape)


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that all of these broadcast to."""
    given = [integers(shape) for shape in shapes]
    result = [1] * max(map(len, given), default=0)
    for shape in given:
        for at, length in enumerate(shape, -len(shape)):
            if length < 0:
                raise ValueError(f"the shape {shape} has a negative length")
            if result[at] == 1:
                result[at] = length
            elif length not in (1, result[at]):
                raise ValueError(f"the shapes {', '.join(map(str, given))} do not broadcast")
    return tuple(result)


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they broadcast to."""
    arrays = tuple(operands(*arrays))
    shape = broadcast_shapes(*(array.shape for array in arrays))
    return tuple(broadcast_view(array, shape) for array in arrays)
