"""What NumPy's ufuncs, operators and reductions do with a tensor, plain or quantized."""

from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._ops.elementwise import composites, functions
from tensorcore._ops.exchange.stand_ins import call_numpy

# Where NumPy's name for a ufunc is not the standard's.
_STANDARD_NAMES = {
    "absolute": "abs",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
}
_NUMPYS_OWN_KEYWORDS = {"initial", "mean", "out", "where"}


def counterpart(ufunc: numpy.ufunc) -> Any:
    name = ufunc.__name__
    if ufunc is numpy.matmul or ufunc is numpy.vecdot:
        from tensorcore._ops.matmul import functions as products

        return getattr(products, name)
    if ufunc is numpy.conjugate:
        return composites.conj
    if getattr(numpy, name, None) is not ufunc:
        return None
    return getattr(functions, _STANDARD_NAMES.get(name, name.replace("arc", "a")), None)


def apply(ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Our function of the same meaning, giving a tensor; or else NumPy's, on the exact values."""
    outputs = options.get("out", ())
    ours = counterpart(ufunc) if method == "__call__" and options.keys() <= {"out"} else None
    if ours is not None and all(isinstance(out, Array) for out in outputs):
        return ours(*inputs, out=outputs[0] if outputs else None)
    if method == "at":
        outputs = inputs[:1]
    return call_numpy(getattr(ufunc, method), ufunc.__name__, inputs, options, outputs)


def reduce_with_options(function: Any, array: Array, axis: object, options: dict[str, Any]) -> Any:
    """A reduction method. `numpy.mean(t)` and the like call it, with NumPy's keywords."""
    given = {name: value for name, value in options.items() if value is not None}
    if given.keys() & _NUMPYS_OWN_KEYWORDS:
        name = function.__name__
        return call_numpy(getattr(numpy, name), name, (array, axis), given, [given.get("out")])
    if "ddof" in given:
        given["correction"] = given.pop("ddof")
    return function(array, axis=axis, **given)
