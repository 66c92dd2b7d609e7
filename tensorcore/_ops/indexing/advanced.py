"""Indexing with masks and index arrays, by NumPy's rules."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axis, permuted, split_lanes, subview
from tensorcore._dtypes.limits import is_bool, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.delegate import delegate, with_lanes
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.exchange.importing import device_among, operand
from tensorcore._ops.indexing.gather_scatter import check_target, gather, scatter

if TYPE_CHECKING:
    from tensorcore import Tensor

_A = TypeVar("_A", bound=Array)

ALL = slice(None)
INT64 = dtype("int64")

# The indexed axes' numbers for error messages, as `gather` takes them.
_Names = tuple[int | None, ...]


def beside(like: _A, values: Any) -> _A:
    """A NumPy array in its own format, on the device of `like`."""
    return moved(view_of_numpy(type(like), values), like.device)


def positions(like: _A, start: int, stop: int) -> _A:
    """The int64 numbers of a range, on the device of `like`."""
    nothing = allocate_shaped(type(like), INT64, 0, like.device)
    found: _A = delegate(lambda library, _: library.arange(start, stop, dtype="int64"), nothing)
    return found


def index_array(like: Array, source: object) -> Array:
    """Integers or booleans, to go with `like`.

    A list goes through NumPy, so that `int_dtype` cannot narrow it.
    """
    if isinstance(source, Array) or hasattr(source, "__cuda_array_interface__"):
        array: Array = operand(source, like.device)
    else:
        values = numpy.asarray(source)
        if values.size == 0 and not isinstance(source, numpy.ndarray):
            values = values.astype(numpy.int64)
        if values.dtype.kind in "OSUMm":
            raise IndexError(f"indices are 64-bit integers or booleans, not {source!r:.80}")
        array = beside(like, values)
    if array.dtype.lanes != 1 or not (is_integer(array.dtype) or is_bool(array.dtype)):
        raise IndexError(f"indices are integers or booleans, not {array.dtype}")
    check_same_device(like, array)
    return array


def integer_array(like: Array, source: object, name: str) -> Array:
    try:
        if is_integer((array := index_array(like, source)).dtype):
            return array
    except IndexError:
        pass
    found = getattr(source, "dtype", None) or f"{source!r:.80}"
    raise TypeError(f"{name} must be integers of up to 64 bits, not {found}")


def _is_spacer(entry: object) -> bool:
    return entry is None or entry is Ellipsis or type(entry) is slice


def _axes_taken(entry: object) -> int:
    if isinstance(entry, Array) and is_bool(entry.dtype):
        return entry.ndim
    return entry is not None and entry is not Ellipsis


def _mask_indices(array: Array, mask: Array, axis: int) -> tuple[Array, ...]:
    lengths = array.shape[axis : axis + mask.ndim]
    if any(size not in (length, 0) for size, length in zip(mask.shape, lengths, strict=True)):
        raise IndexError(
            f"a mask of shape {mask.shape} does not match the shape {array.shape} at axis {axis}"
        )
    return nonzero(mask if mask.ndim else subview(mask, None))


def _resolve_alone(array: _A, key: Array) -> tuple[_A, int, tuple[Array, ...], _Names]:
    if not is_bool(key.dtype):
        return array, 0, (key,), (0,)
    # One flat index for each element is much cheaper to find than one for each axis.
    if key.shape == array.shape[: key.ndim]:
        with suppress(ValueError):
            merged = reshape(array, (key.size, *array.shape[key.ndim :]), False)
            return merged, 0, nonzero(reshape(key, -1)), (None,)
    return array, 0, _mask_indices(array, key, 0), (None,) * key.ndim


def _resolve(array: _A, key: object) -> tuple[_A, int, tuple[Array, ...], _Names]:
    """The arguments of `gather`: a view in which the indexed axes are adjacent, and the rest."""
    if not isinstance(key, tuple):
        key = index_array(array, key)
        if 0 < key.ndim <= array.ndim:
            return _resolve_alone(array, key)
    entries = [
        entry if _is_spacer(entry) else index_array(array, entry)
        for entry in (key if isinstance(key, tuple) else (key,))
    ]
    spare = array.ndim - sum(map(_axes_taken, entries))
    if spare < 0:
        raise IndexError(f"{array.ndim - spare} indices are too many for the shape {array.shape}")

    basic: list[object] = []
    indices: list[Array] = []
    names: list[int | None] = []
    indexed: list[int] = []
    axis = view_axis = 0
    for entry in entries:
        if not isinstance(entry, Array):
            basic.append(entry)
            view_axis += spare if entry is Ellipsis else 1
            axis += spare if entry is Ellipsis else entry is not None
            continue
        found = _mask_indices(array, entry, axis) if is_bool(entry.dtype) else (entry,)
        taken = _axes_taken(entry)
        # A 0-d mask selects all or nothing of a new axis.
        basic += [ALL] * taken if taken else [None]
        indices += found
        names += [None] * len(found) if is_bool(entry.dtype) else [axis]
        indexed += range(view_axis, view_axis + len(found))
        axis, view_axis = axis + taken, view_axis + len(found)

    view = subview(array, tuple(basic))
    places = [place for place, entry in enumerate(entries) if isinstance(entry, Array)]
    if places[-1] - places[0] < len(places):
        return view, indexed[0], tuple(indices), tuple(names)
    rest = [axis for axis in range(view.ndim) if axis not in indexed]
    return permuted(view, indexed + rest), 0, tuple(indices), tuple(names)


def select(array: _A, key: object) -> _A:
    """`array[key]`, for a key that holds a mask or an index array."""
    return gather(*_resolve(array, key))


def place(array: Array, key: object, value: object) -> None:
    """`array[key] = value`, for such a key. Where an index repeats, the last value stays."""
    scatter(*_resolve(array, key), value)


def take(x: object, indices: object, /, *, axis: int | None = None) -> Tensor:
    """The elements at `indices` along an axis, or of the flattened tensor.

    The shape of `indices` replaces that axis. Only those elements are read, and along an axis of a
    quantized tensor only they are dequantized.
    """
    if isinstance(x, Encoded) and axis is not None:
        return _take_encoded(x, indices, normalise_axis(axis, x.ndim))
    x = operand(x, device_among((indices,)))
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = normalise_axis(axis, x.ndim)
    return gather(x, axis, (integer_array(x, indices, "indices"),), (axis,))


def _take_encoded(table: Encoded, indices: object, axis: int) -> Tensor:
    from tensorcore._ops.quantize import manipulation  # which imports this module

    given = integer_array(next(iter(table.planes().values())), indices, "indices")
    values: Tensor = manipulation.take(table, reshape(given, -1), axis).dequantize()
    return reshape(values, (*table.shape[:axis], *given.shape, *table.shape[axis + 1 :]))


def take_along_axis(x: object, indices: object, /, *, axis: int = -1) -> Tensor:
    """From each line along an axis, the elements at that line's own indices, as from `argsort`."""
    x = operand(x, device_among((indices,)))
    return gather_along(x, indices, normalise_axis(axis, x.ndim), checked=True)


