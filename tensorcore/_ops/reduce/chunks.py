"""Reduces a quantized or complex tensor a chunk at a time, so that it is never copied whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axes, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.cast.convert import overflow_error, reshape
from tensorcore._ops.delegate import write_result
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import assign, get_tensor_class, operand
from tensorcore._ops.manipulation.assembly import stack
from tensorcore._ops.reduce.plans import FLOAT32

_F = TypeVar("_F", bound=Callable[..., Any])


def _chunk_size(source: Any) -> int:
    """In elements. A complex chunk is smaller, because it is copied to complex128."""
    values = backend_of(source.device).reduction_chunk
    return values if isinstance(source, Encoded) else max(values // 4 // source.dtype.lanes, 1)


def _is_large(source: Any) -> bool:
    return bool(source.size > _chunk_size(source))


def _chunk_keys(source: Any, axes: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Slices that halve the axes, at block boundaries, until each chunk is small or indivisible."""
    steps, most = [1] * source.ndim, _chunk_size(source)
    if isinstance(cast(object, source), Encoded) and isinstance(source.scheme.block_columns, int):
        scheme = source.scheme
        is_nested = scheme.super_block and not scheme.flat_scales
        steps[source.axis] = scheme.super_block if is_nested else scheme.block_columns
    pending = [[range(length) for length in source.shape]]
    while pending:
        extents = pending.pop()
        long_axes = [axis for axis in axes if len(extents[axis]) > steps[axis]]
        if not long_axes or math.prod(map(len, extents)) <= most:
            yield tuple(slice(extent.start, extent.stop) for extent in extents)
            continue
        axis = min(long_axes)
        middle = -(-len(extents[axis]) // steps[axis]) // 2 * steps[axis]
        for half in (extents[axis][middle:], extents[axis][:middle]):
            pending.append([*extents[:axis], half, *extents[axis + 1 :]])


class Chunks:
    """A tensor cut along its reduced axes. Partial results are stacked along a new first axis."""

    def __init__(self, source: Any, axes: tuple[int, ...], axis: object, result: DType) -> None:
        self.axes, self.result = axes, result
        self.count = math.prod(source.shape[axis] for axis in axes)
        self.format = source.dtype if isinstance(source, Array) else FLOAT32
        self.is_complex = isinstance(source, Array)
        self._source, self._axis, self._keys = source, axis, list(_chunk_keys(source, axes))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Array]:
        return (operand(self._source[key]) for key in self._keys)

    def counts(self) -> Any:
        """How many values of a result each chunk holds, in float64."""
        counts = [math.prod(key[at].stop - key[at].start for at in self.axes) for key in self._keys]
        shape = (-1,) + (1,) * self._source.ndim
        return operand(numpy.array(counts, numpy.float64).reshape(shape), self._source.device)

    def each(self, function: Callable[..., Array], **options: object) -> Any:
        """A reduction of each chunk."""
        return stack([function(chunk, axis=self._axis, keepdims=True, **options) for chunk in self])

    def indices(self, function: Callable[..., Any]) -> Any:
        """What argmin or argmax finds in each chunk, as an index into the whole."""
        found = []
        for chunk, key in zip(self, self._keys, strict=True):
            local, index, step = function(chunk, axis=self._axis, keepdims=True), cast(Any, 0), 1
            for axis in reversed(self.axes):
                index = index + (local % chunk.shape[axis] + key[axis].start) * step
                local, step = local // chunk.shape[axis], step * self._source.shape[axis]
            found.append(index)
        return stack(found)


def in_chunks(
    join: Callable[..., Any], copies_complex: Callable[..., bool] | None = None
) -> Callable[[_F], _F]:
    """Lets a reduction take a large quantized tensor; and a complex one, if `copies_complex` says
    that it would with these options.

    The kept axes are cut first. If that is not enough, `join(chunks, **options)` gives the results.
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
    for key in _chunk_keys(source, kept):
        part, target = source[key], _results_of(out, key, axes)
        with _placing_overflows(key, out.shape, whole):
            # A slice that cuts through a permutation is already float32.
            if axes and type(part) is type(source) and _is_large(part):
                write_result(target, join(Chunks(part, axes, axis, out.dtype), **how))
            else:
                assign(target, function(part, axis=axis, keepdims=True, **options))
    return whole


def reduce_by_chunks(
    join: Callable[[Chunks], Any], source: Any, axis: Any, keepdims: bool, result: DType
) -> Any:
    """A reduction that copies what it reads. `join` gives the results of some kept indices."""
    axes = normalise_axes(axis, source.ndim)
    kept = [index for index in range(source.ndim) if index not in axes]
    shape = [1 if index in axes else length for index, length in enumerate(source.shape)]
    out = allocate_shaped(get_tensor_class(), result, shape, source.device)
    whole = out if keepdims else reshape(out, [shape[index] for index in kept])
    for key in _chunk_keys(source, kept):
        with _placing_overflows(key, out.shape, whole):
            write_result(_results_of(out, key, axes), join(Chunks(source[key], axes, axis, result)))
    return whole


def chunk_by_chunk(function: _F) -> _F:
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
    keys = list(_chunk_keys(source, [index for index in range(source.ndim) if index not in axes]))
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
    return subview(out, tuple(slice(None) if i in axes else extent for i, extent in enumerate(key)))


@contextmanager
def _placing_overflows(key: tuple[slice, ...], shape: Sequence[int], out: Array) -> Iterator[None]:
    """Makes an OverflowError count its index in the whole result, not in one chunk of it."""
    try:
        yield
    except OverflowError as error:
        value, within = vars(error)["overflowed"]
        index = [i + extent.start for i, extent in zip(within, key, strict=False)]
        position = int(numpy.ravel_multi_index(index, shape))
        raise overflow_error(value, position, out.shape, out.dtype) from None
