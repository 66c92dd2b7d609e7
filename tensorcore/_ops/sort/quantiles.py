"""Quantiles. Values are sorted in their own format, and only the chosen ones are widened."""

from __future__ import annotations

from collections.abc import Callable
from math import nan, prod
from typing import TYPE_CHECKING, Any

from tensorcore._core.views import normalise_axes, permuted, split_lanes
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import write_result
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.elementwise import functions as elementwise
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.exchange.importing import assign, device_among, operand, wide_values
from tensorcore._ops.indexing.advanced import gather_along
from tensorcore._ops.reduce.functions import Axes, count_nonzero
from tensorcore._ops.reduce.plans import FLOAT64, INT64, float_result
from tensorcore._ops.sort.sorting import require_real, sort

if TYPE_CHECKING:
    from tensorcore import Tensor

# How each method moves a quantile's place among the sorted values, before it interpolates.
METHODS: dict[str, Callable[[Any], Any]] = {
    "linear": elementwise.positive,
    "lower": elementwise.floor,
    "higher": elementwise.ceil,
    "nearest": elementwise.round,
    "midpoint": lambda place: (elementwise.floor(place) + elementwise.ceil(place)) / 2,
}


def _fractions(q: object, like: Tensor) -> Tensor:
    given = wide_values(type(like), q, FLOAT64, like.device)
    check_same_device(like, given)
    if is_complex(given.dtype) or given.dtype.lanes != 1:
        raise TypeError(f"quantiles are real, with one lane, not {given.dtype}")
    fractions = converted(given, FLOAT64)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"quantiles lie from 0 to 1, unlike {q!r:.80}")
    return fractions


def _of_rows(rows: Tensor, fractions: Tensor, method: str, skips_nan: bool) -> Tensor:
    """In float64, with a row for each fraction."""
    ordered, length = sort(rows), rows.shape[1]
    nans = count_nonzero(elementwise.isnan(ordered if skips_nan else ordered[:, -1:]), axis=1)
    # NaN sorts last, so the place -1 gives NaN.
    last = converted(length - 1 - nans, FLOAT64)[:, None]
    places = METHODS[method](last * fractions)
    places = where(last < 0 if skips_nan else nans[:, None] > 0, -1, places)
    low, high = (
        converted(gather_along(ordered, converted(whole(places), INT64), 1, False), FLOAT64)
        for whole in (elementwise.floor, elementwise.ceil)
    )
    share = places - elementwise.floor(places)
    return where(low == high, low, low * (1 - share) + high * share).T


def _quantile(
    name: str, x: object, q: object, axis: Axes, method: str, keepdims: bool, skips_nan: bool
) -> Tensor:
    array = operand(x, device_among((q,)))
    require_real(array, name)
    if method not in METHODS:
        raise ValueError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
    fractions, axes = _fractions(q, array), normalise_axes(axis, array.ndim)
    shape = [
        1 if at in axes else n for at, n in enumerate(array.shape) if keepdims or at not in axes
    ]
    out = allocate_shaped(
        type(array), float_result(array.dtype), (*fractions.shape, *shape), array.device
    )
    if out.size == 0 or array.size == 0:
        return assign(out, nan)
    scalars = split_lanes(array)
    kept = [at for at in range(scalars.ndim) if at not in axes]
    rows = reshape(permuted(scalars, (*kept, *axes)), (-1, prod(array.shape[at] for at in axes)))
    found = _of_rows(rows, reshape(fractions, -1), method, skips_nan and is_float(array.dtype))
    write_result(split_lanes(out), reshape(found, split_lanes(out).shape))
    return out


def quantile(
    x: object, q: object, /, *, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The values below which the fractions `q` lie, in the format that `mean` gives.

    The result has the axes of `q` first. Between two values `method` chooses as NumPy does:
    "linear", "lower", "higher", "nearest" or "midpoint". A NaN, or an empty axis, gives NaN.
    """
    return _quantile("quantile", x, q, axis, method, keepdims, False)


def nanquantile(
    x: object, q: object, /, *, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` of the values that are not NaN; NaN if there are none."""
    return _quantile("nanquantile", x, q, axis, method, keepdims, True)


def median(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the middle two, in the format that `mean` gives."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims, False)


def nanmedian(x: object, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`median` of the values that are not NaN; NaN if there are none."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims, True)
