"""Reductions and scans that skip NaN. A reduction widens and masks one chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from math import inf, nan
from operator import sub
from typing import TYPE_CHECKING, Any

from tensorcore._core.encoded import Encoded
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.promotion import promote
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import with_lanes
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.functions import isfinite, isnan, sqrt
from tensorcore._ops.exchange.exporting import native_dtype
from tensorcore._ops.exchange.importing import get_tensor_class, operand
from tensorcore._ops.manipulation.assembly import stack
from tensorcore._ops.reduce import functions, plans
from tensorcore._ops.reduce.chunks import Chunks, reduce_by_chunks
from tensorcore._ops.reduce.functions import Axes
from tensorcore._ops.reduce.long_products import product_of_parts
from tensorcore._ops.reduce.plans import FLOAT32, FLOAT64
from tensorcore._ops.reduce.scaling import needs_scaling, scale_for

if TYPE_CHECKING:
    from tensorcore import Tensor


def _source(x: object) -> tuple[Any, DType]:
    """An operand, still quantized, and the format of its values."""
    if isinstance(x, Encoded):
        return x, FLOAT32
    array = operand(x)
    return array, array.dtype


def _is_inexact(format: DType) -> bool:
    return is_float(format) or is_complex(format)


def _native(format: DType) -> DType:
    return native_dtype(format.scalar).with_lanes(format.lanes)


def _filled(x: Any, value: float) -> Any:
    """With `value` for NaN, in a format that holds it."""
    x = x if x.dtype is _native(x.dtype) else converted(x, _native(x.dtype))
    return where(isnan(x), value, x)


def _over(function: Callable[..., Any], chunks: Chunks, parts: Iterable[Any], **how: Any) -> Any:
    """A sum, product or extreme of arrays that were made from the chunks."""
    results = [function(part, axis=chunks.axes, keepdims=True, **how) for part in parts]
    return results[0] if len(results) == 1 else function(stack(results), axis=0)


def _each_filled(chunks: Chunks, value: float) -> Iterator[Any]:
    return (_filled(chunk, value) for chunk in chunks)


def _count(chunks: Chunks) -> Any:
    return chunks.count - _over(functions.sum, chunks, map(isnan, chunks))


def _sum(chunks: Chunks, divisor: Any = None) -> Any:
    wide = promote(chunks.result, FLOAT64)

    def quotient(parts: Iterable[Any]) -> Any:
        total = _over(functions.sum, chunks, parts, dtype=wide)
        return total if divisor is None else total / divisor

    result = quotient(_each_filled(chunks, 0))
    if not needs_scaling(chunks.format) or split_lanes(isfinite(result)).all():
        return result
    # The result may fit where the total, or a chunk's, does not.
    small = quotient(part * 2.0**-64 for part in _each_filled(chunks, 0))
    return where(isfinite(result) | ~isfinite(small), result, small * 2.0**64)


def _product(chunks: Chunks) -> Any:
    wide, parts = promote(chunks.result, FLOAT64), _each_filled(chunks, 1)
    if len(chunks) == 1:
        return _over(functions.prod, chunks, parts, dtype=wide)
    product = product_of_parts(parts, chunks.axes, wide.scalar)
    return with_lanes(product, wide.lanes)


def _mean(chunks: Chunks) -> Any:
    return _sum(chunks, _count(chunks))


def _variance(correction: float, root: bool, chunks: Chunks) -> Any:
    count, is_wide = _count(chunks), needs_scaling(chunks.format)
    scale = 1.0
    if is_wide:
        largest = _over(functions.max, chunks, map(abs, _each_filled(chunks, 0)))
        scale = scale_for(largest)
    centres = [_mean(chunks) * scale]

    def deviations(chunk: Any) -> Any:
        values = chunk * scale if is_wide else chunk
        return where(isnan(chunk), 0, reduce(sub, centres, values))

    def total(parts: Iterable[Any]) -> Any:
        return _over(functions.sum, chunks, parts, dtype=FLOAT64)

    if is_wide:  # the rounding error of the mean
        centres.append(total(map(deviations, chunks)) / count)
    squares = total(each * each for each in map(deviations, chunks))
    freedom = converted(count, squares.dtype) - correction
    variance: Any = where(freedom > 0, squares / freedom, nan)
    return (sqrt(variance) if root else variance / scale) / scale


def _extreme(greatest: bool, chunks: Chunks) -> Any:
    function, identity = (functions.max, -inf) if greatest else (functions.min, inf)
    return where(_count(chunks) > 0, _over(function, chunks, _each_filled(chunks, identity)), nan)


def _extreme_index(greatest: bool, chunks: Chunks) -> Any:
    best = _extreme(greatest, chunks)
    if split_lanes(isnan(best)).any():
        raise ValueError(f"nanarg{'max' if greatest else 'min'} needs a value that is not NaN")
    if not chunks.axes:
        return isnan(best)  # False, as the index 0
    holds_best = chunks.each(lambda chunk, **how: functions.any(chunk == best, **how))
    firsts = chunks.indices(lambda chunk, **how: functions.argmax(chunk == best, **how))
    return functions.min(where(holds_best, firsts, chunks.count), axis=0)


def _reduced(
    plain: Callable[..., Tensor],
    join: Callable[[Chunks], Any],
    x: object,
    axis: Axes,
    keepdims: bool,
    **options: Any,
) -> Tensor:
    """`join` where there may be a NaN, in the format that `plain` gives."""
    source, format = _source(x)
    if not _is_inexact(format) or source.size == 0:
        return plain(source, axis=axis, keepdims=keepdims, **options)
    # An empty stand-in checks the arguments, and shows the result's format.
    empty = allocate_shaped(get_tensor_class(), format, (0, 1), source.device)
    result = plain(empty, axis=1, **options).dtype
    if not _is_inexact(result) and "dtype" in options:
        raise TypeError(f"a total of floats that skips NaN is a float, not {result}")
    if plain in (functions.min, functions.max):  # exact, so the policy's modes must not apply
        wide: Tensor = reduce_by_chunks(join, source, axis, keepdims, _native(result))
        return converted(wide, result)
    reduced: Tensor = reduce_by_chunks(join, source, axis, keepdims, result)
    return reduced


def nansum(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """`sum`, with 0 for NaN."""
    return _reduced(functions.sum, _sum, x, axis, keepdims, dtype=dtype)


def nanprod(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """`prod`, with 1 for NaN."""
    return _reduced(functions.prod, _product, x, axis, keepdims, dtype=dtype)


def nanmean(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """`mean` of the values that are not NaN; NaN if there are none."""
    return _reduced(functions.mean, _mean, x, axis, keepdims, dtype=dtype)


def nanvar(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Tensor:
    """`var` of the values that are not NaN; NaN if there are `correction` or fewer."""
    join = partial(_variance, correction, False)
    return _reduced(functions.var, join, x, axis, keepdims, correction=correction, dtype=dtype)


def nanstd(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `nanvar`, taken before any rounding to the result's format."""
    join = partial(_variance, correction, True)
    return _reduced(functions.std, join, x, axis, keepdims, correction=correction, dtype=dtype)


