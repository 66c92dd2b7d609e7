"""Reductions, scans and softmax. The names are the standard's, so they hide some built-in ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorcore._core.array import Array
from tensorcore._core.symbolic import Symbolic
from tensorcore._core.views import normalise_axes, normalise_axis, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.delegate import with_lanes
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.functions import sqrt
from tensorcore._ops.exchange.importing import assign, operand
from tensorcore._ops.reduce import complex_reductions, plans
from tensorcore._ops.reduce.chunks import Chunks, chunk_by_chunk, in_chunks
from tensorcore._ops.reduce.dispatch import reduce, scan_into, with_fast_path
from tensorcore._ops.reduce.long_products import product_of_parts
from tensorcore._ops.reduce.plans import FLOAT64

if TYPE_CHECKING:
    from tensorcore import Tensor

Axes = int | Sequence[int] | None


def _asked(dtype: object) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def _always(**_: object) -> bool:
    return True


def _join_sums(chunks: Chunks) -> Any:
    integral = not is_float(plans.part_of(chunks.result))
    return sum(chunks.each(sum, dtype=chunks.result if integral else FLOAT64), axis=0)


def _join_products(chunks: Chunks) -> Any:
    if chunks.is_complex:
        products = product_of_parts(chunks, chunks.axes, as_dtype("complex128"))
        return with_lanes(products, chunks.result.lanes)
    if is_float(plans.part_of(chunks.result)):
        return product_of_parts(chunks, chunks.axes, FLOAT64)
    return prod(chunks.each(prod, dtype=chunks.result), axis=0)


def _join_variances(chunks: Chunks, correction: float = 0.0) -> Any:
    means, counts = chunks.each(mean, dtype=FLOAT64), chunks.counts()
    means = means - means[0]
    between = means - sum(means * counts, axis=0) / chunks.count
    squares = sum((chunks.each(var, dtype=FLOAT64) + between * between) * counts, axis=0)
    return squares / (float(chunks.count - correction) if chunks.count > correction else math.nan)


def _join_counts(chunks: Chunks) -> Any:
    return sum(chunks.each(count_nonzero), axis=0)


def _join_extremes(chunks: Chunks, greatest: bool) -> Any:
    extreme = max if greatest else min
    return extreme(chunks.each(extreme), axis=0)


def _join_indices(chunks: Chunks, greatest: bool) -> Any:
    find, extreme = (argmax, max) if greatest else (argmin, min)
    values = chunks.each(extreme)
    best = (values == extreme(values, axis=0)) | (values != values)
    return min(where(best, chunks.indices(find), chunks.count), axis=0)


def _join_norms(chunks: Chunks, ord: float = 2) -> Any:
    return vector_norm(chunks.each(vector_norm, ord=ord, dtype=FLOAT64), axis=0, ord=ord or 1)


@with_fast_path(partial(plans.total, "sum"))
@in_chunks(_join_sums)
def sum(x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Tensor:
    """The sum along the axes, accumulated wide and rounded once.

    Floats under 16 bits give float32 and integers give 64 bits, unless `dtype` names the format.
    """
    array, asked = operand(x), _asked(dtype)
    if asked is not None and is_complex(asked) and not is_complex(array.dtype):
        return _as_complex(sum, array, asked, axis=axis, keepdims=keepdims)
    return reduce(plans.total("sum", array.dtype, asked), array, axis, keepdims)


@with_fast_path(partial(plans.total, "prod"))
@in_chunks(_join_products, _always)
def prod(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """The product along the axes, in the format that `sum` gives."""
    array, asked = operand(x), _asked(dtype)
    if is_complex(array.dtype):
        result = plans.total_result("prod", array.dtype, asked)
        return complex_reductions.prod(array, normalise_axes(axis, array.ndim), result, keepdims)
    if asked is not None and is_complex(asked):
        return _as_complex(prod, array, asked, axis=axis, keepdims=keepdims)
    return reduce(plans.total("prod", array.dtype, asked), array, axis, keepdims)


@with_fast_path(partial(plans.total, "cumulative_sum"), scan=True)
@chunk_by_chunk
def cumulative_sum(
    x: object, /, *, axis: int | None = None, dtype: object = None, include_initial: bool = False
) -> Tensor:
    """Running sums along an axis, each rounded once. `include_initial` starts them with 0."""
    return _scan(cumulative_sum, 0, operand(x), axis, dtype, include_initial)


@with_fast_path(partial(plans.total, "cumulative_prod"), scan=True)
@chunk_by_chunk
def cumulative_prod(
    x: object, /, *, axis: int | None = None, dtype: object = None, include_initial: bool = False
) -> Tensor:
    """Running products along an axis, each rounded once. `include_initial` starts them with 1."""
    return _scan(cumulative_prod, 1, operand(x), axis, dtype, include_initial)


@with_fast_path(plans.mean)
@in_chunks(lambda chunks: _join_sums(chunks) / chunks.count)
def mean(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """The mean along the axes, accumulated wide and rounded once.

    Floats under 16 bits give float32 and integers float64, unless `dtype` names a float format.
    """
    array = operand(x)
    return reduce(plans.mean(array.dtype, _asked(dtype)), array, axis, keepdims)


@with_fast_path(partial(plans.variance, "var"))
@in_chunks(_join_variances)
def var(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Tensor:
    """The variance: the squared deviations from the mean, over their count less `correction`."""
    array = operand(x)
    plan = plans.variance("var", array.dtype, _asked(dtype))
    return reduce(plan, array, axis, keepdims, correction)


@with_fast_path(partial(plans.variance, "std"))
@in_chunks(lambda chunks, **options: sqrt(_join_variances(chunks, **options)))
def std(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`, taken before any rounding to the result's format."""
    array = operand(x)
    plan = plans.variance("std", array.dtype, _asked(dtype))
    return reduce(plan, array, axis, keepdims, correction)


