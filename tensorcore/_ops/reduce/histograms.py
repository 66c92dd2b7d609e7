"""How many values fall in each bin."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from operator import index
from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._core.encoded import Encoded
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.promotion import promote
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import delegate, write_result
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.exchange.importing import device_among, operand, wide_values
from tensorcore._ops.indexing.add_at import add_at
from tensorcore._ops.indexing.advanced import beside
from tensorcore._ops.indexing.one_hot import class_numbers
from tensorcore._ops.reduce import functions as reductions
from tensorcore._ops.reduce.plans import FLOAT64, INT64, total_result
from tensorcore._ops.sort.searching import searchsorted
from tensorcore._ops.sort.sorting import sort

if TYPE_CHECKING:
    from tensorcore import Tensor


def _weights(weights: object, like: Tensor) -> Tensor:
    array = operand(weights, like.device)
    check_same_device(like, array)
    if array.shape != like.shape:
        raise ValueError(f"weights of shape {array.shape} do not match the shape {like.shape}")
    return array


def _totals(bins: Tensor, weights: Tensor | None, length: int) -> Tensor:
    """The count, or the total weight in 64 bits, at each of the positions below `length`."""
    if weights is None and bins.size:
        counts: Tensor = delegate(
            lambda library, at: library.bincount(at, minlength=length), converted(bins, INT64)
        )
        return counts
    format = INT64 if weights is None else total_result("sum", weights.dtype, None)
    wide = promote(format, FLOAT64) if is_float(format) or is_complex(format) else format
    totals = allocate_shaped(type(bins), wide, length, bins.device, True)
    add_at(totals, bins, 1 if weights is None else weights)
    return totals


def _rounded(totals: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return totals
    format = total_result("sum", weights.dtype, None)
    out = allocate_shaped(type(totals), format, totals.shape, totals.device)
    write_result(out, totals)
    return out


def bincount(x: object, /, weights: object = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on is in a vector of integers, as int64.

    With `weights` it is their total for each, in the format that `sum` gives.
    """
    numbers, length = class_numbers(x, "bincount", weights)
    if numbers.ndim != 1:
        raise ValueError(f"bincount takes a vector, not the shape {numbers.shape}")
    if index(minlength) < 0:
        raise ValueError(f"minlength cannot be negative, but is {minlength}")
    given = None if weights is None else _weights(weights, numbers)
    return _rounded(_totals(numbers, given, max(length, index(minlength))), given)


def _edges(x: Tensor, bins: Any, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, str):
        raise TypeError(f"bins is a count or a vector of edges, not {bins!r}")
    if isinstance(bins, Sequence | Encoded) or getattr(bins, "ndim", 0) > 0:
        given = wide_values(type(x), bins, FLOAT64, x.device)
        check_same_device(x, given)
        if is_complex(given.dtype) or given.dtype.lanes != 1:
            raise TypeError(f"the edges of bins are real, with one lane, not {given.dtype}")
        edges = converted(given, FLOAT64)
        if edges.ndim != 1 or edges.size < 2 or not (edges[:-1] <= edges[1:]).all():
            raise ValueError("the edges of bins are a vector of two or more, in rising order")
        return edges
    if index(bins) < 1:
        raise ValueError(f"a histogram needs a bin, but bins is {bins}")
    if limits is None:
        limits = (float(reductions.min(x)), float(reductions.max(x))) if x.size else (0, 1)
    low, high = map(float, limits)
    if not (low <= high and isfinite(high - low)):
        raise ValueError(f"a histogram needs a finite, rising range, not {low} to {high}")
    margin = 0.5 * (low == high)
    return beside(x, numpy.linspace(low - margin, high + margin, index(bins) + 1))


def _counts_between(edges: Tensor, values: Tensor) -> Tensor:
    ordered = sort(values)
    starts = searchsorted(ordered, edges)
    starts[-1:] = searchsorted(ordered, edges[-1:], side="right")
    return starts[1:] - starts[:-1]


def _weights_between(edges: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Places 0 and `edges.size` collect what is outside the bins."""
    places = searchsorted(edges, values, side="right")
    where(values == edges[-1:], edges.size - 1, places, out=places)
    return _totals(places, weights, edges.size + 1)[1:-1]


def histogram(
    x: object,
    /,
    bins: object = 10,
    range: Sequence[float] | None = None,
    *,
    density: bool = False,
    weights: object = None,
) -> tuple[Tensor, Tensor]:
    """How many of all values fall in each bin, as in `bincount`; and the bins' float64 edges.

    `bins` is the edges, or a count of equal bins over `range`, by default that of the values.
    A bin holds its lower edge, and the last its upper one too. NaN is in none. `density` scales the
    counts so that their integral is 1, in float64.
    """
    array = operand(x, device_among((bins, weights)))
    if is_complex(array.dtype) or array.dtype.lanes != 1:
        raise TypeError(f"histogram takes real values of one lane, not {array.dtype}")
    given = None if weights is None else reshape(_weights(weights, array), -1)
    values, edges = reshape(array, -1), _edges(array, bins, range)
    totals = (
        _counts_between(edges, values) if given is None else _weights_between(edges, values, given)
    )
    if density:
        return totals / (edges[1:] - edges[:-1]) / reductions.sum(totals), edges
    return _rounded(totals, given), edges
