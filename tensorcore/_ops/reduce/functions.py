"""Reductions, scans and softmax. The names are the standard's, so they hide some built-in ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorcore._core.array import Array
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
from tensorcore._ops.reduce import complex_reductions, plans as recipes
from tensorcore._ops.reduce.chunks import Slabs, in_slabs, slab_by_slab
from tensorcore._ops.reduce.dispatch import with_shortcut
from tensorcore._ops.reduce.long_products import product_of_parts
from tensorcore._ops.reduce.plans import FLOAT64

Axes = int | Sequence[int] | None


def _asked(dtype: object) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def _always(**_: object) -> bool:
    return True


def _join_sums(slabs: Slabs) -> Any:
    integral = not is_float(recipes.part_of(slabs.result))
    return sum(slabs.each(sum, dtype=slabs.result if integral else FLOAT64), axis=0)


def _join_products(slabs: Slabs) -> Any:
    if slabs.is_complex:
        products = product_of_parts(slabs, slabs.axes, as_dtype("complex128"))
        return with_lanes(products, slabs.result.lanes)
    if is_float(recipes.part_of(slabs.result)):
        return product_of_parts(slabs, slabs.axes, FLOAT64)
    return prod(slabs.each(prod, dtype=slabs.result), axis=0)


def _join_variances(slabs: Slabs, correction: float = 0.0) -> Any:
    means, counts = slabs.each(mean, dtype=FLOAT64), slabs.counts()
    means = means - means[0]
    between = means - sum(means * counts, axis=0) / slabs.count
    squares = sum((slabs.each(var, dtype=FLOAT64) + between * between) * counts, axis=0)
    return squares / (float(slabs.count - correction) if slabs.count > correction else math.nan)


def _join_counts(slabs: Slabs) -> Any:
    return sum(slabs.each(count_nonzero), axis=0)


def _join_extremes(slabs: Slabs, greatest: bool) -> Any:
    extreme = max if greatest else min
    return extreme(slabs.each(extreme), axis=0)


def _join_indices(slabs: Slabs, greatest: bool) -> Any:
    find, extreme = (argmax, max) if greatest else (argmin, min)
    values = slabs.each(extreme)
    best = (values == extreme(values, axis=0)) | (values != values)
    return min(where(best, slabs.indices(find), slabs.count), axis=0)


def _join_norms(slabs: Slabs, ord: float = 2) -> Any:
    return vector_norm(slabs.each(vector_norm, ord=ord, dtype=FLOAT64), axis=0, ord=ord or 1)


@with_shortcut(partial(recipes.total, "sum"))
@in_slabs(_join_sums)
def sum(x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Any:
    """The sum along the axes, accumulated wide and rounded once.

    Floats under 16 bits give float32 and integers give 64 bits, unless `dtype` names the format.
    """
    array, asked = operand(x), _asked(dtype)
    if asked is not None and is_complex(asked) and not is_complex(array.dtype):
        return _as_complex(sum, array, asked, axis=axis, keepdims=keepdims)
    return recipes.total("sum", array.dtype, asked).reduce(array, axis, keepdims)


@with_shortcut(partial(recipes.total, "prod"))
@in_slabs(_join_products, _always)
def prod(x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Any:
    """The product along the axes, in the format that `sum` gives."""
    array, asked = operand(x), _asked(dtype)
    if is_complex(array.dtype):
        result = recipes.total_result("prod", array.dtype, asked)
        return complex_reductions.prod(array, normalise_axes(axis, array.ndim), result, keepdims)
    if asked is not None and is_complex(asked):
        return _as_complex(prod, array, asked, axis=axis, keepdims=keepdims)
    return recipes.total("prod", array.dtype, asked).reduce(array, axis, keepdims)


@with_shortcut(partial(recipes.total, "cumulative_sum"), scan=True)
@slab_by_slab
def cumulative_sum(
    x: object, /, *, axis: int | None = None, dtype: object = None, include_initial: bool = False
) -> Any:
    """Running sums along an axis, each rounded once. `include_initial` starts them with 0."""
    return _scan(cumulative_sum, 0, operand(x), axis, dtype, include_initial)


@with_shortcut(partial(recipes.total, "cumulative_prod"), scan=True)
@slab_by_slab
def cumulative_prod(
    x: object, /, *, axis: int | None = None, dtype: object = None, include_initial: bool = False
) -> Any:
    """Running products along an axis, each rounded once. `include_initial` starts them with 1."""
    return _scan(cumulative_prod, 1, operand(x), axis, dtype, include_initial)


@with_shortcut(recipes.mean)
@in_slabs(lambda slabs: _join_sums(slabs) / slabs.count)
def mean(x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False) -> Any:
    """The mean along the axes, accumulated wide and rounded once.

    Floats under 16 bits give float32 and integers float64, unless `dtype` names a float format.
    """
    array = operand(x)
    return recipes.mean(array.dtype, _asked(dtype)).reduce(array, axis, keepdims)


@with_shortcut(partial(recipes.spread, "var"))
@in_slabs(_join_variances)
def var(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Any:
    """The variance: the squared deviations from the mean, over their count less `correction`."""
    array = operand(x)
    return recipes.spread("var", array.dtype, _asked(dtype)).reduce(
        array, axis, keepdims, correction
    )


@with_shortcut(partial(recipes.spread, "std"))
@in_slabs(lambda slabs, **options: sqrt(_join_variances(slabs, **options)))
def std(
    x: object,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    dtype: object = None,
    keepdims: bool = False,
) -> Any:
    """The square root of `var`, taken before any rounding to the result's format."""
    array = operand(x)
    return recipes.spread("std", array.dtype, _asked(dtype)).reduce(
        array, axis, keepdims, correction
    )


