"""Calls NumPy with ndarrays in place of tensors, and copies back what it writes to them."""

from collections import UserList, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import is_readonly
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.cast.transfers import on_host
from tensorcore._ops.delegate import is_native
from tensorcore._ops.devices import host_can_read
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import operand

_Values = numpy.ndarray[Any, Any]


def computable(tensor: Array) -> _Values:
    """The exact values in a type whose sums neither stall, as bfloat16's do, nor wrap at a byte."""
    if is_integer(tensor.dtype) and tensor.dtype.bits < 8:
        tensor = converted(split_lanes(on_host(tensor)), dtype("int64"))
    return to_native(tensor)


def replaced(value: Any, export: Callable[[Any], Any]) -> Any:
    """The value with each tensor exported, at any depth of sequences."""
    if isinstance(value, Array | Encoded):
        return export(value)
    if isinstance(value, list | tuple | deque | UserList):
        items = [replaced(item, export) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple(items) if isinstance(value, tuple) else items
    return value


def computable_without_download(tensor: Array) -> _Values:
    """For ufuncs and reductions, which stay on a tensor's device wherever we have their like."""
    if not host_can_read(tensor.device):
        raise TypeError(
            f"this use of NumPy runs on the host, and the tensor is on {tensor.device}; "
            "pass numpy.asarray of it"
        )
    return computable(tensor)


@in_default_float_mode
def call_numpy(
    function: Callable[..., Any],
    name: str,
    arguments: Sequence[Any],
    options: dict[str, Any],
    outputs: Sequence[Any] = (),
    updated: Any = None,
    export: Callable[[Array], _Values] = computable_without_download,
) -> Any:
    """`outputs` are the arguments that the function writes and returns, as with `out=`.

    `updated` is one that it stores values in, as `copyto` does.
    """
    targets: dict[int, Any]
    targets = {id(one): one for one in (*outputs, updated) if isinstance(one, Array | Encoded)}
    stand_ins = {}
    for key, target in targets.items():
        if not isinstance(target, Array):
            raise TypeError(f"numpy.{name} cannot write into a quantized tensor")
        if is_readonly(target):
            raise ValueError(f"numpy.{name} cannot write into a read-only tensor")
        stand_ins[key] = export(target)
        if target is updated and is_float(target.dtype) and not is_native(target.dtype):
            stand_ins[key] = stand_ins[key].astype(numpy.float64)  # so as to round only once
    earlier = {key: stand_ins[key].copy() for key in targets if not _is_shared(targets[key])}

    def stand_in(tensor: Any) -> _Values:
        return stand_ins[id(tensor)] if id(tensor) in stand_ins else export(operand(tensor))

    keywords = {key: replaced(value, stand_in) for key, value in options.items()}
    result = function(*replaced(arguments, stand_in), **keywords)
    for key, before in earlier.items():
        _write_changes(targets[key], before, stand_ins[key])
    tensors = {id(values): targets[key] for key, values in stand_ins.items()}
    if type(result) is tuple:
        return tuple(tensors.get(id(part), part) for part in result)
    return tensors.get(id(result), result)


def _is_shared(tensor: Any) -> bool:
    return is_native(tensor.dtype) and host_can_read(tensor.device)


def _write_changes(tensor: Any, before: _Values, after: _Values) -> None:
    """The other elements keep their codes, whatever the policy would make of their values."""
    bits = f"u{after.itemsize}" if after.itemsize <= 8 else f"V{after.itemsize}"
    changed = before.view(bits) != after.view(bits)
    split_lanes(tensor)[changed] = after[changed]
