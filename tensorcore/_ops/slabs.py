"""Reduces a quantized tensor a slab at a time, so that its values never all exist at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axes, subview
from tensorcore._ops.cast import cast_into, converted, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exporting import to_native
from tensorcore._ops.importing import operand
from tensorcore._ops.methods import FLOAT64, write_result

SLAB_VALUES = 1 << 20

_F = TypeVar("_F", bound=Callable[..., Any])


def _cuts(source: Any, axes: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Keys that halve the axes, between blocks, until each slab is small or cannot be cut."""
    block = source.scheme.block if isinstance(source.scheme.block, int) else 1
    pending = [[range(length) for length in source.shape]]
    while pending:
        spans = pending.pop()
        steps = {axis: block if axis == source.axis else 1 for axis in axes}
        long_axes = [axis for axis in axes if len(spans[axis]) > steps[axis]]
        if not long_axes or math.prod(map(len, spans)) <= SLAB_VALUES:
            yield tuple(slice(span.start, span.stop) for span in spans)
            continue
        axis = min(long_axes)
        middle = -(-len(spans[axis]) // steps[axis]) // 2 * steps[axis]
        for half in (spans[axis][middle:], spans[axis][:middle]):
            pending.append([*spans[:axis], half, *spans[axis + 1 :]])


class Slabs:
    """A quantized tensor cut along its reduced axes. Figures have the slabs as their first axis."""

    def __init__(self, source: Any, axes: tuple[int, ...], axis: object) -> None:
        self._source, self._axes, self._axis = source, axes, axis
        self._keys = list(_cuts(source, axes))
        self._shapes = [[span.stop - span.start for span in key] for key in self._keys]
        counts = [math.prod(shape[axis] for axis in axes) for shape in self._shapes]
        self.counts = numpy.reshape(counts, (-1,) + (1,) * source.ndim)

    def each(self, function: Callable[..., Array], **options: object) -> NDArray[Any]:
        """A reduction of each slab, in float64."""
        slabs = (converted(self._source[key].dequantize(), FLOAT64) for key in self._keys)
        found = (function(slab, axis=self._axis, keepdims=True, **options) for slab in slabs)
        return numpy.stack([to_native(result) for result in found])

    def indices(self, function: Callable[..., Array]) -> NDArray[Any]:
        """What argmin or argmax finds in each slab, as an index into the whole."""
        found = self.each(function)
        for local, key, shape in zip(found, self._keys, self._shapes, strict=True):
            within = numpy.unravel_index(local, [shape[axis] for axis in self._axes])
            place = [i + key[axis].start for i, axis in zip(within, self._axes, strict=True)]
            local[...] = numpy.ravel_multi_index(place, [self._source.shape[a] for a in self._axes])
        return found


def in_slabs(join: Callable[..., Any] | None) -> Callable[[_F], _F]:
    """Lets a reduction take a large quantized tensor.

    The kept axes are cut first. If that is not enough, `join(slabs, **options)` gives the results.
    """

    def decorate(function: _F) -> _F:
        @wraps(function)
        def reduce(x: Any, /, **options: Any) -> Any:
            if isinstance(x, Encoded) and cast(Any, x).size > SLAB_VALUES:
                return _reduce(function, join, x, **options)
            return function(x, **options)

        return cast(_F, reduce)

    return decorate


def _reduce(
    function: Callable[..., Any],
    join: Callable[..., Any] | None,
    source: Any,
    axis: Any = None,
    keepdims: bool = False,
    **options: object,
) -> Any:
    axes = normalise_axes(axis, source.ndim)
    kept = [index for index in range(source.ndim) if index not in axes]
    shape = [1 if index in axes else length for index, length in enumerate(source.shape)]
    # An empty stand-in checks the arguments, and shows the result's format.
    like = function(numpy.empty((0, 1), numpy.float32), axis=1, **options)
    out = allocate_shaped(type(like), like.dtype, shape, source.device)
    for key in _cuts(source, kept):
        part = source[key]
        target = subview(out, tuple(slice(None) if i in axes else s for i, s in enumerate(key)))
        if join is None or part.size <= SLAB_VALUES:
            result = function(part, axis=axis, keepdims=True, **options)
            cast_into(target, result, "nearest_even", "native")
        else:
            with numpy.errstate(all="ignore"):
                write_result(target, operand(join(Slabs(part, axes, axis), **options)))
    return out if keepdims else reshape(out, [shape[index] for index in kept])
