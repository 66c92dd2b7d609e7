"""Sorting, on integer keys no wider than the format's container.

Every sort is stable. NaN is the largest value, and -0 equals 0.
"""

from __future__ import annotations

from collections.abc import Collection
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.sort import shared_keys
from tensorcore._core.array import Array
from tensorcore._core.views import normalise_axis, permuted, split_lanes, subview
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.delegate import delegate, with_lanes
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.indexing.advanced import gather_along
from tensorcore._ops.sort import codes

if TYPE_CHECKING:
    from tensorcore import Tensor


class TopK(NamedTuple):
    """The result of `topk`: the values, best first, and their int64 indices."""

    values: Tensor
    indices: Tensor


def require_real(x: Array, name: str) -> None:
    if is_complex(x.dtype):
        raise TypeError(f"{name} needs an order, which {x.dtype} does not have")


def _lines(x: Tensor, axis: int, name: str) -> Tensor:
    """A view of scalars in which the axis is last."""
    require_real(x, name)
    axis = normalise_axis(axis, x.ndim)
    x = split_lanes(x)
    return permuted(x, (*range(axis), *range(axis + 1, x.ndim), axis))


def _arranged_like(x: Tensor, axis: int, lines: Tensor) -> Tensor:
    """Undoes `_lines`, for a result."""
    axis, last = normalise_axis(axis, x.ndim), lines.ndim - 1
    return with_lanes(permuted(lines, (*range(axis), last, *range(axis, last))), x.dtype.lanes)


def _order(lines: Tensor, descending: bool) -> Tensor:
    """The stable argsort along the last axis."""
    if lines.size == 0:
        return allocate_shaped(type(lines), dtype("int64"), lines.shape, lines.device)
    indices: Tensor = delegate(
        backend_of(lines.device).argsort_keys, codes.to_keys(lines, descending)
    )
    return indices


def _first(lines: Tensor, k: int, descending: bool) -> Tensor:
    """The start of `_order`."""
    if k > backend_of(lines.device).max_selection:
        return copied(subview(_order(lines, descending), (..., slice(k))))
    return codes.first_indices(lines, k, descending)


def _find_keys(keys: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
    """A mask for each wanted key that occurs."""
    found: list[int] = []

    def masks(_: Any, view: Any) -> tuple[Any, ...]:
        every = {key: view == key for key in wanted}
        found.extend(key for key in wanted if every[key].any())
        return tuple(every[key] for key in found)

    results = delegate(masks, keys) if wanted else ()
    return dict(zip(found, results, strict=True))


def _copy_masked(library: Any, to: Any, to_mask: Any, source: Any, source_mask: Any) -> Any:
    to[to_mask] = source[source_mask]
    return to


def sort(x: object, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The values in order along an axis, with their bits unchanged. NaN is the largest.

    The sort is always stable.
    """
    x = operand(x)
    lines = _lines(x, axis, "sort")
    keys, shared = codes.to_keys(lines, descending), shared_keys(lines.dtype, descending)
    sources, backend = _find_keys(keys, shared), backend_of(x.device)
    if not backend.counting_sort(keys, lines.dtype.bits):
        delegate(backend.sort_keys, keys, in_place=True)
    places = _find_keys(keys, sources)
    result = codes.keys_to_codes(keys, lines.dtype, descending)
    # Each line's zeros, and its NaNs, keep their signs, payloads and order.
    for key, source in sources.items():
        delegate(_copy_masked, result, places[key], codes.to_codes(lines), source, in_place=True)
    return _arranged_like(x, axis, codes.from_codes(result, lines.dtype))


def argsort(
    x: object, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The int64 indices that sort along an axis. Equal values always keep their order."""
    x = operand(x)
    return _arranged_like(x, axis, _order(_lines(x, axis, "argsort"), descending))


def topk(x: object, /, k: int, *, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` largest values along an axis, or the smallest, best first, and their int64 indices.

    NaN is the largest value. Ties go to the lower index.
    """
    x, k = operand(x), index(k)
    lines = _lines(x, axis, "topk")
    if not 0 <= k <= lines.shape[-1]:
        raise ValueError(f"cannot take the top {k} along axis {axis} of the shape {x.shape}")
    indices = _arranged_like(x, axis, _first(lines, k, largest))
    return TopK(gather_along(x, indices, normalise_axis(axis, x.ndim), checked=False), indices)