def nanmin(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`min` of the values that are not NaN; NaN if all are."""
    return _reduced(functions.min, partial(_extreme, False), x, axis, keepdims)


def nanmax(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`max` of the values that are not NaN; NaN if all are."""
    return _reduced(functions.max, partial(_extreme, True), x, axis, keepdims)


def nanargmin(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of `nanmin`. ValueError if all values are NaN."""
    return _reduced(functions.argmin, partial(_extreme_index, False), x, axis, keepdims)


def nanargmax(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of `nanmax`. ValueError if all values are NaN."""
    return _reduced(functions.argmax, partial(_extreme_index, True), x, axis, keepdims)


def _scanned(
    scan: Callable[..., Tensor], identity: int, x: object, axis: int | None, dtype: object
) -> Tensor:
    array = operand(x)
    if axis is None:
        array, axis = reshape(array, -1), 0
    if not _is_inexact(array.dtype):
        return scan(array, axis=axis, dtype=dtype)
    result = plans.float_result(array.dtype) if dtype is None else dtype
    return scan(_filled(array, identity), axis=axis, dtype=result)


def nancumsum(x: object, /, *, axis: int | None = None, dtype: object = None) -> Tensor:
    """`cumulative_sum`, with 0 for NaN. With no axis, it runs over the flattened tensor."""
    return _scanned(functions.cumulative_sum, 0, x, axis, dtype)


def nancumprod(x: object, /, *, axis: int | None = None, dtype: object = None) -> Tensor:
    """`cumulative_prod`, with 1 for NaN. With no axis, it runs over the flattened tensor."""
    return _scanned(functions.cumulative_prod, 1, x, axis, dtype)
