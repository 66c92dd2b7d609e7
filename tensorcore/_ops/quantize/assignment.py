"""`q[key] = values`: quantizes the values, and writes whole blocks of each plane."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.buffers import is_readonly
from tensorcore._core.encoded import Encoded
from tensorcore._core.interrupts import interrupt_deferred
from tensorcore._core.policy.resolve import policy
from tensorcore._core.views import broadcast_view, is_basic_index, split_lanes, subview
from tensorcore._dtypes.limits import is_bool
from tensorcore._ops.cast.convert import cast_into, converted
from tensorcore._ops.delegate import delegate
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import assign, operand
from tensorcore._ops.indexing import advanced
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.quantize.encode import quantize
from tensorcore._ops.quantize.manipulation import shared_planes
from tensorcore._ops.quantize.planes import ALL, cuts_blocks, row_views, sliced_planes, split_key
from tensorcore._ops.quantize.regrouping import varied


def assign_blocks(q: Any, key: Any, values: object) -> None:
    """Nothing is written unless the key and all the values are accepted."""
    if q.scheme.flat_scales:
        raise TypeError("a tensor with flat scales cannot be assigned to, as its rows share them")
    if q._is_cut:
        raise ValueError(
            "this slice cuts through blocks, so it cannot be assigned to; assign to its copy(), "
            "or to whole blocks"
        )
    roles = q.scheme._row_roles or [p.role for p in q.scheme.planes if p.follows_axes]
    if any(is_readonly(q._planes[role]) for role in roles):
        raise ValueError("the quantized tensor is read-only; assign to its copy()")
    is_basic = is_basic_index(key)
    target, key, shape, axis = _view_at(q, key) if is_basic else _rows_at(q, key)
    planes = _encoded(target, values, shape, axis)._planes
    sources = {role: _exactly(planes[role], q._planes[role], role) for role in roles}
    with interrupt_deferred():
        for role, source in sources.items():
            if is_basic:
                assign(target._planes[role], source)
            else:
                advanced.place(q._planes[role], key, source)


def _splitting(q: Encoded) -> ValueError:
    shared = "all its values share one scale" if q.scheme.block == "tensor" else "they share scales"
    return ValueError(
        f"an assignment must cover whole blocks of {q.scheme}, since {shared}; "
        f"blocks run along axis {q.axis}"
    )


def _view_at(q: Any, key: Any) -> tuple[Any, Any, tuple[int, ...], int]:
    """The tensor to write, the key, and the shape and blocked axis of what it selects."""
    if rows := row_views(q, key):
        return q._view(*rows), key, rows[0]["codes"].shape, rows[1]
    codes = subview(q.codes, key)
    before, entry, after = split_key(key, q.ndim, q.axis)
    key = (*before, entry, *after)
    planes = sliced_planes(q, codes, key) if isinstance(entry, slice) else None
    if planes is None or cuts_blocks(q, key):
        raise _splitting(q)
    axis = sum(other is None or isinstance(other, slice) for other in before)
    return q._view(planes, axis), key, codes.shape, axis


def _rows_at(q: Any, key: Any) -> tuple[Any, Any, tuple[int, ...], int]:
    """The same for a key with index arrays, which must leave the blocked axis whole."""
    if q.scheme._row_roles and q.axis and not isinstance(key, tuple):
        rows = advanced.index_array(q.codes, key)
        if not is_bool(rows.dtype):
            return q, rows, (*rows.shape, *q.shape[1:]), q.axis + rows.ndim - 1
    entries = [
        entry
        if entry is None or entry is ... or isinstance(entry, slice)
        else advanced.index_array(q.codes, entry)
        for entry in (key if isinstance(key, tuple) else (key,))
    ]
    arrays = [entry for entry in entries if isinstance(entry, Array)]
    if any(is_bool(array.dtype) and array.ndim != 1 for array in arrays):
        raise IndexError("a mask that is assigned through must be 1-D")
    if sum(entry is not None and entry is not ... for entry in entries) > q.ndim:
        raise IndexError(f"{key!r:.80} has too many indices for the shape {q.shape}")
    before, entry, after = split_key(tuple(entries), q.ndim, q.axis)
    length = q.shape[q.axis]
    is_whole = isinstance(entry, slice) and range(length)[entry] == range(length)
    if not is_whole or q.scheme.block == "tensor" or q.scheme.block_rows > 1:
        raise _splitting(q)
    # Index arrays may move the blocked axis. It is the one whose length follows the slice's.
    key, lead = (*before, ALL, *after), (ALL,) * q.axis
    probe = broadcast_view(allocate_shaped(type(q.codes), q.codes.dtype, (), q.device), q.shape)
    none, one = (advanced.select(subview(probe, (*lead, slice(n))), key).shape for n in (0, 1))
    axis = next(
        (at for at in range(len(one)) if none[at] != one[at]), one.index(0) if 0 in one else 0
    )
    return q, key, (*one[:axis], length, *one[axis + 1 :]), axis


def _encoded(q: Any, values: Any, shape: tuple[int, ...], axis: int) -> Any:
    """The values in `q`'s scheme, under its tensor scale and its permutation."""
    if isinstance(values, Encoded):
        check_same_device(q.codes, values._planes["codes"])
        same_blocks = (values.scheme, values.shape, values.axis) == (q.scheme, shape, axis)
        if same_blocks and shared_planes(values) == shared_planes(q):
            return values
        values = values.dequantize()
    elif not isinstance(values, Array):
        # Python numbers keep every digit, as they do in `quantize`.
        with policy(
            float_dtype="float64", int_dtype="int64", rounding="nearest_even", overflow="native"
        ):
            values = operand(values, q.device)
    check_same_device(q.codes, values)
    values = split_lanes(values)
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = subview(values, 0)
    values, scheme = broadcast_view(values, shape), q.scheme
    if scheme.permuted:
        values = gather(values, axis, (q.permutation,), (None,))
        scheme = varied(scheme, permuted=False)
    if scheme.tensor_scale is True:
        scheme = scheme.replace(tensor_scale=to_scalar(q.tensor_scale))
    return quantize(values, scheme, axis)


def _exactly(source: Array, like: Array, role: str) -> Array:
    """Another library's zero points may have a narrower format than `quantize` gives."""
    if source.dtype is like.dtype:
        return source
    narrow = allocate_shaped(type(like), like.dtype, source.shape, like.device)
    cast_into(narrow, source, "nearest_even", "saturate")
    back = converted(narrow, source.dtype)
    if to_scalar(delegate(lambda library, a, b: library.asarray((a != b).any()), back, source)):
        raise OverflowError(f"these values need {role} that {like.dtype} does not hold")
    return narrow