@with_fast_path(partial(plans.extreme, "min"))
@in_chunks(partial(_join_extremes, greatest=False))
def min(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least value along the axes, in the same format; NaN if there is one. -0 is below 0."""
    array = operand(x)
    return reduce(plans.extreme("min", array.dtype), array, axis, keepdims)


@with_fast_path(partial(plans.extreme, "max"))
@in_chunks(partial(_join_extremes, greatest=True))
def max(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest value along the axes, in the same format; NaN if there is one."""
    array = operand(x)
    return reduce(plans.extreme("max", array.dtype), array, axis, keepdims)


@with_fast_path(partial(plans.extreme, "argmin"))
@in_chunks(partial(_join_indices, greatest=False))
def argmin(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the least value, or of a NaN. With no axis, it counts row by row."""
    return _find("argmin", operand(x), axis, keepdims)


@with_fast_path(partial(plans.extreme, "argmax"))
@in_chunks(partial(_join_indices, greatest=True))
def argmax(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the greatest value, or of a NaN. With no axis, it counts row by row."""
    return _find("argmax", operand(x), axis, keepdims)


@with_fast_path(partial(plans.nonzero, "any"))
@in_chunks(lambda chunks: _join_counts(chunks) > 0, _always)
def any(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any value along the axes is not zero. NaN is not zero."""
    return _count("any", operand(x), axis, keepdims)


@with_fast_path(partial(plans.nonzero, "all"))
@in_chunks(lambda chunks: _join_counts(chunks) == chunks.count, _always)
def all(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no value along the axes is zero."""
    return _count("all", operand(x), axis, keepdims)


@with_fast_path(partial(plans.nonzero, "count_nonzero"))
@in_chunks(_join_counts, _always)
def count_nonzero(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many values along the axes are not zero, as int64."""
    return _count("count_nonzero", operand(x), axis, keepdims)


@in_chunks(_join_norms, lambda ord=2, **_: ord != 2)
def vector_norm(
    x: object, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2, dtype: object = None
) -> Tensor:
    """The norm of any order along the axes, in the format that `mean` gives.

    Order 0 counts the values that are not zero; inf and -inf give the greatest and least magnitude.
    """
    if isinstance(ord, str) or ord is None or math.isnan(ord):
        raise ValueError(f"the order of a vector norm is a number, not {ord!r}")
    if isinstance(x, Symbolic):
        return x._reduce("vector_norm", axis=axis, keepdims=keepdims, ord=ord, dtype=dtype)
    array = operand(x)
    if ord != 2 and is_complex(array.dtype):
        wide = vector_norm(
            complex_reductions.magnitudes(array), axis=axis, keepdims=keepdims, ord=ord
        )
        return complex_reductions.narrowed(wide, plans.norm_result(array.dtype, _asked(dtype)))
    return reduce(plans.norm(array.dtype, float(ord), _asked(dtype)), array, axis, keepdims)


@chunk_by_chunk
def softmax(x: object, /, axis: Axes = -1, *, dtype: object = None) -> Tensor:
    """`exp(x)` over its sum along the axes, without overflow, in the format that `mean` gives."""
    if isinstance(x, Symbolic):
        return x._reduce("softmax", axis=axis, dtype=dtype)
    array = operand(x)
    return reduce(plans.softmax(array.dtype, _asked(dtype)), array, axis, True)


def _find(name: str, array: Array, axis: int | None, keepdims: bool) -> Tensor:
    axis = None if axis is None else normalise_axis(axis, array.ndim)
    return reduce(plans.extreme(name, array.dtype), array, axis, keepdims)


def _count(name: str, array: Array, axis: Axes, keepdims: bool) -> Tensor:
    if is_complex(array.dtype):
        array = converted(array, plans.BOOL.with_lanes(array.dtype.lanes))
    return reduce(plans.nonzero(name, array.dtype), array, axis, keepdims)


def _as_complex(total: Callable[..., Tensor], array: Array, asked: DType, **options: Any) -> Tensor:
    """A total of real values, in a complex format."""
    result = plans.total_result(total.__name__, array.dtype, asked)
    return converted(total(array, dtype=plans.part_of(result), **options), result)


def _scan(
    function: Callable[..., Tensor],
    identity: int,
    array: Tensor,
    axis: int | None,
    dtype: object,
    include_initial: bool,
) -> Tensor:
    name, asked = function.__name__, _asked(dtype)
    if axis is None and array.ndim > 1:
        raise ValueError(f"{name} needs an axis for the shape {array.shape}")
    array = array if array.ndim else subview(array, None)
    axis = normalise_axis(0 if axis is None else axis, array.ndim)
    result = plans.total_result(name, array.dtype, asked)
    if is_complex(result) and not is_complex(array.dtype):
        return _as_complex(function, array, result, axis=axis, include_initial=include_initial)

    shape = list(array.shape)
    shape[axis] += bool(include_initial)
    out = target = allocate_shaped(type(array), result, shape, array.device)
    if include_initial:
        before = (slice(None),) * axis
        assign(subview(out, (*before, 0)), identity)
        target = subview(out, (*before, slice(1, None)))
    if function is cumulative_prod and is_complex(result):
        complex_reductions.cumulative_prod(array, axis, target)
    else:
        scan_into(plans.total(name, array.dtype, asked), array, axis, target, out)
    return out
