"""Reduces a quantized or complex tensor a slab at a time, so that it is never copied whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axes, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.cast.convert import overflow_error, reshape
from tensorcore._ops.delegate import write_result
from tensorcore._ops.devices import allocate_shaped, on_gpu
from tensorcore._ops.exchange.importing import assign, get_tensor_class, operand
from tensorcore._ops.manipulation.assembly import stack
from tensorcore._ops.reduce.plans import FLOAT32

SLAB_VALUES = 1 << 20
GPU_SLAB_VALUES = 1 << 22

_F = TypeVar("_F", bound=Callable[..., Any])


def _slab_size(source: Any) -> int:
    """In elements. On a GPU a slab must outlast the calls that launch its kernels."""
    values = GPU_SLAB_VALUES if on_gpu(source.device) else SLAB_VALUES
    return values if isinstance(source, Encoded) else max(values // 4 // source.dtype.lanes, 1)


def _is_large(source: Any) -> bool:
    return bool(source.size > _slab_size(source))


def _cuts(source: Any, axes: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Keys that halve the axes, between blocks, until each slab is small or cannot be cut."""
    steps, most = [1] * source.ndim, _slab_size(source)
    if isinstance(cast(object, source), Encoded) and isinstance(source.scheme.block, int):
        steps[source.axis] = source.scheme.block
    pending = [[range(length) for length in source.shape]]
    while pending:
        spans = pending.pop()
        long_axes = [axis for axis in axes if len(spans[axis]) > steps[axis]]
        if not long_axes or math.prod(map(len, spans)) <= most:
            yield tuple(slice(span.start, span.stop) for span in spans)
            continue
        axis = min(long_axes)
        middle = -(-len(spans[axis]) // steps[axis]) // 2 * steps[axis]
        for half in (spans[axis][middle:], spans[axis][:middle]):
            pending.append([*spans[:axis], half, *spans[axis + 1 :]])


class Slabs:
    """A tensor cut along its reduced axes. Figures have the slabs as their first axis."""

    def __init__(self, source: Any, axes: tuple[int, ...], axis: object, result: DType) -> None:
        self.axes, self.result = axes, result
        self.count = math.prod(source.shape[axis] for axis in axes)
        self.is_complex = isinstance(source, Array)
        self._source, self._axis, self._keys = source, axis, list(_cuts(source, axes))

    def __iter__(self) -> Iterator[Array]:
        return (operand(self._source[key]) for key in self._keys)

    def counts(self) -> Any:
        """How many values of a result each slab holds, in float64."""
        counts = [math.prod(key[at].stop - key[at].start for at in self.axes) for key in self._keys]
        shape = (-1,) + (1,) * self._source.ndim
        return operand(numpy.array(counts, numpy.float64).reshape(shape), self._source.device)

    def each(self, function: Callable[..., Array], **options: object) -> Any:
        """A reduction of each slab."""
        return stack([function(slab, axis=self._axis, keepdims=True, **options) for slab in self])

    def indices(self, function: Callable[..., Any]) -> Any:
        """What argmin or argmax finds in each slab, as an index into the whole."""
        found = []
        for slab, key in zip(self, self._keys, strict=True):
            local, index, step = function(slab, axis=self._axis, keepdims=True), cast(Any, 0), 1
            for axis in reversed(self.axes):
                index = index + (local % slab.shape[axis] + key[axis].start) * step
                local, step = local // slab.shape[axis], step * self._source.shape[axis]
            found.append(index)
        return stack(found)


def in_slabs(
    join: Callable[..., Any], copies_complex: Callable[..., bool] | None = None
) -> Callable[[_F], _F]:
    """Lets a reduction take a large quantized tensor; and a complex one, if `copies_complex` says
    that it would with these options.

    The kept axes are cut first. If that is not enough, `join(slabs, **options)` gives the results.
    """

    def decorate(function: _F) -> _F:
        @wraps(function)
        def reduce(x: Any, /, **options: Any) -> Any:
            copies = isinstance(x, Encoded) or (
                copies_complex
                and isinstance(x, Array)
                and is_complex(x.dtype)
                and copies_complex(**options)
            )
            if copies and _is_large(x):
                return _reduce(function, join, x, **options)
            return function(x, **options)

        return cast(_F, reduce)

    return decorate


def _reduce(
    function: Callable[..., Any],
    join: Callable[..., Any],
    source: Any,
    axis: Any = None,
    keepdims: bool = False,
    **options: object,
) -> Any:
    axes = normalise_axes(axis, source.ndim)
    kept = [index for index in range(source.ndim) if index not in axes]
    shape = [1 if index in axes else length for index, length in enumerate(source.shape)]
    # An empty stand-in checks the arguments, and shows the result's format.
    format = source.dtype if isinstance(source, Array) else FLOAT32
    empty = allocate_shaped(get_tensor_class(), format, (0, 1), source.device)
    like = function(empty, axis=1, **options)
    out = allocate_shaped(type(like), like.dtype, shape, source.device)
    how = {name: value for name, value in options.items() if name != "dtype"}
    whole = out if keepdims else reshape(out, [shape[index] for index in kept])
    for key in _cuts(source, kept):
        part, target = source[key], _results_of(out, key, axes)
        with _placing_overflows(key, out.shape, whole):
            if axes and _is_large(part):
                write_result(target, join(Slabs(part, axes, axis, out.dtype), **how))
            else:
                assign(target, function(part, axis=axis, keepdims=True, **options))
    return whole


def slab_by_slab(function: _F) -> _F:
    """Lets a scan or softmax, which keeps its `axis`, take a large quantized tensor."""

    @wraps(function)
    def apply(x: Any, /, *arguments: Any, **options: Any) -> Any:
        is_quantized = isinstance(x, Encoded)
        if not is_quantized or not _is_large(x):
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
        with _placing_overflows(key, out.shape, out):
            assign(_results_of(out, key, axes), results(source[key]))
    return out


def _results_of(out: Array, key: tuple[slice, ...], axes: tuple[int, ...]) -> Array:
    return subview(out, tuple(slice(None) if i in axes else span for i, span in enumerate(key)))


@contextmanager
def _placing_overflows(key: tuple[slice, ...], shape: Sequence[int], out: Array) -> Iterator[None]:
    """Makes an OverflowError count its index in the whole result, not in one slab of it."""
    try:
        yield
    except OverflowError as error:
        value, within = vars(error)["overflowed"]
        index = [i + span.start for i, span in zip(within, key, strict=False)]
        position = int(numpy.ravel_multi_index(index, shape))
        raise overflow_error(value, position, out.shape, out.dtype) from None
