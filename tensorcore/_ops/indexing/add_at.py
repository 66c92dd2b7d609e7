"""Adds values at indices that may repeat."""

from contextlib import nullcontext
from typing import Any, cast

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.buffers import is_byte_contiguous
from tensorcore._core.interrupts import LONG_WORK, interrupt_deferred
from tensorcore._core.views import (
    broadcast_view,
    normalise_axis,
    permuted,
    split_lanes,
    split_parts,
    subview,
)
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_bool, is_complex, is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, reshape, rounds_plainly
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.exchange.importing import wide_values
from tensorcore._ops.indexing.advanced import integer_array, written_tensor
from tensorcore._ops.indexing.gather_scatter import checked_positions, gather, scatter, unshared
from tensorcore._ops.reduce import functions as reductions
from tensorcore._ops.sort.sets import unique_inverse

_WIDEST = [*map(dtype, ("bool", "int64", "float64", "complex128"))]
_NUMPY_KINDS = {"i": 1, "u": 1, "f": 2, "c": 3}
_INT64, _UINT64 = dtype("int64"), dtype("uint64")
_MANY_INDICES = 1 << 16


def _kind(format: DType) -> int:
    """Its place in `_WIDEST`."""
    return [test(format) for test in (is_bool, is_integer, is_float, is_complex)].index(True)


def _addends(target: Array, values: object) -> Array:
    """The values, not rounded to the target's format."""
    format = target.dtype
    kind = _kind(format)
    if type(values) in (int, float, complex, list, tuple, range):
        kind = max(kind, _NUMPY_KINDS.get(numpy.asarray(values).dtype.kind, 0))
    wide = format if format.scalar is _UINT64 and kind == 1 else _WIDEST[kind]
    array = wide_values(type(target), values, wide.with_lanes(format.lanes), target.device)
    check_same_device(target, array)
    if _kind(array.dtype) > _kind(format) or array.dtype.lanes not in (1, format.lanes):
        raise TypeError(f"cannot add {array.dtype} to {format}; cast the values")
    if is_complex(format) and not is_complex(array.dtype):
        return converted(array, _WIDEST[-1].with_lanes(array.dtype.lanes))
    return array


def _positions(indices: Array, target: Array, axis: int) -> Array:
    """Checked, contiguous and counted from the start. Many that are so already are not copied."""
    length = target.shape[axis]
    if indices.size >= _MANY_INDICES and indices.dtype is _INT64 and is_byte_contiguous(indices):
        unsigned = cast(Any, indices).view(_UINT64)  # in which a negative index is huge
        if int(reductions.max(unsigned)) < length:
            return unshared(indices, target)
    return checked_positions(indices, length, axis)


def add_at(target: object, indices: object, values: object, /, *, axis: int = 0) -> None:
    """Adds `values` in place to the slices of `target` at `indices` along an axis.

    `values` broadcasts to the shape that `take` would give. Where an index repeats, its values add
    up in 64 bits, in their given order, and the sum is rounded once.
    """
    array = written_tensor(target, "add_at")
    axis = normalise_axis(axis, array.ndim)
    at = integer_array(array, indices, "indices")
    addends = unshared(_addends(array, values), array)
    addends = broadcast_view(addends, (*array.shape[:axis], *at.shape, *array.shape[axis + 1 :]))
    positions = reshape(_positions(at, array, axis), -1)
    if addends.size == 0:
        return
    if axis:
        array, addends = _first(array, axis, 1), _first(addends, axis, at.ndim)
    if rounds_plainly(array.dtype, array.device):
        with interrupt_deferred() if addends.size > LONG_WORK else nullcontext():
            _add_rows(array, positions, addends)
        return
    # The kernels round to nearest even, so the policy's modes apply to a wide copy of the rows.
    rows, places = unique_inverse(positions)
    wide = _WIDEST[_kind(array.dtype)].with_lanes(array.dtype.lanes)
    sums = converted(gather(array, 0, (rows,), (None,)), wide)
    _add_rows(sums, checked_positions(places, rows.size, 0), addends)
    scatter(array, 0, (rows,), (None,), sums)


def _first(x: Array, axis: int, count: int) -> Array:
    """A view with `count` axes from `axis` on moved to the front."""
    return permuted(x, (*range(axis, axis + count), *range(axis), *range(axis + count, x.ndim)))


def _add_rows(target: Array, positions: Array, addends: Array) -> None:
    if addends.dtype.lanes != target.dtype.lanes:
        shape = (*addends.shape, target.dtype.lanes)
        addends = broadcast_view(subview(addends, (..., None)), shape)
    target, addends = (split_parts(split_lanes(x)) for x in (target, addends))
    backend_of(target.device).add_at(target, positions, addends)