def gather_along(x: Tensor, indices: object, axis: int, checked: bool) -> Tensor:
    """`take_along_axis`. A GPU is not waited for unless the indices must be `checked`."""
    if isinstance(indices, Array) and indices.dtype.lanes == x.dtype.lanes != 1:
        indexed = gather_along(split_lanes(x), split_lanes(indices), axis, checked)
        return with_lanes(indexed, x.dtype.lanes)
    return gather(x, 0, *_grid_along(x, indices, axis, checked))


def put_along_axis(x: object, indices: object, values: object, /, axis: int = -1) -> None:
    """Stores `values` where `take_along_axis` would read. Of repeats, the last stays."""
    target = written_tensor(x, "put_along_axis")
    scatter(
        target, 0, *_grid_along(target, indices, normalise_axis(axis, target.ndim), True), values
    )


def written_tensor(x: object, name: str) -> Array:
    """The tensor that a function changes in place. Anything else would be copied, and so lost."""
    if not isinstance(x, Array):
        raise TypeError(f"{name} writes into a Tensor, not {type(x).__name__}")
    check_target(x)
    return x


def _grid_along(
    x: Array, indices: object, axis: int, checked: bool
) -> tuple[tuple[Array, ...], _Names]:
    along = integer_array(x, indices, "indices")
    if along.ndim != x.ndim:
        raise ValueError(f"indices of shape {along.shape} need as many axes as the shape {x.shape}")
    grid = [along if other == axis else _positions_along(x, other) for other in range(x.ndim)]
    names = [axis if checked and other == axis else None for other in range(x.ndim)]
    return tuple(grid), tuple(names)


def _positions_along(x: _A, axis: int) -> _A:
    return subview(positions(x, 0, x.shape[axis]), (ALL, *[None] * (x.ndim - 1 - axis)))


def nonzero(x: object, /) -> tuple[Tensor, ...]:
    """For each axis, the int64 indices of the elements that are not zero, in row-major order."""
    x = operand(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs a tensor with at least one axis")
    if x.dtype.lanes != 1:
        raise TypeError(f"nonzero takes one lane, not {x.dtype}; view it as {x.dtype.scalar}")
    mask = x if is_bool(x.dtype) else converted(x, dtype("bool"))
    indices: tuple[Tensor, ...] = delegate(lambda library, values: library.nonzero(values), mask)
    return indices
