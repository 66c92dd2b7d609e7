"""Sorting, on integer keys no wider than the format's container.

Every sort is stable. NaN is the largest value, and -0 equals 0.
"""

from collections.abc import Collection
from operator import index
from typing import Any, Generic, NamedTuple, TypeVar

from tensorcore._core.array import Array
from tensorcore._core.views import normalise_axis, permuted, split_lanes, subview
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.delegate import delegate, with_lanes
from tensorcore._ops.devices import allocate_shaped, on_gpu
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.indexing.advanced import pick_along
from tensorcore._ops.sort import codes

_A = TypeVar("_A", bound=Array)


PADDED_KEYS = 1 << 16
# The row length from which NumPy's stable sort of bytes, a radix sort, is the faster one.
RADIX_FROM = 256
TWO_PASSES_FROM = 1 << 12


class TopK(NamedTuple, Generic[_A]):
    """The result of `topk`."""

    values: _A
    indices: _A


def require_real(x: Array, name: str) -> None:
    if is_complex(x.dtype):
        raise TypeError(f"{name} needs an order, which {x.dtype} does not have")


def _lines(x: _A, axis: int, name: str) -> _A:
    """A view of scalars in which the axis is last."""
    require_real(x, name)
    axis = normalise_axis(axis, x.ndim)
    x = split_lanes(x)
    return permuted(x, (*range(axis), *range(axis + 1, x.ndim), axis))


def _arranged_like(x: _A, axis: int, lines: _A) -> _A:
    """Undoes `_lines`, for a result."""
    axis, last = normalise_axis(axis, x.ndim), lines.ndim - 1
    return with_lanes(permuted(lines, (*range(axis), last, *range(axis, last))), x.dtype.lanes)


def _sort_keys(library: Any, keys: Any) -> Any:
    if keys.itemsize >= 4:
        keys.sort()
    elif keys.size:
        # NumPy's vector sort needs 32 bits, so short rows are padded to that a few at a time.
        rows = keys.reshape(-1, keys.shape[-1])
        step = PADDED_KEYS // rows.shape[1]
        for start in range(0, len(rows), step):
            padded = rows[start : start + step].astype(library.uint32)
            padded.sort()
            rows[start : start + step] = padded
    return keys


def _argsort_keys(library: Any, keys: Any) -> Any:
    length = keys.shape[-1]
    index_bits = (length - 1).bit_length()
    pair_bits = 8 * keys.itemsize + index_bits
    if pair_bits > 64 and length >= TWO_PASSES_FROM and index_bits <= 32:
        # Two stable passes, low bits first, each of which leaves room for the index.
        by_low = _argsort_keys(library, (keys & (1 << index_bits) - 1).astype(library.uint32))
        high = library.take_along_axis(keys, by_low, -1)
        high >>= index_bits
        return library.take_along_axis(by_low, _argsort_pairs(library, high, index_bits), -1)
    if pair_bits > 64 or (keys.itemsize <= 2 and length >= RADIX_FROM * keys.itemsize**2):
        return library.argsort(keys, kind="stable")
    pairs = keys.astype(library.uint32 if pair_bits <= 32 else library.uint64)
    return _argsort_pairs(library, pairs, index_bits)


def _argsort_pairs(library: Any, pairs: Any, index_bits: int) -> Any:
    """With its index appended each key is unique, so the much faster unstable sort will do."""
    pairs <<= index_bits
    pairs |= library.arange(pairs.shape[-1], dtype=pairs.dtype)
    pairs.sort()
    pairs &= (1 << index_bits) - 1
    return pairs.astype(library.int64) if pairs.itemsize == 4 else pairs.view(library.int64)


def _sort_keys_on_gpu(_: Any, keys: Any) -> Any:
    if keys.size:
        keys.sort()
    return keys


def _argsort_keys_on_gpu(_: Any, keys: Any) -> Any:
    return keys.argsort(kind="stable")


def _order(lines: _A, descending: bool) -> _A:
    """The stable argsort along the last axis."""
    if lines.size == 0:
        return allocate_shaped(type(lines), dtype("int64"), lines.shape, lines.device)
    argsort_keys = _argsort_keys_on_gpu if on_gpu(lines.device) else _argsort_keys
    indices: _A = delegate(argsort_keys, codes.to_keys(lines, descending))
    return indices


def _first(lines: _A, k: int, descending: bool) -> _A:
    """The start of `_order`."""
    if on_gpu(lines.device):
        from tensorcore._backend.cuda.sort import selection

        if k > selection.MOST:
            return copied(subview(_order(lines, descending), (..., slice(k))))
    return codes.first_indices(lines, k, descending)


def _find_keys(keys: _A, wanted: Collection[int]) -> dict[int, _A]:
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


def sort(x: _A, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> _A:
    """The values in order along an axis, with their bits unchanged. NaN is the largest.

    The sort is always stable.
    """
    x = operand(x)
    lines = _lines(x, axis, "sort")
    keys, shared = codes.to_keys(lines, descending), codes.shared_keys(lines.dtype, descending)
    sources = _find_keys(keys, shared)
    if on_gpu(lines.device):
        delegate(_sort_keys_on_gpu, keys, in_place=True)
    elif lines.dtype.bits <= 16 and lines.shape[-1] >= 1 << lines.dtype.bits:
        codes.count_into_order(keys, lines.dtype)
    else:
        delegate(_sort_keys, keys, in_place=True)
    places = _find_keys(keys, sources)
    result = codes.keys_to_codes(keys, lines.dtype, descending)
    # Each line's zeros, and its NaNs, keep their signs, payloads and order.
    for key, source in sources.items():
        delegate(_copy_masked, result, places[key], codes.to_codes(lines), source, in_place=True)
    return _arranged_like(x, axis, codes.from_codes(result, lines.dtype))


def argsort(x: _A, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> _A:
    """The int64 indices that sort along an axis. Equal values always keep their order."""
    x = operand(x)
    return _arranged_like(x, axis, _order(_lines(x, axis, "argsort"), descending))


def topk(x: _A, /, k: int, *, axis: int = -1, largest: bool = True) -> TopK[_A]:
    """The `k` largest values along an axis, or the smallest, best first, and their int64 indices.

    NaN is the largest value. Ties go to the lower index.
    """
    x, k = operand(x), index(k)
    lines = _lines(x, axis, "topk")
    if not 0 <= k <= lines.shape[-1]:
        raise ValueError(f"cannot take the top {k} along axis {axis} of the shape {x.shape}")
    indices = _arranged_like(x, axis, _first(lines, k, largest))
    return TopK(pick_along(x, indices, normalise_axis(axis, x.ndim), checked=False), indices)
