"""What NumPy's ufuncs, operators and reductions do with a tensor."""

from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._ops.arithmetic import composites, functions
from tensorcore._ops.devices import on_gpu
from tensorcore._ops.exporting import to_native

# Where NumPy's name for a ufunc is not the standard's.
_STANDARD_NAMES = {
    "absolute": "abs",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
}


def _ours(ufunc: numpy.ufunc) -> Any:
    name = ufunc.__name__
    if ufunc is numpy.matmul or ufunc is numpy.vecdot:
        from tensorcore._ops.linear import products

        return getattr(products, name)
    if ufunc is numpy.conjugate:
        return composites.conj
    if getattr(numpy, name, None) is not ufunc:
        return None
    return getattr(functions, _STANDARD_NAMES.get(name, name.replace("arc", "a")), None)


def apply(ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Our function of the same meaning, giving a tensor; or else NumPy's, on the exact values."""
    outputs = options.get("out", ())
    ours = _ours(ufunc) if method == "__call__" and options.keys() <= {"out"} else None
    if ours is not None and all(isinstance(out, Array) for out in outputs):
        return ours(*inputs, out=outputs[0] if outputs else None)
    written = (*outputs, inputs[0]) if method == "at" else outputs
    if any(isinstance(out, Array) for out in written):
        raise TypeError(f"this use of numpy.{ufunc.__name__} cannot write into a tensor")

    def exported(value: Any) -> Any:
        if not isinstance(value, Array):
            return value
        if on_gpu(value.device):
            raise TypeError(
                f"this use of numpy.{ufunc.__name__} runs on the host, and the tensor is on "
                f"{value.device}; pass its .numpy()"
            )
        return to_native(value)

    options = {name: exported(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(exported, inputs), **options)


def reduce_by(function: Any, array: Array, axis: object, options: dict[str, Any]) -> Any:
    """A reduction method. `numpy.mean(t)` and the like call it, with NumPy's keywords."""
    if not options:
        return function(array, axis=axis)
    given = {name: value for name, value in options.items() if value is not None}
    if "ddof" in given:
        given["correction"] = given.pop("ddof")
    return function(array, axis=axis, **given)