@with_shortcut(partial(recipes.extreme, "min"))
@in_slabs(partial(_join_extremes, greatest=False))
def min(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """The least value along the axes, in the same format; NaN if there is one. -0 is below 0."""
    array = operand(x)
    return recipes.extreme("min", array.dtype).reduce(array, axis, keepdims)


@with_shortcut(partial(recipes.extreme, "max"))
@in_slabs(partial(_join_extremes, greatest=True))
def max(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """The greatest value along the axes, in the same format; NaN if there is one."""
    array = operand(x)
    return recipes.extreme("max", array.dtype).reduce(array, axis, keepdims)


@with_shortcut(partial(recipes.extreme, "argmin"))
@in_slabs(partial(_join_indices, greatest=False))
def argmin(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first index of the least value, or of a NaN. With no axis, it counts row by row."""
    return _find("argmin", operand(x), axis, keepdims)


@with_shortcut(partial(recipes.extreme, "argmax"))
@in_slabs(partial(_join_indices, greatest=True))
def argmax(x: object, /, *, axis: int | None = None, keepdims: bool = False) -> Any:
    """The first index of the greatest value, or of a NaN. With no axis, it counts row by row."""
    return _find("argmax", operand(x), axis, keepdims)


@with_shortcut(partial(recipes.nonzero, "any"))
@in_slabs(lambda slabs: _join_counts(slabs) > 0, _always)
def any(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """Whether any value along the axes is not zero. NaN is not zero."""
    return _count("any", operand(x), axis, keepdims)


@with_shortcut(partial(recipes.nonzero, "all"))
@in_slabs(lambda slabs: _join_counts(slabs) == slabs.count, _always)
def all(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """Whether no value along the axes is zero."""
    return _count("all", operand(x), axis, keepdims)


@with_shortcut(partial(recipes.nonzero, "count_nonzero"))
@in_slabs(_join_counts, _always)
def count_nonzero(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """How many values along the axes are not zero, as int64."""
    return _count("count_nonzero", operand(x), axis, keepdims)


@in_slabs(_join_norms, lambda ord=2, **_: ord != 2)
def vector_norm(
    x: object, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2, dtype: object = None
) -> Any:
    """The norm of any order along the axes, in the format that `mean` gives.

    Order 0 counts the values that are not zero; inf and -inf give the greatest and least magnitude.
    """
    array = operand(x)
    if isinstance(ord, str) or ord is None or math.isnan(ord):
        raise ValueError(f"the order of a vector norm is a number, not {ord!r}")
    if ord != 2 and is_complex(array.dtype):
        wide = vector_norm(
            complex_reductions.magnitudes(array), axis=axis, keepdims=keepdims, ord=ord
        )
        return complex_reductions.narrowed(wide, recipes.norm_result(array.dtype, _asked(dtype)))
    return recipes.norm(array.dtype, float(ord), _asked(dtype)).reduce(array, axis, keepdims)


@slab_by_slab
def softmax(x: object, /, axis: Axes = -1, *, dtype: object = None) -> Any:
    """`exp(x)` over its sum along the axes, without overflow, in the format that `mean` gives."""
    array = operand(x)
    return recipes.softmax(array.dtype, _asked(dtype)).reduce(array, axis, True)


def _find(name: str, array: Array, axis: int | None, keepdims: bool) -> Any:
    axis = None if axis is None else normalise_axis(axis, array.ndim)
    return recipes.extreme(name, array.dtype).reduce(array, axis, keepdims)


def _count(name: str, array: Array, axis: Axes, keepdims: bool) -> Any:
    if is_complex(array.dtype):
        array = converted(array, recipes.BOOL.with_lanes(array.dtype.lanes))
    return recipes.nonzero(name, array.dtype).reduce(array, axis, keepdims)


def _as_complex(function: Callable[..., Any], array: Array, asked: DType, **options: object) -> Any:
    """A total of real values, in a complex format."""
    result = recipes.total_result(function.__name__, array.dtype, asked)
    return converted(function(array, dtype=recipes.part_of(result), **options), result)


def _scan(
    function: Callable[..., Any],
    identity: int,
    array: Array,
    axis: int | None,
    dtype: object,
    include_initial: bool,
) -> Any:
    name, asked = function.__name__, _asked(dtype)
    if axis is None and array.ndim > 1:
        raise ValueError(f"{name} needs an axis for the shape {array.shape}")
    array = array if array.ndim else subview(array, None)
    axis = normalise_axis(0 if axis is None else axis, array.ndim)
    result = recipes.total_result(name, array.dtype, asked)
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
        recipes.total(name, array.dtype, asked).scan_into(array, axis, target, out)
    return out
