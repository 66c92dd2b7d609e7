"""Reduces a quantized tensor a slab at a time, so that its values never all exist at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axes, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.cast import converted, misfit_error, reshape
from tensorcore._ops.delegate import write_result
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exporting import to_native
from tensorcore._ops.importing import assign, operand
from tensorcore._ops.reducing.reduction_recipes import FLOAT64

SLAB_VALUES = 1 << 20

_F = TypeVar("_F", bound=Callable[..., Any])


def _is_large(x: Any) -> bool:
    return isinstance(x, Encoded) and cast(Any, x).size > SLAB_VALUES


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

    def __init__(self, source: Any, axes: tuple[int, ...], axis: object, result: DType) -> None:
        self.result = result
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
            if _is_large(x):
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
    how = {name: value for name, value in options.items() if name != "dtype"}
    whole = out if keepdims else reshape(out, [shape[index] for index in kept])
    for key in _cuts(source, kept):
        part, target = source[key], _results_of(out, key, axes)
        with _placing_misfits(key, out.shape, whole), numpy.errstate(all="ignore"):
            if join is None or part.size <= SLAB_VALUES:
                assign(target, function(part, axis=axis, keepdims=True, **options))
            else:
                write_result(target, operand(join(Slabs(part, axes, axis, out.dtype), **how)))
    return whole


def slab_by_slab(function: _F) -> _F:
    """Lets a scan or softmax, which keeps its `axis`, take a large quantized tensor."""

    @wraps(function)
    def apply(x: Any, /, *arguments: Any, **options: Any) -> Any:
        if not _is_large(x):
            return function(x, *arguments, **options)
        call = signature(function).bind(x, *arguments, **options)
        call.apply_defaults()
        axes = normalise_axes(call.arguments["axis"], x.ndim)
        return _assemble(lambda part: function(part, *arguments, **options), x, axes)

    return cast(_F, apply)


def _assemble(results: Callable[[object], Any], source: Any, axes: tuple[int, ...]) -> Any:
    keys = list(_cuts(source, [index for index in range(source.ndim) if index not in axes]))
    if len(keys) == 1:
        return results(source)
    first = results(source[keys[0]])
    shape = [(first if i in axes else source).shape[i] for i in range(source.ndim)]
    out = allocate_shaped(type(first), first.dtype, shape, first.device)
    assign(_results_of(out, keys[0], axes), first)
    for key in keys[1:]:
        with _placing_misfits(key, out.shape, out):
            assign(_results_of(out, key, axes), results(source[key]))
    return out


def _results_of(out: Array, key: tuple[slice, ...], axes: tuple[int, ...]) -> Array:
    return subview(out, tuple(slice(None) if i in axes else span for i, span in enumerate(key)))


@contextmanager
def _placing_misfits(key: tuple[slice, ...], shape: Sequence[int], out: Array) -> Iterator[None]:
    """Makes an OverflowError count its index in the whole result, not in one slab of it."""
    try:
        yield
    except OverflowError as error:
        value, within = vars(error)["misfit"]
        index = [i + span.start for i, span in zip(within, key, strict=False)]
        position = int(numpy.ravel_multi_index(index, shape))
        raise misfit_error(value, position, out.shape, out.dtype) from None
