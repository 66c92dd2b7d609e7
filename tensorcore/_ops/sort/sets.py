"""A tensor's distinct values, in ascending order. Each NaN is distinct, and -0 equals 0."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.sort import shared_keys
from tensorcore._core.views import subview
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import delegate, is_native
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.manipulation.assembly import run_numbers
from tensorcore._ops.sort import codes
from tensorcore._ops.sort.sorting import argsort, sort

if TYPE_CHECKING:
    from tensorcore import Tensor


class UniqueAll(NamedTuple):
    """The result of `unique_all`."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """The result of `unique_counts`."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """The result of `unique_inverse`."""

    values: Tensor
    inverse_indices: Tensor


def comparable(values: Tensor) -> Tensor:
    """For `delegate`: in double precision if the array library takes subnormals for zero."""
    if not backend_of(values.device).library_flushes_subnormals:
        return values
    return converted(values, dtype("complex128").with_lanes(values.dtype.lanes))


def _changes(nan_key: int | None, library: Any, ordered: Any) -> Any:
    starts = library.ones(ordered.size + 1, dtype=bool)
    starts[1:-1] = ordered[1:] != ordered[:-1]
    if nan_key is not None:
        starts[:-1] |= ordered == nan_key
    return library.flatnonzero(starts)


def runs(ordered: Tensor, merge_nans: bool = False) -> tuple[Tensor, Tensor]:
    """The distinct values of a sorted vector; and where each starts, then the vector's length."""
    bounds: Tensor
    flushes = backend_of(ordered.device).library_flushes_subnormals
    if is_complex(ordered.dtype):
        bounds = delegate(partial(_changes, None), comparable(ordered))
    elif is_native(ordered.dtype) and not merge_nans and not flushes:
        bounds = delegate(partial(_changes, None), ordered)
    else:
        shared = () if merge_nans else shared_keys(ordered.dtype, False)
        nan_key = shared[1] if len(shared) > 1 else None
        bounds = delegate(partial(_changes, nan_key), codes.to_keys(ordered))
    return _take(ordered, _starts(bounds)), bounds


def _take(vector: Tensor, indices: Tensor) -> Tensor:
    return gather(vector, 0, (indices,), (None,))


def _starts(bounds: Tensor) -> Tensor:
    return subview(bounds, slice(-1))


def _counts(bounds: Tensor) -> Tensor:
    counts: Tensor = delegate(lambda library, bounds: library.diff(bounds), bounds)
    return counts


def _flat(x: Tensor) -> Tensor:
    if x.dtype.lanes != 1:
        raise TypeError(
            f"the lanes of {x.dtype} would differ in their number of distinct values; "
            f"view it as {x.dtype.scalar}"
        )
    return reshape(x, -1)


def _order(flat: Tensor) -> Tensor:
    if not is_complex(flat.dtype):
        return argsort(flat)
    order: Tensor = delegate(lambda _, values: values.argsort(kind="stable"), comparable(flat))
    return order


def _sorted(x: object) -> Tensor:
    flat = _flat(operand(x))
    return _take(flat, _order(flat)) if is_complex(flat.dtype) else sort(flat)


def _inverse(library: Any, order: Any, counts: Any) -> Any:
    numbers = library.empty_like(order)
    numbers[order] = run_numbers(library, counts)
    return numbers


def unique_values(x: object, /) -> Tensor:
    """The distinct values, ascending. Each NaN is distinct, and -0 equals 0."""
    return runs(_sorted(x))[0]


def unique_counts(x: object, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    values, bounds = runs(_sorted(x))
    return UniqueCounts(values, _counts(bounds))


def unique_inverse(x: object, /) -> UniqueInverse:
    """`unique_values`, and the indices into them that rebuild `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: object, /) -> UniqueAll:
    """`unique_values`, the flat index where each first occurs, the inverse indices and counts."""
    x = operand(x)
    flat = _flat(x)
    order = _order(flat)
    values, bounds = runs(_take(flat, order))
    counts = _counts(bounds)
    inverse = reshape(delegate(_inverse, order, counts), x.shape)
    return UniqueAll(values, _take(order, _starts(bounds)), inverse, counts)
